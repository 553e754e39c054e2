import type { Duration } from '../options/cache-policy.interface.js';

/** How a lock is taken and held. */
export interface LockOptions {
  /**
   * The life of the lock if it is not renewed.
   * @default the module's `lock.lease`
   */
  lease?: Duration;
  /**
   * The longest `acquire` and `withLock` wait for a busy lock. `0` tries once.
   * @default '30s'
   */
  waitTimeout?: Duration;
  /**
   * Renew the lease until the lock is released. `false`: the lock is lost when the lease ends.
   * @default true
   */
  autoRenew?: boolean;
  /**
   * A release keeps the lock in Redis until this long after it was taken. With `tryAcquire`, a job
   * that every process schedules then runs once a tick, however soon it ends.
   */
  holdAtLeast?: Duration;
  /** Ends the wait, with the signal's reason. It has no effect on a lock that is held. */
  signal?: AbortSignal;
}

/** A lock that was acquired. */
export interface Lock {
  /** Aborts with a `LockLostError` if the lock is lost before it is released. */
  readonly signal: AbortSignal;
  /** Asks Redis. Rejects with `CacheUnavailableError` if it cannot say. */
  isHeld(): Promise<boolean>;
  /**
   * Frees the lock, at once or after `holdAtLeast`, and says whether it was known to be held until
   * now. Never rejects.
   */
  release(): Promise<boolean>;
}
