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
import type { Keyspace } from './keyspace.js';
import { CLAIM, COMMIT, IS_RUNNING, RENEW } from './scripts/loads.js';
import { isFailure, type Member, type Reply, type SetSender } from './link/set-sender.js';
import type { Transport } from './link/transport.js';

type ClaimReply =
  | ['won' | 'healed', token: string, base: string]
  | ['result', token: string, text: string, ...running: string[]]
  | ['changed']
  | [Occupancy['status'], timeLeft: number, ...running: string[]];

/** The protocol of loads on Redis: it maps each request to its keys and its script. */
export class RedisLoads implements LoadStore {
  constructor(
    private readonly keys: Keyspace,
    private readonly sender: SetSender,
    private readonly transport: Transport,
    private readonly pollDelay: () => number,
  ) {}

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    const members = requests.map((request): Member => {
      const { id, mode, seen, process, tokenPrefix, lease, keepFor, awaited } = request;
      const keys = this.keys.ofLoad(id);
      const args = [mode, seen, process, tokenPrefix, lease, keepFor, awaited.length];
      for (const [token, takesValue] of awaited) {
        keys.push(this.keys.result(id, token));
        args.push(token, Number(takesValue));
      }
      return { keys, args };
    });
    const isSent = members.map(({ keys }) => this.transport.accepts(keys[0], 'write'));
    const command = { script: CLAIM, access: 'write', returnsTime: true } as const;
    const replies = await this.sender.send<ClaimReply>(command, members);

    return replies.map((reply, index) => {
      const { id, mode, process, tokenPrefix } = requests[index]!;
      if (!isFailure(reply)) return this.toClaim(id, reply);
      // A claim that timed out may still take the lock, with no one to use it.
      if (isSent[index] && mode !== 'watch') this.releaseLater(id, tokenPrefix, process, reply);
      return { status: 'unreachable' };
    });
  }

  async renew(holds: readonly Hold[], lease: number): Promise<HoldStatus[]> {
    const members = holds.map(({ id, token, base }) => ({
      keys: this.keys.ofLoad(id),
      args: [token, base, lease],
    }));
    const replies = await this.sender.send<number>({ script: RENEW, access: 'read' }, members);
    return replies.map(toStatus);
  }

  async commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]> {
    const command = { script: COMMIT, access: 'write', shared: [this.keys.channel] } as const;
    const members = requests.map((request) => this.toMember(request));
    const replies = await this.sender.send<number>(command, members);
    return replies.map((reply, index) => {
      const { hold, process } = requests[index]!;
      if (isFailure(reply) && hold.token) this.releaseLater(hold.id, hold.token, process, reply);
      return toStatus(reply);
    });
  }

  async isRunning(id: string): Promise<boolean> {
    const member = { keys: this.keys.ofLoad(id), args: [] };
    return Number(await this.sender.sendOne({ script: IS_RUNNING, access: 'read' }, member)) === 1;
  }

  private toMember({ hold: { id, token, base }, process, ending }: CommitRequest): Member {
    const { action, text = '', keepFor = 0 } = ending;
    return {
      keys: [...this.keys.ofLoad(id), this.keys.result(id, token)],
      args: [id, token, base, process, action, keepFor, text],
      size: text.length,
    };
  }

  private toClaim(id: string, reply: ClaimReply): Claim {
    switch (reply[0]) {
      case 'won':
      case 'healed': {
        const [status, token, base] = reply;
        return { status: 'won', hold: { id, token, base }, healed: status === 'healed' };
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
    const shared = [this.keys.channel];
    const command = { script: COMMIT, access: 'read', shared, isEviction: true } as const;
    this.sender.retryLater(
      member.keys[0],
      token,
      () => this.sender.sendOne(command, member),
      error,
    );
  }
}

function toStatus(reply: Reply<number>): HoldStatus {
  if (isFailure(reply)) return 'unreachable';
  return Number(reply) === 1 ? 'held' : 'fenced';
}
