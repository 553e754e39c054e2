import type { CacheUnavailableError } from '../../errors.js';
import type { LockRef } from '../store.interface.js';
import type { Keys } from './link/connection.js';
import type { Keyspace } from './keyspace.js';
import { EXTEND, LOCK, UNLOCK } from './scripts/locks.js';
import type { SetSender } from './link/set-sender.js';
import type { Transport } from './link/transport.js';

/** Users' locks, and a quorum's, on one Redis. */
export class RedisLocks {
  constructor(
    private readonly keys: Keyspace,
    private readonly sender: SetSender,
    private readonly transport: Transport,
  ) {}

  /** Resolves to 0 if the lock is won, or else to how long its holder has left. */
  async lock(ref: LockRef, token: string, lease: number, waiter: string): Promise<number> {
    const keys = this.keysOf(ref);
    const isSent = this.transport.accepts(keys[0], 'write');
    try {
      return Number(await this.transport.run(LOCK, keys, [token, lease, waiter], 'write'));
    } catch (error) {
      // An attempt that timed out may still take the lock, with no one to use it.
      if (isSent) this.unlockLater(ref, token, error);
      throw error;
    }
  }

  async extend({ kind, name }: LockRef, token: string, lease: number): Promise<boolean> {
    const keys: Keys = [this.keys.key(kind, name)];
    return Number(await this.transport.run(EXTEND, keys, [token, lease], 'read')) === 1;
  }

  async unlock(ref: LockRef, token: string): Promise<boolean> {
    try {
      return await this.sendUnlock(ref, token);
    } catch (error) {
      this.unlockLater(ref, token, error);
      throw error;
    }
  }

  private async sendUnlock(ref: LockRef, token: string): Promise<boolean> {
    const args = [this.keys.channel, ref.name, token];
    return Number(await this.transport.run(UNLOCK, this.keysOf(ref), args, 'read')) === 1;
  }

  private unlockLater(ref: LockRef, token: string, error: unknown): void {
    const unlock = (): Promise<boolean> => this.sendUnlock(ref, token);
    this.sender.retryLater(this.keysOf(ref)[0], token, unlock, error as CacheUnavailableError);
  }

  private keysOf({ kind, name }: LockRef): Keys {
    const lock = this.keys.key(kind, name);
    return [lock, `${lock}-queue`];
  }
}
