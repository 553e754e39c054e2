import { Renewer } from '../runtime/batcher.js';
import type { Cancel, Runtime } from '../runtime/runtime.js';
import type { LockRef, LockStore } from '../store/store.interface.js';

export interface LeaseTerms {
  readonly store: LockStore;
  readonly ref: LockRef;
  readonly token: string;
  readonly duration: number;
  readonly autoRenew: boolean;
  /**
   * When the lock was asked for, if the holder must take the lease as lost once it may have run
   * out. A load need not: it finds out when it commits.
   */
  readonly askedAt?: number;
}

/** The part of a lease that can be counted on, though clocks tick at different rates. */
export function validity(duration: number): number {
  return duration - (duration / 100 + 2);
}

/** One hold on a lock, with the watchdog that renews it. */
export class Lease {
  /** Called at most once, and never after `stop`. */
  onLost: (() => void) | undefined;
  private state: 'held' | 'lost' | 'stopped' = 'held';
  private readonly takenAt: number;
  private readonly renewer: Renewer<Lease>;
  private cancelExpiry: Cancel | undefined;

  constructor(
    private readonly terms: LeaseTerms,
    private readonly runtime: Runtime,
    private readonly observer: { fault(error: unknown): void; ended(lease: Lease): void },
  ) {
    this.takenAt = runtime.now();
    if (terms.askedAt !== undefined) this.expireFrom(terms.askedAt);
    this.renewer = new Renewer(runtime, terms.duration / 3, () => this.renew());
    // The lease counts from the request: a slow reply has used some of it up.
    if (terms.autoRenew) this.renewer.add(this, this.takenAt - (terms.askedAt ?? this.takenAt));
  }

  get token(): string {
    return this.terms.token;
  }

  get kind(): LockRef['kind'] {
    return this.terms.ref.kind;
  }

  /** Asks the store. Throws if it cannot say. */
  async isHeld(): Promise<boolean> {
    return this.state === 'held' && (await this.extend(0));
  }

  /** Stops the watchdog, for a holder that frees the lock in some other way. */
  stop(): void {
    this.end('stopped');
  }

  lose(): void {
    if (this.end('lost')) this.onLost?.();
  }

  /**
   * Frees the lock, or leaves it to expire `holdAtLeast` after it was taken. Never rejects: the
   * store sends an unlock that failed again, and the lease ends in any case.
   */
  async release(holdAtLeast = 0): Promise<boolean> {
    this.stop();
    const { store, ref, token } = this.terms;
    const timeLeft = holdAtLeast && Math.ceil(this.takenAt + holdAtLeast - this.runtime.now());
    const sent = timeLeft > 0 ? store.extend(ref, token, timeLeft) : store.unlock(ref, token);
    return (await sent.catch(() => false)) && this.state !== 'lost';
  }

  private async extend(duration: number): Promise<boolean> {
    const { store, ref, token } = this.terms;
    // If a release has overtaken this command, "no" is no loss, and `lose` does nothing.
    if (!(await store.extend(ref, token, duration))) this.lose();
    return this.state === 'held';
  }

  private async renew(): Promise<void> {
    const askedAt = this.runtime.now();
    try {
      const held = await this.extend(this.terms.duration);
      if (held && this.cancelExpiry) this.expireFrom(askedAt);
    } catch (error) {
      if (this.state === 'held') this.observer.fault(error);
    }
  }

  private expireFrom(askedAt: number): void {
    const timeLeft = askedAt + validity(this.terms.duration) - this.runtime.now();
    this.cancelExpiry?.();
    this.cancelExpiry = this.runtime.after(timeLeft, () => this.lose());
  }

  private end(state: 'lost' | 'stopped'): boolean {
    if (this.state !== 'held') return false;
    this.state = state;
    this.renewer.delete(this);
    this.cancelExpiry?.();
    this.observer.ended(this);
    return true;
  }
}
