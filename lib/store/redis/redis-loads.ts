import { randomId } from '../../runtime/runtime.js';
import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  Hold,
  HoldStatus,
  LoadStore,
  Mark,
  Occupancy,
  Stamped,
  Stamps,
} from '../load-store.interface.js';
import type { Store } from '../store.interface.js';
import type { Ledgers } from './ledgers.js';
import { allOf, type Link, type Member, type SetCommand } from './link/link.js';
import { STAMP } from './scripts/ledger.js';
import { CLAIM, COMMIT } from './scripts/loads.js';

type ClaimReply =
  | ['won', token: string, base: string, epoch: number, position: number, evictedAgo: number]
  | ['result', token: string, text: string, ...running: string[]]
  | ['changed']
  | [Occupancy['status'], timeLeft: number, ...running: string[]];

type StampReply = [stamp: string, epoch: number, floor: number, notedAt: number, now: number];

/** The protocol of loads on Redis: it maps each request to its keys and its script. */
export class RedisLoads implements LoadStore {
  private readonly committing: SetCommand;

  constructor(
    private readonly link: Link,
    private readonly ledgers: Ledgers,
    private readonly store: Pick<Store, 'pollDelay'>,
  ) {
    // A server that is full refuses a write by itself, and still frees and renews locks.
    this.committing = { script: COMMIT, access: 'read', shared: [link.keys.channel] };
  }

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    const members = requests.map((request): Member => {
      const { id, mode, seen, process, tokenPrefix, lease, awaited } = request;
      const args = [id, mode, seen, process, tokenPrefix, lease, awaited.length];
      for (const [token, takesValue] of awaited) args.push(token, Number(takesValue));
      return { keys: this.link.keys.ofLoad(id, ...awaited.map(([token]) => token)), args };
    });
    // A claim that timed out may still take the lock, with no one to use it.
    const undo = (places: number[]): void => {
      const sent = places
        .map((place) => requests[place]!)
        .filter(({ mode }) => mode !== 'watch' && mode !== 'look');
      this.releaseLater(sent.map(({ id, tokenPrefix }) => ({ id, token: tokenPrefix, base: '' })));
    };
    const access = requests.every(({ mode }) => mode === 'look') ? 'read' : 'write';
    const command = { script: CLAIM, access, returnsTime: true, undo } as const;
    const replies = await this.link.runEach<ClaimReply>(command, members);

    return replies.map((reply, index): Claim => {
      if (reply instanceof Error) return { status: 'unreachable' };
      if (reply[0] === 'changed') return { status: 'changed' };
      if (reply[0] === 'won') {
        const [status, token, base, epoch, position, micros] = reply;
        const mark = markOf(members[index]!.keys[3]!, Number(epoch), Number(position));
        const evictedAgo = micros < 0 ? Infinity : micros / 1_000;
        return { status, hold: { id: requests[index]!.id, token, base, mark }, evictedAgo };
      }
      if (reply[0] === 'result') {
        const [status, token, text, ...running] = reply;
        return { status, token, text, running };
      }
      const [status, timeLeft, ...running] = reply;
      return { status, running, retryIn: Math.min(Number(timeLeft), this.store.pollDelay()) };
    });
  }

  async commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]> {
    const { shards } = this.link;
    const members = requests.map(this.toMember);
    const sentAt = shards.moment;
    const replies = await this.link.runEach(this.committing, members);
    const stillLocked: Hold[] = [];
    const statuses = replies.map((reply, index): HoldStatus => {
      const { hold, step } = requests[index]!;
      if (reply instanceof Error) {
        if (hold.token && step.action !== 'renew') stillLocked.push(hold);
        return 'unreachable';
      }
      if (Number(reply) !== 1) return 'fenced';
      // A server that has not been checked may have lost the eviction that fences the load.
      const socket = shards.of(members[index]!.keys[0]).node?.stream;
      return shards.trusts(socket, sentAt) ? 'held' : 'unreachable';
    });
    if (stillLocked.length > 0) this.releaseLater(stillLocked);
    return statuses;
  }

  async stamp(lifetimes: ReadonlyMap<string, number>): Promise<Stamps> {
    const { keys } = this.link;
    const members: Member[] = [];
    for (const [name, keepFor] of lifetimes) {
      const key = keys.stampOf(name);
      members.push({ keys: [key, keys.ledgerBeside(key)], args: [name, keepFor] });
    }
    const command = { script: STAMP, access: 'write', shared: [randomId()] } as const;
    const replies = await this.link.runEach<StampReply>(command, members);

    const stamps = new Map<string, Stamped>();
    for (const [index, { keys, args }] of members.entries()) {
      const reply = replies[index]!;
      if (reply instanceof Error) continue;
      const [epoch = 0, floor = 0, notedAt = 0, now = 0] = reply.slice(1).map(Number);
      const position = Math.max(floor, notedAt);
      // A ledger that was lost is seldom the only one.
      if (epoch === now) void this.ledgers.beginMissing();
      stamps.set(args[0] as string, {
        stamp: reply[0],
        since: markOf(keys[1]!, epoch, position),
        quietFor: (now - position) / 1_000,
        evictedAgo: notedAt > 0 ? (now - notedAt) / 1_000 : Infinity,
      });
    }
    return stamps;
  }

  private readonly toMember = ({ hold, process, step }: CommitRequest): Member => {
    const { id, token, base, mark } = hold;
    const { action, text = '', keepFor = 0 } = step;
    const epoch = mark?.epoch.slice(0, mark.epoch.indexOf(' ')) ?? '';
    const args = [id, token, base, epoch, mark?.position ?? 0, process, action, keepFor, text];
    return { keys: this.link.keys.ofLoad(id, token), args, size: text.length };
  };

  private releaseLater(holds: Hold[]): void {
    const members = holds.map((hold) =>
      this.toMember({ hold, process: '', step: { action: 'release' } }),
    );
    const command = { ...this.committing, isEviction: true };
    this.link.recovery.releaseLater(() => this.link.runEach(command, members).then(allOf));
  }
}

/** Two ledgers may have begun at the same time, so an epoch also has its ledger's key. */
function markOf(ledger: string, epoch: number, position: number): Mark {
  return { epoch: `${epoch} ${ledger}`, position };
}
