import type { CacheUnavailableError } from '../../errors.js';
import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  Hold,
  HoldStatus,
  LoadStore,
  Occupancy,
} from '../load-store.interface.js';
import type { Store } from '../store.interface.js';
import { markOf } from './ledgers.js';
import { allOf, type Link, type Member, type Outcome, type SetCommand } from './link/link.js';
import type { Argument } from './link/request.js';
import { CLAIM, COMMIT, IS_RUNNING, RENEW } from './scripts/loads.js';

type ClaimReply =
  | ['won', token: string, base: string, epoch: number, position: number, evictedAgo: number]
  | ['result', token: string, text: string, ...running: string[]]
  | ['changed']
  | [Occupancy['status'], timeLeft: number, ...running: string[]];

/** The protocol of loads on Redis: it maps each request to its keys and its script. */
export class RedisLoads implements LoadStore {
  private readonly committing: SetCommand;

  constructor(
    private readonly link: Link,
    private readonly store: Pick<Store, 'pollDelay'>,
  ) {
    this.committing = { script: COMMIT, access: 'write', shared: [link.keys.channel] };
  }

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    const members = requests.map((request): Member => {
      const { id, mode, seen, process, tokenPrefix, lease, keepFor, awaited } = request;
      const args = [id, mode, seen, process, tokenPrefix, lease, keepFor, awaited.length];
      for (const [token, takesValue] of awaited) args.push(token, Number(takesValue));
      return { keys: this.link.keys.ofLoad(id, ...awaited.map(([token]) => token)), args };
    });
    // A claim that timed out may still take the lock, with no one to use it.
    const undo: SetCommand['undo'] = (index, error) => {
      const { id, mode, process, tokenPrefix } = requests[index]!;
      if (mode !== 'watch') this.releaseLater(id, tokenPrefix, process, error);
    };
    const command = { script: CLAIM, access: 'write', returnsTime: true, undo } as const;
    const replies = await this.link.runEach<ClaimReply>(command, members);

    return replies.map((reply, index): Claim => {
      if (reply instanceof Error) return { status: 'unreachable' };
      if (reply[0] === 'changed') return { status: 'changed' };
      if (reply[0] === 'won') {
        const { id, keepFor: notesFor } = requests[index]!;
        const [status, token, base, epoch, position, micros] = reply;
        const mark = markOf(members[index]!.keys[3]!, Number(epoch), Number(position));
        const evictedAgo = micros < 0 ? Infinity : micros / 1_000;
        return { status, hold: { id, token, base, mark, notesFor }, evictedAgo };
      }
      if (reply[0] === 'result') {
        const [status, token, text, ...running] = reply;
        return { status, token, text, running };
      }
      const [status, timeLeft, ...running] = reply;
      return { status, running, retryIn: Math.min(Number(timeLeft), this.store.pollDelay()) };
    });
  }

  async renew(holds: readonly Hold[], lease: number): Promise<HoldStatus[]> {
    const members = holds.map((hold) => ({
      keys: this.link.keys.ofLoad(hold.id),
      args: argsOf(hold, lease, hold.notesFor ?? 0),
    }));
    return (await this.link.runEach({ script: RENEW, access: 'read' }, members)).map(toStatus);
  }

  async commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]> {
    const { shards } = this.link;
    const members = requests.map(this.toMember);
    const sentAt = shards.moment;
    const replies = await this.link.runEach(this.committing, members);
    return replies.map((reply, index) => {
      const { hold, process } = requests[index]!;
      if (reply instanceof Error && hold.token) {
        this.releaseLater(hold.id, hold.token, process, reply as CacheUnavailableError);
      }
      const status = toStatus(reply);
      const socket = shards.of(members[index]!.keys[0]).node?.stream;
      // A server that has not been checked may have lost the eviction that fences the load.
      return status === 'held' && !shards.trusts(socket, sentAt) ? 'unreachable' : status;
    });
  }

  async isRunning(id: string): Promise<boolean> {
    const member = { keys: this.link.keys.ofLoad(id), args: [] };
    const replies = await this.link.runEach({ script: IS_RUNNING, access: 'read' }, [member]);
    return Number(allOf(replies)[0]) === 1;
  }

  private readonly toMember = ({ hold, process, ending }: CommitRequest): Member => {
    const { action, text = '', keepFor = 0 } = ending;
    const args = argsOf(hold, process, action, keepFor, text);
    return { keys: this.link.keys.ofLoad(hold.id, hold.token), args, size: text.length };
  };

  private releaseLater(
    id: string,
    token: string,
    process: string,
    error: CacheUnavailableError,
  ): void {
    const { link } = this;
    const hold = { id, token, base: '' };
    const member = this.toMember({ hold, process, ending: { action: 'release' } });
    const command = { ...this.committing, access: 'read', isEviction: true } as const;
    link.backlog.addRelease(member.keys[0], token, () =>
      link.runEach(command, [member]).then(allOf),
    );
    link.recovery.start(error);
  }
}

/** A hold as the scripts take it. */
function argsOf({ id, token, base, mark }: Hold, ...rest: Argument[]): Argument[] {
  const epoch = mark?.epoch.slice(0, mark.epoch.indexOf(' ')) ?? '';
  return [id, token, base, epoch, mark?.position ?? 0, ...rest];
}

function toStatus(reply: Outcome<unknown>): HoldStatus {
  if (reply instanceof Error) return 'unreachable';
  return Number(reply) === 1 ? 'held' : 'fenced';
}
