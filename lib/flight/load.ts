import type { Lease } from '../lock/lease.js';
import { isObject } from '../runtime/objects.js';
import { ANSWERED, FAILED } from '../store/load-store.interface.js';
import type { Ending } from '../store/load-store.interface.js';
import type { Call } from '../read/call.js';
import type { Built } from './entry-builder.js';
import { isFresh } from '../read/freshness.js';
import type { Asked } from '../read/local-cache.js';
import type { LoadResult, Place } from '../origin/run.js';
import { isReadOnce } from '../values/refusal.js';
import { copyUnstored } from '../values/copier.js';
import type { Fence } from '../validity/fence.js';
import type { FlightParts } from './parts.js';
import { buildResult, namesFound } from './result.js';
import type { Outcome, Waiter } from './waiter.js';
import { Waiters } from './waiters.js';

/** Permission to run the method. The result is stored only if there is a fence. */
export interface Permit {
  readonly fence?: Fence;
  /** The load is counted, but another has the lock, so it stores nothing. */
  readonly isUnlocked?: boolean;
  /** The write id of the pass marker that the load runs under. */
  readonly passId?: string;
  /** Whether it replaces a valid entry, fresh or not. */
  readonly replacesEntry?: boolean;
  /** A quorum lock, held while the entry's own server is unreachable. */
  readonly standIn?: Lease;
}

/** One load in this process, from the start of the method until its waiters have the result. */
export class Load {
  /** `overtaken`: an eviction came after it began, so calls that began since need another. */
  private state: 'loading' | 'overtaken' | 'committing' | 'ended' = 'loading';
  /** Whether it failed because its leader's caller had aborted. */
  wasAborted = false;
  private readonly call: Call;
  private readonly began: Asked;
  /** Those that began before it. They may take its result, whatever the fence says. */
  private readonly early: Waiters;
  private check: 'none' | 'sent' | 'outdated' = 'none';

  /** `late` is the flight's own group: calls that come while the load runs wait there. */
  constructor(
    private readonly parts: FlightParts,
    private readonly leader: Waiter,
    private readonly late: Waiters,
    readonly permit: Permit,
    private readonly onChange: () => void,
  ) {
    this.call = leader.call;
    this.began = this.ask();
    this.early = new Waiters(parts.telemetry, () => {});
    this.early.leader = leader;
    for (const waiter of late) this.early.add(waiter);
    permit.fence?.keep(() => this.overtake());
  }

  /** Whether its result may still answer calls that come now. */
  get isCurrent(): boolean {
    return this.state === 'loading' || this.state === 'committing';
  }

  /** `mayRetry`: whether an `AbortError` of unknown cause is taken for the leader's own. */
  async run(place: Place, mayRetry: boolean, onEnd: () => void): Promise<void> {
    const { fence, standIn, isUnlocked } = this.permit;
    try {
      const result = await place.load();
      const { isCurrent } = this;
      if (isCurrent) this.state = 'committing';
      if (result.status === 'failure') {
        const isAbort = isObject(result.error) && result.error.name === 'AbortError';
        this.wasAborted = this.call.mayHaveAborted(result.error) || (isAbort && mayRetry);
      }

      const found = namesFound(this.call, result, fence?.names ?? []);
      const isKnown = found.error === undefined;
      if (!isKnown) for (const { call } of this.early) call.outer?.refuse(found.error as Error);
      const asOf = result.sources?.asOf ?? Infinity;
      const mustStamp = fence && isKnown && (found.names.length > 0 || asOf < Infinity);
      const stamping = mustStamp ? await fence.add(found.names, asOf) : 'held';
      const built = buildResult(this.parts, this.call, this.permit, result, found);
      const ending = this.endingOf(result, built, isCurrent && stamping === 'held' && !isUnlocked);
      const asked = this.ask();
      const commit = await fence?.commit(ending);
      if (standIn) await standIn.release();

      const isFenced = !isCurrent || stamping === 'fenced' || commit === 'fenced';
      // If some of its names are not known, nothing has shown that none of them was evicted.
      const isConfirmed =
        commit === 'held' && !isFenced && stamping === 'held' && !isUnlocked && isKnown;
      this.keep(result, built, isConfirmed ? asked : undefined, isFenced);
      this.deliver(result, built, isConfirmed ? asked : undefined, isFenced);
    } catch (error) {
      // Whatever went wrong, no lock is kept and no call hangs.
      void fence?.commit({ action: 'release' });
      void standIn?.release();
      this.early.settle(() => ({ status: 'failure', error }));
    } finally {
      this.state = 'ended';
      onEnd();
    }
  }

  /** A notice is only a hint: its eviction may have come before the claim. */
  async checkFence(): Promise<void> {
    if (this.state !== 'loading' || !this.permit.fence) return;
    if (this.check !== 'none') return void (this.check = 'outdated');
    do {
      this.check = 'sent';
      if (await this.permit.fence.isBroken()) this.overtake();
    } while (this.check !== 'sent' && this.state === 'loading');
    this.check = 'none';
  }

  private overtake(): void {
    if (this.state !== 'loading') return;
    this.state = 'overtaken';
    this.permit.fence?.unlock();
    this.onChange();
  }

