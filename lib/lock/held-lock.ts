import { LockLostError } from '../errors.js';
import type { Lease } from './lease.js';
import type { Lock } from './lock.interface.js';

/** A user's lock. */
export class HeldLock implements Lock {
  readonly signal: AbortSignal;
  /** The `withLock` blocks that run under it: a nested one may outlive the one that took it. */
  blocks = 0;
  /** The longest that any of those who took it has asked for. */
  holdAtLeast = 0;
  private released = false;

  constructor(
    readonly name: string,
    private readonly lease: Lease,
    private readonly observer: { lost(error: LockLostError): void; released(): void },
  ) {
    const controller = new AbortController();
    this.signal = controller.signal;
    lease.onLost = () => {
      const error = new LockLostError(name);
      observer.lost(error);
      controller.abort(error);
    };
  }

  get isReleased(): boolean {
    return this.released;
  }

  isHeld(): Promise<boolean> {
    return this.lease.isHeld();
  }

  async release(): Promise<boolean> {
    if (this.released) return false;
    this.released = true;
    const wasHeld = await this.lease.release(this.holdAtLeast);
    this.observer.released();
    return wasHeld;
  }
}
