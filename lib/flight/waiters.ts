import { AsyncResource } from 'node:async_hooks';
import { CacheWaitTimeoutError } from '../errors.js';
import type { Applicant, Run } from '../origin/run.js';
import type { Call } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import type { Freshness } from '../read/freshness.js';
import type { Reading } from '../read/reader.js';
import type { Cancel, Runtime } from '../runtime/runtime.js';
import type { Sources } from '../validity/sources.js';
import type { Environment } from '../validity/validity.js';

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

/** A `refresh` and a `verify` have no caller. A `reload` takes only a load that began after it. */
export type Purpose = Applicant['purpose'];

/** A call that needs a load, until it has its outcome. */
export class Waiter implements Applicant {
  readonly outcome: Promise<Outcome>;
  readonly context = new AsyncResource('CacheGuardLoad');
  readonly isBackground: boolean;
  /** The write id of what it read. */
  readonly seen: string;
  readonly isInOutage: boolean;
  readonly parent: Run | undefined;
  isSettled = false;
  /** Told when a load of its key fails in another process. */
  onFailureElsewhere: ((error: Error) => Promise<void>) | undefined;
  group: Waiters | undefined;
  /** What is left of `waitTimeout`. */
  timeLeft: number;
  clock: { readonly startedAt: number; readonly cancel: Cancel } | undefined;
  private resolve!: (outcome: Outcome) => void;

  constructor(
    readonly call: Call,
    readonly purpose: Purpose,
    reading: Reading,
    enclosing: Run | undefined,
  ) {
    this.outcome = new Promise((resolve) => (this.resolve = resolve));
    this.isBackground = purpose === 'refresh' || purpose === 'verify';
    this.seen = reading.writeId;
    this.isInOutage = reading.found === 'unknown';
    this.parent = this.isBackground ? undefined : enclosing;
    this.timeLeft = call.policy.waitTimeout;
  }

  /** Whether its own caller holds up a load that it might wait for. */
  get mustNotWait(): boolean {
    return this.parent?.mayBlock(this.call.id) ?? false;
  }

  /** The waiter of the highest rank leads: one that has a slot already, then a caller. */
  get rank(): number {
    if (this.parent?.slot.users) return this.mustNotWait ? 3 : 2;
    return this.isBackground ? 0 : 1;
  }

  /** Only the first outcome counts. */
  settle(outcome: Outcome): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.resolve(outcome);
    this.group?.delete(this);
  }
}

/**
 * What the waiters wait for, which decides whether `waitTimeout` runs.
 *
 * - `own-load`: a load in this process. It never runs against the leader, nor against a call that
 *   would wait for all of `loadTimeout`.
 * - `slot`, `other-load`: it runs.
 * - `untimed`: it does not run, as neither evictions nor a fault of Redis may fail a read.
 */
export type Cause = 'own-load' | 'slot' | 'other-load' | 'untimed';

/** Calls that wait for the same thing, and their clocks. */
export class Waiters {
  readonly all = new Set<Waiter>();
  /** The load runs with its arguments, its policy and its async context. */
  leader: Waiter | undefined;
  cause: Cause = 'own-load';

  constructor(
    private readonly parts: Environment,
    private readonly onLeave?: () => void,
  ) {}

  /** The waiter leaves any group that it was in. */
  takeOver(waiter: Waiter): void {
    waiter.group?.delete(waiter);
    waiter.group = this;
    this.all.add(waiter);
    this.leader ??= waiter;
    this.setClock(waiter);
  }

  delete(waiter: Waiter): void {
    if (waiter.clock) stopClock(waiter, this.parts.runtime);
    this.all.delete(waiter);
    this.onLeave?.();
  }

  /** Makes the first of the highest rank the leader. */
  elect(): Waiter | undefined {
    this.leader = undefined;
    for (const waiter of this.all) {
      if (!this.leader || waiter.rank > this.leader.rank) this.leader = waiter;
    }
    return this.leader;
  }

  waitFor(cause: Cause): void {
    this.cause = cause;
    for (const waiter of this.all) this.setClock(waiter);
  }

  /** Settles those for which `outcomeOf` has an outcome. */
  settle(outcomeOf: (waiter: Waiter) => Outcome | undefined | false): void {
    for (const waiter of this.all) {
      const outcome = outcomeOf(waiter);
      if (outcome) waiter.settle(outcome);
    }
  }

  /** The least that `of` gives for any of their calls. */
  least(of: (call: Call) => number): number {
    let least = Infinity;
    for (const { call } of this.all) least = Math.min(least, of(call));
    return least;
  }

  /** Gives each its whole `waitTimeout` again, from the next `waitFor` on. */
  resetClocks(): void {
    for (const waiter of this.all) {
      stopClock(waiter, this.parts.runtime);
      waiter.timeLeft = waiter.call.policy.waitTimeout;
    }
  }

  private setClock(waiter: Waiter): void {
    const { runtime, telemetry } = this.parts;
    const { call, timeLeft } = waiter;
    const isOwn = this.cause === 'own-load';
    const isWaiting = !waiter.isBackground && !(isOwn && waiter === this.leader);
    if (isWaiting && !call.hasWaited) telemetry.record('wait', call);
    call.hasWaited ||= isWaiting;

    const outlastsLoad = call.policy.waitTimeout >= (this.leader ?? waiter).call.policy.loadTimeout;
    const isTimed = isWaiting && this.cause !== 'untimed' && !(isOwn && outlastsLoad);
    if (waiter.clock && !isTimed) stopClock(waiter, runtime);
    if (waiter.clock || !isTimed || timeLeft === Infinity) return;
    if (timeLeft <= 0) return this.giveUp(waiter);
    const cancel = runtime.after(timeLeft, () => this.giveUp(waiter));
    waiter.clock = { startedAt: runtime.now(), cancel };
  }

  private giveUp(waiter: Waiter): void {
    const { call } = waiter;
    const awaited = this.cause === 'slot' ? 'a load slot' : "another call's load";
    const message = `Waited for ${awaited} for all of waitTimeout (${call.policy.waitTimeout} ms).`;
    const error = new CacheWaitTimeoutError(call.key, message);
    this.parts.telemetry.error('wait', error, call);
    waiter.settle({ status: 'failure', error });
  }
}

function stopClock(waiter: Waiter, runtime: Runtime): void {
  if (!waiter.clock) return;
  waiter.clock.cancel();
  waiter.timeLeft -= runtime.now() - waiter.clock.startedAt;
  waiter.clock = undefined;
}