  private endingOf(result: LoadResult, built: Built | undefined, mayStore: boolean): Ending {
    // A stale value that was built from fresh ones is the better of the two.
    if (built && result.sources?.isDegraded && this.leader.isBackground) {
      return { action: 'pause', text: built.write.text };
    }
    if (built) {
      const { text, keepFor } = built.write;
      return { action: mayStore ? 'write' : 'release', text, keepFor };
    }
    if (result.status === 'answer') return { action: 'drop', text: ANSWERED };
    if (this.wasAborted || result.refusal) return { action: 'release' };
    return { action: this.leader.isBackground ? 'pause' : 'release', text: FAILED };
  }

  private keep(result: LoadResult, built?: Built, confirmed?: Asked, isFenced = false): void {
    const { call } = this;
    const { local, store, telemetry } = this.parts;
    if (!built?.isStored) {
      if (result.status !== 'failure') local.drop(call.id);
    } else if (confirmed) {
      local.keep(call, built.entry!, confirmed);
    } else if (isFenced) {
      telemetry.record('fenced', call);
    } else if (call.policy.outageTtl > 0 && store.isDegraded) {
      local.keep(call, built.entry!, this.began, false);
    }
  }

  /**
   * A call that began after the load may have begun after an eviction too. It takes the result
   * only if the store confirmed the fence, for all of that call's names, after it began:
   *
   *     this process: load reads the old row ............ call begins ... load ends
   *     another:                  update, evict resolves
   */
  private deliver(result: LoadResult, built?: Built, confirmed?: Asked, isFenced = false): void {
    const { early, late } = this;
    const outcomeOf = this.outcomesOf(result, built);
    if (result.status === 'failure' && !result.refusal) this.logIfUnheard(result.error);
    for (const { call } of early) call.isConfirmed = confirmed !== undefined;
    early.settle(outcomeOf);
    if (result.status === 'failure') {
      // A failure holds no data, and to send calls round would hit a failing database again.
      if (this.isCurrent) late.settle(outcomeOf);
    } else if (confirmed && late.size > 0) {
      const checked = new Set(this.permit.fence!.names.map(([name]) => name));
      const mayTake = ({ call, purpose }: Waiter): boolean =>
        call.began < confirmed.moment &&
        purpose !== 'reload' &&
        call.required.every((name) => checked.has(name));
      late.settle((waiter) => mayTake(waiter) && outcomeOf(waiter));
    } else if (!isFenced) {
      late.settle((waiter) => {
        if (!this.servesInOutage(waiter, built)) return false;
        waiter.call.outer?.degrade();
        return outcomeOf(waiter);
      });
      // Without Redis nothing can confirm the result, and that must not use up a call's time.
      for (const waiter of late) waiter.resetClock();
    }
    for (const waiter of early) late.add(waiter);
  }

  /** Whether `outageTtl` would have given the result to this call, had it been there sooner. */
  private servesInOutage({ call, purpose, isInOutage }: Waiter, built: Built | undefined): boolean {
    const { local, store } = this.parts;
    const kept = isInOutage && purpose !== 'reload' ? local.inOutage(call) : undefined;
    if (kept === undefined || kept !== built?.entry) return false;
    return kept.has(call.required) && isFresh(kept.envelope, store.now(), call.policy);
  }

  /** A failed load is not logged, as its callers get the error. But they may all have left. */
  private logIfUnheard(error: unknown): void {
    if (this.wasAborted || this.leader.isBackground || !this.leader.isSettled) return;
    const isHeard = [...this.early, ...this.late].some(({ isBackground }) => !isBackground);
    if (!isHeard) this.parts.telemetry.failedUnheard(this.call.meter, error);
  }

  /** What each waiter gets of the result. One that gets nothing needs another load. */
  private outcomesOf(result: LoadResult, built?: Built): (waiter: Waiter) => Outcome | undefined {
    const { target, policy } = this.call;
    const entry = built?.entry;
    const { sources } = result;
    const isUnshareable =
      result.hasChangedKey ||
      sources?.isPrivate ||
      (result.status === 'value' && !entry && isReadOnce(result.value));
    const ofEntry = entry && ({ status: 'entry', entry, sources } as const);
    const own: Outcome = ofEntry && result.status === 'value' ? ofEntry : result;

    return (waiter) => {
      const { call } = waiter;
      if (result.refusal) return { status: 'failure', error: result.refusal(waiter) };
      if (waiter === this.leader) return ((call.source = 'own-load'), own);
      if (this.wasAborted) {
        const signal = call.abortedSignal;
        return signal && { status: 'answer', error: signal.reason as unknown };
      }
      if (!waiter.isBackground && result.concerns?.(call) === false) return undefined;
      if (result.status !== 'failure') {
        if (isUnshareable) return { status: 'alone' };
        // What a run of many ids threw is about that method's ids, and not about this key.
        const isOfBatch = result.status === 'answer' && target.batch && call.target !== target;
        if (isOfBatch || call.policy.version !== policy.version) return undefined;
      }
      const isUncopied = result.status === 'value' && !entry && !waiter.isBackground;
      const copy = isUncopied ? copyUnstored(result.value, policy.types) : {};
      if (!copy) return { status: 'alone' };
      call.source = 'shared-load';
      return ofEntry && call.target.batch ? ofEntry : isUncopied ? { ...own, ...copy } : own;
    };
  }

  private ask(): Asked {
    return { moment: this.parts.runtime.moment(), time: this.parts.runtime.now() };
  }
}
