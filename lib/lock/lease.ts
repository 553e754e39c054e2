import { LockLostError } from '../errors.js';
import { Renewer } from '../runtime/batcher.js';
import type { Cancel, Runtime } from '../runtime/runtime.js';
import type { LockStore } from '../store/store.interface.js';

export interface LeaseTerms {
  /** As the user gave it. */
  readonly name: string;
  readonly store: LockStore;
  /** Its name in the store. */
  readonly key: string;
  readonly token: string;
  readonly duration: number;
  /** The lease counts from the request: a slow reply has used some of it up. */
  readonly askedAt: number;
  readonly autoRenew?: boolean;
  readonly holdAtLeast?: number;
}

/** The part of a lease that can be counted on, though clocks tick at different rates. */
export function validity(duration: number): number {
  return duration - (duration / 100 + 2);
}

/** One hold on a lock, with the watchdog that renews it. It is lost once it may have run out. */
export class Lease {
  private readonly loss = new AbortController();
  readonly signal: AbortSignal = this.loss.signal;
  isReleased = false;
  /** The `withLock` blocks that run under it: a nested one may outlive the one that took it. */
  blocks = 0;
  /** The longest that any of those who took it has asked for. */
  holdAtLeast: number;
  private readonly takenAt: number;
  private readonly renewer: Renewer<Lease>;
  private cancelExpiry: Cancel | undefined;

  constructor(
    readonly terms: LeaseTerms,
    private readonly runtime: Runtime,
    private readonly observer: { fault(error: unknown): void; ended(): void },
  ) {
    this.takenAt = runtime.now();
    this.holdAtLeast = terms.holdAtLeast ?? 0;
    this.expireFrom(terms.askedAt);
    this.renewer = new Renewer(runtime, terms.duration / 3, () => this.renew());
    if (terms.autoRenew !== false) this.renewer.add(this, this.takenAt - terms.askedAt);
  }

  async isHeld(): Promise<boolean> {
    return !this.hasEnded && (await this.extend(0));
  }

  /** The store sends an unlock that failed again, and the lease ends in any case. */
  async release(): Promise<boolean> {
    if (this.isReleased) return false;
    this.isReleased = true;
    this.stopTimers();
    const { store, key, token } = this.terms;
    const left =
      this.holdAtLeast && Math.ceil(this.takenAt + this.holdAtLeast - this.runtime.now());
    const sent = left > 0 ? store.extend(key, token, left) : store.unlock(key, token);
    const wasHeld = await sent.catch(() => false);
    this.observer.ended();
    return wasHeld && !this.signal.aborted;
  }

  lose(): void {
    if (this.hasEnded) return;
    this.stopTimers();
    const error = new LockLostError(this.terms.name);
    this.observer.fault(error);
    this.loss.abort(error);
    this.observer.ended();
  }

  private get hasEnded(): boolean {
    return this.isReleased || this.signal.aborted;
  }

  private async extend(duration: number): Promise<boolean> {
    const { store, key, token } = this.terms;
    // If a release has overtaken this command, "no" is no loss, and `lose` does nothing.
    if (!(await store.extend(key, token, duration))) this.lose();
    return !this.hasEnded;
  }

  private async renew(): Promise<void> {
    const askedAt = this.runtime.now();
    try {
      if (await this.extend(this.terms.duration)) this.expireFrom(askedAt);
    } catch (error) {
      if (!this.hasEnded) this.observer.fault(error);
    }
  }

  private expireFrom(askedAt: number): void {
    const timeLeft = askedAt + validity(this.terms.duration) - this.runtime.now();
    this.cancelExpiry?.();
    this.cancelExpiry = this.runtime.after(timeLeft, () => this.lose());
  }

  private stopTimers(): void {
    this.renewer.delete(this);
    this.cancelExpiry?.();
  }
}
