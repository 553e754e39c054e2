import { AsyncResource } from 'node:async_hooks';
import type { Cancel, Runtime } from '../runtime/runtime.js';
import type { Call } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import type { Freshness } from '../read/freshness.js';
import type { Sources } from '../validity/sources.js';
import type { Applicant, Run } from '../origin/run.js';

/** What a waiter gets. It has `sources` if it is the result of a load in this process. */
export type Outcome = Answer & { readonly sources?: Sources };

type Answer =
  /** `freshness` is set if the entry was read from the store, and not taken from a load. */
  | { readonly status: 'entry'; readonly entry: Entry; readonly freshness?: Freshness }
  /** A result that cannot be encoded: the method's own, or a copy of it. */
  | { readonly status: 'value'; readonly value: unknown }
  /** An `answer` is an error that nothing may mask, such as a 404. */
  | { readonly status: 'answer' | 'failure'; readonly error: unknown }
  /** Another load has the key, and this call must not wait for it. */
  | { readonly status: 'busy' }
  /** The result was for one caller only, so this call must run the method itself. */
  | { readonly status: 'alone' }
  /** A refresh did not run, and another try would be no use for `retryIn`. */
  | { readonly status: 'skipped'; readonly retryIn: number };

/** A `refresh` runs in the background. A `reload` takes only a load that began after it. */
export type Purpose = 'miss' | 'refresh' | 'reload';

/** A call that needs a load, until it has its outcome. */
export class Waiter implements Applicant {
  readonly outcome: Promise<Outcome>;
  readonly context = new AsyncResource('CacheGuardLoad');
  /** Told when a load of its key fails in another process. */
  onFailureElsewhere: ((error: Error) => Promise<void>) | undefined;
  /** Whether the store gave no answer to its own read. */
  isInOutage = false;
  onLeave: (() => void) | undefined;
  private resolve: ((outcome: Outcome) => void) | undefined;
  /** What is left of `waitTimeout`. */
  private timeLeft: number;
  private clock: { readonly startedAt: number; readonly cancel: Cancel } | undefined;

  constructor(
    readonly call: Call,
    readonly purpose: Purpose,
    /** The write id of what it read. */
    readonly seen: string,
    /** The run of a method that it was called from. */
    readonly parent: Run | undefined,
    private readonly runtime: Runtime,
  ) {
    this.outcome = new Promise((resolve) => (this.resolve = resolve));
    this.timeLeft = call.policy.waitTimeout;
  }

  get isBackground(): boolean {
    return this.purpose === 'refresh';
  }

  get isSettled(): boolean {
    return this.resolve === undefined;
  }

  /** Whether its own caller holds up a load that it might wait for. */
  get mustNotWait(): boolean {
    return this.parent?.mayBlock(this.call.id) ?? false;
  }

  /** The waiter of the highest rank leads: one that has a slot already, then a caller. */
  get rank(): number {
    if (this.parent?.slot?.isHeld) return this.mustNotWait ? 3 : 2;
    return this.isBackground ? 0 : 1;
  }

  /** Only the first outcome counts. */
  settle(outcome: Outcome): void {
    if (!this.resolve) return;
    this.resolve(outcome);
    this.resolve = undefined;
    this.stopClock();
    this.onLeave?.();
  }

  startClock(onTimeout: () => void): void {
    if (this.clock || this.timeLeft === Infinity) return;
    if (this.timeLeft <= 0) return onTimeout();
    const cancel = this.runtime.after(this.timeLeft, onTimeout);
    this.clock = { startedAt: this.runtime.now(), cancel };
  }

  stopClock(): void {
    if (!this.clock) return;
    this.clock.cancel();
    this.timeLeft -= this.runtime.now() - this.clock.startedAt;
    this.clock = undefined;
  }

  resetClock(): void {
    this.stopClock();
    this.timeLeft = this.call.policy.waitTimeout;
  }
}
