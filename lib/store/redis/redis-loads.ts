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
import { CLAIM, COMMIT, IS_RUNNING, RENEW } from './scripts/loads.js';
import { isFailure, type Member, type Reply } from './link/set-sender.js';
import { argsOf, type Ledgers, markOf } from './ledgers.js';
import type { Keys } from './link/connection.js';
import type { Link } from './link/link.js';

type ClaimReply =
  | ['won', token: string, base: string, epoch: number, position: number, evictedAgo: number]
  | ['result', token: string, text: string, ...running: string[]]
  | ['changed']
  | [Occupancy['status'], timeLeft: number, ...running: string[]];

/** The protocol of loads on Redis: it maps each request to its keys and its script. */
export class RedisLoads implements LoadStore {
  constructor(
    private readonly link: Link,
    private readonly ledgers: Ledgers,
    private readonly pollDelay: () => number,
  ) {}

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    const members = requests.map((request): Member => {
      const { id, mode, seen, process, tokenPrefix, lease, keepFor, awaited } = request;
      const keys = this.keysOf(id);
      const args = [id, mode, seen, process, tokenPrefix, lease, keepFor, awaited.length];
      for (const [token, takesValue] of awaited) {
        keys.push(this.link.keys.result(id, token));
        args.push(token, Number(takesValue));
      }
      return { keys, args };
    });
    const isSent = members.map(({ keys }) => this.link.transport.accepts(keys[0], 'write'));
    const command = { script: CLAIM, access: 'write', returnsTime: true } as const;
    const replies = await this.link.sender.send<ClaimReply>(command, members);

    return replies.map((reply, index) => {
      const { id, mode, process, tokenPrefix } = requests[index]!;
      if (!isFailure(reply)) return this.toClaim(requests[index]!, members[index]!.keys[3]!, reply);
      // A claim that timed out may still take the lock, with no one to use it.
      if (isSent[index] && mode !== 'watch') this.releaseLater(id, tokenPrefix, process, reply);
      return { status: 'unreachable' };
    });
  }

  async renew(holds: readonly Hold[], lease: number): Promise<HoldStatus[]> {
    const members = holds.map(({ id, token, base, mark, notesFor = 0 }) => ({
      keys: this.keysOf(id),
      args: [id, token, base, ...argsOf(mark), lease, notesFor],
    }));
    const replies = await this.link.sender.send<number>({ script: RENEW, access: 'read' }, members);
    return replies.map(toStatus);
  }

  async commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]> {
    const command = { script: COMMIT, access: 'write', shared: [this.link.keys.channel] } as const;
    const members = requests.map((request) => this.toMember(request));
    const { shards } = this.link.transport;
    const sentAt = shards.trusted.moment;
    const replies = await this.link.sender.send<number>(command, members);
    return replies.map((reply, index) => {
      const { hold, process } = requests[index]!;
      const socket = shards.of(members[index]!.keys[0]).node?.stream;
      // A server that has not been checked may have lost the eviction that fences the load.
      if (reply === 1 && !shards.trusted.had(socket, sentAt)) return 'unreachable';
      if (isFailure(reply) && hold.token) this.releaseLater(hold.id, hold.token, process, reply);
      return toStatus(reply);
    });
  }

  async isRunning(id: string): Promise<boolean> {
    const member = { keys: this.link.keys.ofLoad(id), args: [] };
    return (
      Number(await this.link.sender.sendOne({ script: IS_RUNNING, access: 'read' }, member)) === 1
    );
  }

  private keysOf(id: string): Keys {
    const keys = this.link.keys.ofLoad(id);
    keys.push(this.ledgers.beside(keys[0]));
    return keys;
  }

  private toMember({ hold: { id, token, base, mark }, process, ending }: CommitRequest): Member {
    const { action, text = '', keepFor = 0 } = ending;
    return {
      keys: [...this.keysOf(id), this.link.keys.result(id, token)],
      args: [id, token, base, ...argsOf(mark), process, action, keepFor, text],
      size: text.length,
    };
  }

  private toClaim({ id, keepFor }: ClaimRequest, ledger: string, reply: ClaimReply): Claim {
    switch (reply[0]) {
      case 'won': {
        const [status, token, base, epoch, position, micros] = reply;
        const mark = markOf(ledger, Number(epoch), Number(position));
        const evictedAgo = micros < 0 ? Infinity : micros / 1_000;
        return { status, hold: { id, token, base, mark, notesFor: keepFor }, evictedAgo };
      }
      case 'result': {
        const [status, token, text, ...running] = reply;
        return { status, token, text, running };
      }
      case 'changed':
        return { status: 'changed' };
      default: {
        const [status, timeLeft, ...running] = reply;
        return { status, running, retryIn: Math.min(Number(timeLeft), this.pollDelay()) };
      }
    }
  }

  private releaseLater(
    id: string,
    token: string,
    process: string,
    error: CacheUnavailableError,
  ): void {
    const hold = { id, token, base: '' };
    const member = this.toMember({ hold, process, ending: { action: 'release' } });
    const shared = [this.link.keys.channel];
    const command = { script: COMMIT, access: 'read', shared, isEviction: true } as const;
    this.link.sender.retryLater(
      member.keys[0],
      token,
      () => this.link.sender.sendOne(command, member),
      error,
    );
  }
}

function toStatus(reply: Reply<number>): HoldStatus {
  if (isFailure(reply)) return 'unreachable';
  return Number(reply) === 1 ? 'held' : 'fenced';
}
