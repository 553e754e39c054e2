import { CacheConfigError } from '../errors.js';
import { isNotFound } from '../options/answers.js';
import { MAX_NAMES, resultTagsOf } from '../options/policy.js';
import type { Origin } from '../origin/origin.js';
import type { LoadResult } from '../origin/run.js';
import type { Call } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import { isFresh } from '../read/freshness.js';
import type { Reader, Reading, ReadParts } from '../read/reader.js';
import { isObject } from '../runtime/objects.js';
import type { Asked } from '../runtime/runtime.js';
import { ANSWERED, FAILED, type Step } from '../store/load-store.interface.js';
import { type Fence, unstamped } from '../validity/fence.js';
import { type Sources, tooManyNames } from '../validity/sources.js';
import { copyUnstored } from '../values/copier.js';
import { isReadOnce, readOnceError } from '../values/refusal.js';
import { type Built, type EntryBuilder, kindOf } from './entry-builder.js';
import { type Outcome, type Waiter, Waiters } from './waiters.js';

const CHANGED_KEY =
  'An argument was changed while its load ran, so the result may not be that of its key. ' +
  'Give each call an object of its own, and do not change it.';
const OVERTAKEN =
  'An eviction came while the load ran, or the load read a replica that lags behind it. Evict ' +
  'less broadly, load faster, or check the replica.';

/** What every flight of a process works with. */
export interface FlightParts extends ReadParts {
  readonly reader: Reader;
  readonly builder: EntryBuilder;
  readonly origin: Origin;
}

// `Permit` and `Loaded` are classes for speed. V8 would move object literals that live this long
// to its old heap, with all that they lead to, and a miss would be a tenth slower.

/** Permission to run the method. The result is stored only if there is a fence. */
export class Permit {
  constructor(
    /** What the store held when it was asked. */
    readonly reading?: Reading,
    readonly fence?: Fence,
    /** The load is counted, but another has the lock, so it stores nothing. */
    readonly isUnlocked = false,
    /** Frees a lock that is held in place of a fence. */
    readonly release?: () => Promise<unknown>,
  ) {}

  giveUp(): void {
    void (this.fence?.commit({ action: 'release' }) ?? this.release?.());
  }
}

class Loaded {
  readonly status = 'entry';

  constructor(
    readonly entry: Entry,
    readonly sources: Sources,
  ) {}
}

/** A load's result, and what the store said of it. */
interface Ended {
  readonly result: LoadResult;
  /** There is none after a failure, or an error that is not stored. */
  readonly built: Built | undefined;
  /** Set if the store has confirmed that none of its names was evicted: when it was asked. */
  readonly confirmed: Asked | undefined;
  /** Whether one of them was. A result may be neither confirmed nor fenced, as in an outage. */
  readonly isFenced: boolean;
}

/** One load. `origin/` runs the method, and `finish` stores the result and answers the waiters. */
export class Load {
  /** Whether its result may still answer calls that come now. An eviction ends that. */
  isCurrent = true;
  /** Whether it failed because its leader's caller had aborted. */
  private wasAborted = false;
  private readonly call: Call;
  private readonly began: Asked;
  /** The calls that began before it. They may take its result, whatever the fence says. */
  private readonly early: Waiters;

  /** `late` is the flight's own group: calls that come while the load runs wait there. */
  constructor(
    private readonly parts: FlightParts,
    private readonly leader: Waiter,
    private readonly late: Waiters,
    private readonly permit: Permit,
    private readonly onOvertaken: () => void,
  ) {
    this.call = leader.call;
    this.began = parts.runtime.ask();
    this.early = new Waiters(parts);
    this.early.leader = leader;
    for (const waiter of late.all) this.early.takeOver(waiter);
    if (permit.fence) permit.fence.onBroken = () => this.overtake();
  }

  /** `mayRetry`: whether an `AbortError` of unknown cause is taken for the leader's own. */
  async finish(
    result: LoadResult,
    mayRetry: boolean,
    onEnd: (wasAborted: boolean) => void,
  ): Promise<void> {
    const { fence } = this.permit;
    // From here on, the commit tells of an eviction.
    if (fence) fence.onBroken = undefined;
    try {
      if (result.status === 'failure') {
        const isAbort = isObject(result.error) && result.error.name === 'AbortError';
        this.wasAborted = this.call.mayHaveAborted(result.error) || (isAbort && mayRetry);
      }
      const ended = await this.commit(result);
      this.keepInMemory(ended);
      this.answer(ended);
    } catch (error) {
      // Whatever went wrong, no lock is kept and no call hangs.
      this.permit.giveUp();
      this.early.settle(() => ({ status: 'failure', error }));
    }
    this.isCurrent = false;
    onEnd(this.wasAborted);
  }

