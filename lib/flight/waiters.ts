import { CacheWaitTimeoutError } from '../errors.js';
import type { Moment } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { Outcome, Waiter } from './waiter.js';

/**
 * What the waiters wait for, which decides whether `waitTimeout` runs.
 *
 * - `own-load`: a load in this process. It never runs against the leader, nor against a call that
 *   would wait for all of `loadTimeout`.
 * - `slot`, `other-load`: it runs.
 * - `stand-in`: another process's quorum lock. It runs, but a fault of Redis must not fail a read.
 * - `evicted-loads`: loads that evictions have overtaken. It does not run.
 */
export type Cause = 'own-load' | 'slot' | 'other-load' | 'stand-in' | 'evicted-loads';

/** Calls that wait for the same thing, and their clocks. */
export class Waiters implements Iterable<Waiter> {
  /** The load runs with its arguments, its policy and its async context. */
  leader: Waiter | undefined;
  /** Whether someone has waited out `waitTimeout` for a `stand-in`. */
  hasWaitedOutStandIn = false;
  cause: Cause = 'own-load';
  private readonly members = new Set<Waiter>();

  constructor(
    private readonly telemetry: Telemetry,
    private readonly onChange: () => void,
  ) {}

  get size(): number {
    return this.members.size;
  }

  /** When the earliest of them began. */
  get since(): Moment {
    let since = Infinity;
    for (const { call } of this.members) since = Math.min(since, call.began);
    return since;
  }

  [Symbol.iterator](): Iterator<Waiter> {
    return this.members.values();
  }

  /** Takes the waiter from any group that it was in. */
  add(waiter: Waiter): void {
    waiter.stopClock();
    waiter.onLeave?.();
    waiter.onLeave = () => {
      this.members.delete(waiter);
      this.onChange();
    };
    this.members.add(waiter);
    this.leader ??= waiter;
    this.setClock(waiter);
  }

  /** Makes the first of the highest rank the leader. */
  elect(): Waiter | undefined {
    this.leader = undefined;
    for (const waiter of this.members) {
      if (!this.leader || waiter.rank > this.leader.rank) this.leader = waiter;
    }
    return this.leader;
  }

  waitFor(cause: Cause): void {
    this.cause = cause;
    this.hasWaitedOutStandIn &&= cause === 'stand-in' || cause === 'slot';
    for (const waiter of this.members) this.setClock(waiter);
  }

  /** Settles those for which `outcomeOf` has an outcome. */
  settle(outcomeOf: (waiter: Waiter) => Outcome | undefined | false): void {
    for (const waiter of this.members) {
      const outcome = outcomeOf(waiter);
      if (outcome) waiter.settle(outcome);
    }
  }

  private setClock(waiter: Waiter): void {
    const { call } = waiter;
    const isOwn = this.cause === 'own-load';
    if (waiter.isBackground || (isOwn && waiter === this.leader)) return waiter.stopClock();
    if (!call.hasWaited) this.telemetry.record('wait', call);
    call.hasWaited = true;

    const outlastsLoad = call.policy.waitTimeout >= (this.leader ?? waiter).call.policy.loadTimeout;
    if (this.cause === 'evicted-loads' || (isOwn && outlastsLoad)) waiter.stopClock();
    else waiter.startClock(() => this.giveUp(waiter));
  }

  private giveUp(waiter: Waiter): void {
    if (this.cause === 'stand-in') {
      this.hasWaitedOutStandIn = true;
      waiter.resetClock();
      return this.onChange();
    }
    const { call } = waiter;
    const awaited = this.cause === 'slot' ? 'a load slot' : "another call's load";
    const message = `Waited for ${awaited} for all of waitTimeout (${call.policy.waitTimeout} ms).`;
    const error = new CacheWaitTimeoutError(call.key, message);
    this.telemetry.error('wait', error, call);
    waiter.settle({ status: 'failure', error });
  }
}
