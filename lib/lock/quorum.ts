import { CacheConfigError, CacheUnavailableError } from '../errors.js';
import type { Runtime } from '../runtime/runtime.js';
import type { LockReply, LockStore } from '../store/store.interface.js';
import { validity } from './lease.js';

/** The members send no notices, so a busy lock is polled, at random so that a split vote ends. */
export const QUORUM_POLL = 80;

interface Tally {
  yes: number;
  no: number;
}

/** Redlock: a lock is held while a majority of independent servers say so. */
export class Quorum implements LockStore {
  private readonly majority: number;

  constructor(
    private readonly members: readonly LockStore[],
    private readonly runtime: Runtime,
  ) {
    this.majority = Math.floor(members.length / 2) + 1;
  }

  async open(): Promise<void> {
    const open = (member: LockStore, index: number): Promise<void> =>
      member.open().catch((error: Error) => {
        throw new CacheConfigError(`${error.message} It is \`lock.quorum[${index}]\`.`);
      });
    await Promise.all(this.members.map(open));
  }

  /** At once: a member never has an eviction to replay, which is all that closing waits for. */
  close(): void {
    for (const member of this.members) void member.close();
  }

  async lock(name: string, token: string, lease: number): Promise<LockReply> {
    const askedAt = this.runtime.now();
    const granted: LockStore[] = [];
    const { yes, no } = await this.poll(async (member) => {
      const { status } = await member.lock(name, token, lease);
      if (status === 'won') granted.push(member);
      return status === 'won';
    });
    const inTime = this.runtime.now() - askedAt < validity(lease);
    if (yes >= this.majority && inTime) return { status: 'won' };

    // A minority that is left locked would keep everyone out for a lease.
    await Promise.allSettled(granted.map((member) => member.unlock(name, token)));
    if (yes >= this.majority) throw new CacheUnavailableError('The quorum took the whole lease.');
    if (yes + no < this.majority) throw this.noMajority();
    return { status: 'busy', retryIn: this.runtime.jittered(QUORUM_POLL, 0.9) };
  }

  async extend(name: string, token: string, lease: number): Promise<boolean> {
    return this.decide(await this.poll((member) => member.extend(name, token, lease)));
  }

  async unlock(name: string, token: string): Promise<boolean> {
    return this.decide(await this.poll((member) => member.unlock(name, token)));
  }

  /** Asks every member, and waits no longer than it takes for a majority to agree. */
  private poll(ask: (member: LockStore) => Promise<boolean>): Promise<Tally> {
    const tally: Tally = { yes: 0, no: 0 };
    return new Promise((resolve) => {
      const votes = this.members.map(async (member) => {
        const vote = (await ask(member)) ? 'yes' : 'no';
        if (++tally[vote] >= this.majority && vote === 'yes') resolve({ ...tally });
      });
      void Promise.allSettled(votes).then(() => resolve(tally));
    });
  }

  /** "No" only if the silent members could not make up a majority. */
  private decide({ yes, no }: Tally): boolean {
    if (yes >= this.majority) return true;
    if (this.members.length - no < this.majority) return false;
    throw this.noMajority();
  }

  private noMajority(): CacheUnavailableError {
    return new CacheUnavailableError('Too few of the servers in `lock.quorum` answered.');
  }
}