  /** Stamps the names that the load has found, writes the entry if it may, and frees the lock. */
  private async commit(result: LoadResult): Promise<Ended> {
    const { fence, isUnlocked, release } = this.permit;
    const { names, refusal: whyNotStored } = this.namesFound(result);
    if (whyNotStored) for (const { call } of this.early.all) call.outer?.refuse(whyNotStored);
    // A load that read a replica counts as begun at that earlier time, even with no new names.
    const { asOf } = result.sources;
    const mustStamp = fence && !whyNotStored && (names.length > 0 || asOf < Infinity);
    const stamping = mustStamp ? await fence.add(names, asOf) : 'held';
    const mayStore = this.isCurrent && stamping === 'held' && !isUnlocked;

    const built = result.status === 'failure' ? undefined : this.build(result, names, whyNotStored);
    const asked = this.parts.runtime.ask();
    const commit = await fence?.commit(this.endingOf(result, built, mayStore));
    if (release) await release();
    // A refused result may lack some of its names, so nothing has shown that none was evicted.
    const confirmed = mayStore && commit === 'held' && !whyNotStored ? asked : undefined;
    const isFenced = !this.isCurrent || stamping === 'fenced' || commit === 'fenced';
    return { result, built, confirmed, isFenced };
  }

  /** The names that were not known before the load, and any reason not to store its result. */
  private namesFound(result: LoadResult): { names: string[]; refusal?: Error } {
    const { call } = this;
    const { sources } = result;
    if (result.status === 'failure') return { names: [] };
    let { refusal } = sources;
    let tags: readonly string[] = [];
    try {
      const isShared = result.status === 'value' && result.value !== call.target.unshared;
      if (isShared && call.policy.resultTags) tags = resultTagsOf(call, result.value);
    } catch (error) {
      refusal = error instanceof Error ? error : new Error(String(error));
    }
    if (sources.names.size + tags.length === 0) return { names: [], refusal };
    const names = new Set([...sources.names, ...tags]);
    for (const [known] of this.permit.fence?.names ?? []) names.delete(known);
    if (call.required.length + names.size > MAX_NAMES) refusal ??= tooManyNames();
    return { names: [...names], refusal };
  }

  /** What to store. Of errors, only the `NotFoundException` of a load of one key is stored. */
  private build(result: LoadResult, found: string[], error?: Error): Built | undefined {
    const { builder, runtime, store, telemetry } = this.parts;
    const { fence, reading } = this.permit;
    // A new pass marker keeps the write id of the last, or it would fence the other loads under it.
    const isUnderMarker = reading?.found === 'pass' && reading.writeId === fence?.hold.base;
    const passId = isUnderMarker ? reading.writeId : undefined;
    const { call } = this;
    const { sources, duration: loadDuration } = result;
    // An entry is fresh no longer than what it was built from. But a slow load must not have to
    // run again and again, so it lasts at least as long as it took.
    const soonest = Math.floor(store.now() + loadDuration);
    const end = sources.isDegraded ? 0 : Math.max(sources.expiresAt, soonest);
    // A degraded result, or one that was loaded soon after an eviction, lasts only `settleTime`.
    const { expiresBy, keepAtMost } = fence?.limit(end, reading?.found === 'entry') ?? {
      expiresBy: end,
    };
    const writeId = fence?.hold.token ?? runtime.randomId();
    const stamps = fence && !error ? fence.names : unstamped([...call.names, ...found]);
    const facts = { writeId, stamps, loadDuration, passId, error, expiresBy, keepAtMost };

    let built: Built | undefined;
    if (result.hasChangedKey) {
      built = builder.passMarker({ ...facts, error: new CacheConfigError(CHANGED_KEY) });
    } else if (result.status === 'value') {
      built = builder.build(call, kindOf(result.value), result.value, facts);
      if (!built.entry && isReadOnce(result.value)) built = { ...built, error: readOnceError() };
    } else if (isNotFound(result.error) && !call.target.batch) {
      built = builder.build(call, 'not-found', result.error.getResponse(), facts);
      // A load around this one may catch the error.
      if (built.isStored) sources.expireBy(built.entry!.envelope.expiresAt);
    }
    // The loads around this one would take these names from its entry.
    if (!built?.entry) sources.add(found);
    if (built?.error !== undefined) telemetry.error('encode', built.error, call);
    return built;
  }

  /**
   * What the store is to do. `drop` deletes the old entry, and `pause` holds off other refreshes.
   * A `text` that is not stored is left for the processes that wait.
   */
  private endingOf(result: LoadResult, built: Built | undefined, mayStore: boolean): Step {
    const { isBackground } = this.leader;
    if (built) {
      const { text, keepFor } = built.write;
      // A refresh that met stale values or a fallback must not replace a value built without them.
      if (isBackground && result.sources.isDegraded) return { action: 'pause', text };
      return { action: mayStore ? 'write' : 'release', text, keepFor };
    }
    if (result.status === 'answer') return { action: 'drop', text: ANSWERED };
    // The origin has not failed, so the others have nothing to learn.
    if (this.wasAborted) return { action: 'release' };
    return { action: isBackground ? 'pause' : 'release', text: FAILED };
  }

  private keepInMemory({ result, built, confirmed, isFenced }: Ended): void {
    const { local, store, telemetry } = this.parts;
    const { call } = this;
    if (!built?.isStored) {
      if (result.status !== 'failure') local.drop(call.id);
    } else if (confirmed) {
      local.keep(call, built.entry!, confirmed);
    } else if (isFenced) {
      telemetry.notStored(call.meter, OVERTAKEN);
      telemetry.record('fenced', call);
    } else if (call.policy.outageTtl > 0 && store.isDegraded) {
      local.keep(call, built.entry!, this.began, false);
    }
  }

  /** Answers the calls that may have the result. The others stay in the flight, for another load. */
  private answer(ended: Ended): void {
    const { early, late } = this;
    const { result, confirmed, isFenced } = ended;
    if (result.status === 'failure') this.logIfUnheard(result.error);
    for (const waiter of early.all) {
      waiter.call.isConfirmed = confirmed !== undefined;
      const outcome = this.outcomeOf(waiter, ended);
      if (outcome) waiter.settle(outcome);
    }
    if (late.all.size > 0) {
      late.settle((waiter) => this.mayTakeLate(waiter, ended) && this.outcomeOf(waiter, ended));
      // Without Redis nothing can confirm the result, and that must not use up a call's time.
      if (result.status !== 'failure' && !confirmed && !isFenced) late.resetClocks();
    }
    // Those that were answered have left. The rest return to the flight, for another load.
    for (const waiter of early.all) late.takeOver(waiter);
  }

  /**
   * A call that began after the load may have begun after an eviction too. It takes a value only
   * if the store confirmed the fence, for all of that call's names, after it began:
   *
   *     this process: load reads the old row ............ call begins ... load ends
   *     another:                  update, evict resolves
   */
  private mayTakeLate({ call, purpose, isInOutage }: Waiter, ended: Ended): boolean {
    const { local, store } = this.parts;
    const { result, built, confirmed, isFenced } = ended;
    // A failure holds no data, and another load would hit a failing database again.
    if (result.status === 'failure') return this.isCurrent;
    if (purpose === 'reload' || isFenced) return false;
    if (confirmed) {
      const isChecked = (name: string): boolean =>
        this.permit.fence!.names.some(([n]) => n === name);
      return call.began < confirmed.moment && call.required.every(isChecked);
    }
    // In an outage, `outageTtl` would have given it the result, had that been there sooner.
    const kept = isInOutage ? local.inOutage(call) : undefined;
    if (!kept || kept !== built?.entry || !kept.has(call.required)) return false;
    if (!isFresh(kept.envelope, store.now(), call.policy)) return false;
    call.outer?.degrade();
    return true;
  }

  /** What a waiter gets of the result. One that gets nothing needs another load. */
  private outcomeOf(waiter: Waiter, { result, built }: Ended): Outcome | undefined {
    const { call } = waiter;
    const { target, policy } = this.call;
    const ofEntry = built?.entry && new Loaded(built.entry, result.sources);
    // A 404 has an entry too, but the leader gets the exception that was thrown.
    const own = ofEntry && result.status === 'value' ? ofEntry : result;
    call.source = waiter === this.leader ? 'own-load' : 'shared-load';
    if (waiter === this.leader) return own;

    // An error may be the leader's alone: its abort, or one of its other ids.
    if (this.wasAborted) {
      const signal = call.abortedSignal;
      return signal && { status: 'answer', error: signal.reason as unknown };
    }
    if (!waiter.isBackground && result.concerns?.(call) === false) return undefined;
    if (result.status === 'failure') return result;

    // So may a result: it is of other arguments, of one session, or of another method's shape.
    if (result.hasChangedKey || result.sources.isPrivate) return { status: 'alone' };
    const isErrorOfOtherBatch =
      result.status === 'answer' && target.batch && call.target !== target;
    if (isErrorOfOtherBatch || call.policy.version !== policy.version) return undefined;

    // Each caller gets a copy of its own, from the entry if the value could be encoded.
    if (ofEntry) return call.target.batch ? ofEntry : own;
    if (result.status !== 'value' || waiter.isBackground) return result;
    const copy = !isReadOnce(result.value) && copyUnstored(result.value, policy.types);
    return copy ? { ...result, ...copy } : { status: 'alone' };
  }

  /** A failed load is not logged, as its callers get the error. But they may all have left. */
  private logIfUnheard(error: unknown): void {
    if (this.wasAborted || this.leader.isBackground || !this.leader.isSettled) return;
    const isHeard = [...this.early.all, ...this.late.all].some(({ isBackground }) => !isBackground);
    if (isHeard) return;
    this.parts.telemetry.warnOf(this.call, 'failed after its callers had stopped waiting', error);
  }

  /** An eviction came after it began. It runs on for its early calls, and frees the lock for a new load. */
  private overtake(): void {
    if (!this.isCurrent) return;
    this.isCurrent = false;
    void this.permit.fence?.commit({ action: 'unlock' });
    this.onOvertaken();
  }
}
