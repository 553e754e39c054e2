import { CacheConfigError } from '../../errors.js';
import type { Lease } from '../../lock/lease.js';
import { resultTagsOf } from '../../options/policy.js';
import { isObject } from '../../runtime/objects.js';
import { ANSWERED, FAILED } from '../../store/load-store.interface.js';
import type { Ending, HoldStatus } from '../../store/load-store.interface.js';
import type { Call } from '../call.js';
import { type Built, isNotFound, kindOf, type LoadFacts } from '../entry-builder.js';
import type { Asked } from '../local-cache.js';
import type { LoadResult, Place } from '../origin/run.js';
import { isReadOnce, readOnceError } from '../read-once.js';
import { withoutTokens } from '../tags.js';
import type { Fence } from './fence.js';
import type { FlightParts } from './flights.js';
import type { Outcome, Waiter } from './waiter.js';
import { Waiters } from './waiters.js';

const CHANGED_KEY =
  'An argument was changed while its load ran, so the result may not be that of its key. ' +
  'Give each call an object of its own, and do not change it.';

/** Permission to run the method. The result is stored only if there is a fence. */
export interface Permit {
  readonly fence?: Fence;
  /** The load is counted, but another has the lock, so it stores nothing. */
  readonly isUnlocked?: boolean;
  /** The write id of the pass marker that the load runs under. */
  readonly passId?: string;
  /** A quorum lock, held while the entry's own server is unreachable. */
  readonly standIn?: Lease;
}

/** One load in this process, from the start of the method until its waiters have the result. */
export class Load {
  /** `overtaken`: an eviction came after it began, so calls that began since need another. */
  state: 'loading' | 'overtaken' | 'committing' | 'ended' = 'loading';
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
    private readonly permit: Permit,
    private readonly onChange: () => void,
  ) {
    this.call = leader.call;
    this.began = this.ask();
    this.early = new Waiters(parts.telemetry, () => {});
    this.early.leader = leader;
    for (const waiter of late) this.early.add(waiter);
    permit.fence?.keep(() => this.overtake());
  }

  /** `mayRetry`: whether an `AbortError` of unknown cause is taken for the leader's own. */
  async run(place: Place, mayRetry: boolean): Promise<void> {
    const result = await place.load();
    const isCurrent = this.state === 'loading';
    if (isCurrent) this.state = 'committing';
    if (result.status === 'failure') {
      const isAbort = isObject(result.error) && result.error.name === 'AbortError';
      this.wasAborted = this.call.abortedSignal !== undefined || (isAbort && mayRetry);
    }

    const [built, tagStatus] = await this.build(result);
    const mayStore = isCurrent && tagStatus === 'held' && !this.permit.isUnlocked;
    const asked = this.ask();
    const commit = await this.permit.fence?.commit(this.endingOf(result, built, mayStore));
    if (this.permit.standIn) await this.permit.standIn.release();

    const isFenced = !isCurrent || tagStatus === 'fenced' || commit === 'fenced';
    const isConfirmed = mayStore && commit === 'held';
    if (built?.isStored) this.keep(built, isConfirmed ? asked : undefined, isFenced);
    else if (result.status !== 'failure') this.parts.local.drop(this.call.id);

    const deliver = this.deliveryOf(result, built);
    this.early.settle(deliver);
    // A failure holds no data, and to send calls round would hit a failing database again.
    if (result.status === 'failure' && isCurrent) this.late.settle(deliver);
    else if (isConfirmed)
      this.late.settle((waiter) => this.mayJoin(waiter, asked) && deliver(waiter));
    // Without Redis nothing can confirm the result, and that must not use up a call's time.
    else if (!isFenced) for (const waiter of this.late) waiter.resetClock();
    for (const waiter of this.early) this.late.add(waiter);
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

  /** Ends it, whatever went wrong, so that no lock is kept and no call hangs. */
  abandon(error: unknown): void {
    void this.permit.fence?.commit({ action: 'release' });
    void this.permit.standIn?.release();
    this.early.settle(() => ({ status: 'failure', error }));
  }

  private overtake(): void {
    if (this.state !== 'loading') return;
    this.state = 'overtaken';
    this.permit.fence?.unlock();
    this.onChange();
  }

  /** Of errors, only a single load's `NotFoundException` is stored. */
  private async build(result: LoadResult): Promise<[Built | undefined, HoldStatus]> {
    const { call, parts, permit } = this;
    const { fence, passId } = permit;
    if (result.status === 'failure') return [undefined, 'held'];
    const facts: { -readonly [Name in keyof LoadFacts]: LoadFacts[Name] } = {
      writeId: fence?.hold.token ?? parts.runtime.randomId(),
      tags: fence?.tags ?? withoutTokens(call.tags),
      loadDuration: result.duration,
      passId,
    };
    let built: Built | undefined;
    let tagStatus: HoldStatus = 'held';

    if (result.hasChangedKey) {
      built = parts.builder.passMarker({ ...facts, error: new CacheConfigError(CHANGED_KEY) });
    } else if (result.status === 'value') {
      try {
        const names = resultTagsOf(call, result.value, facts.tags);
        const { loadTimeout } = call.policy;
        if (fence && names.length > 0) tagStatus = await fence.addTags(names, loadTimeout);
        facts.tags = fence?.tags ?? [...facts.tags, ...withoutTokens(names)];
      } catch (error) {
        facts.error = error;
      }
      built = parts.builder.build(call, kindOf(result.value), result.value, facts);
      if (!built.entry && isReadOnce(result.value)) built = { ...built, error: readOnceError() };
    } else if (isNotFound(result.error) && !call.target.batch) {
      built = parts.builder.build(call, 'not-found', result.error.getResponse(), facts);
    }
    if (built?.error !== undefined) parts.telemetry.error('encode', built.error, call);
    return [built, tagStatus];
  }

  private endingOf(result: LoadResult, built: Built | undefined, mayStore: boolean): Ending {
    if (built) return { action: mayStore ? 'write' : 'release', ...built.write };
    if (result.status === 'answer') return { action: 'drop', text: ANSWERED };
    if (this.wasAborted) return { action: 'release' };
    return { action: this.leader.isBackground ? 'pause' : 'release', text: FAILED };
  }

  private keep({ entry }: Built, confirmed: Asked | undefined, isFenced: boolean): void {
    const { local, store, telemetry } = this.parts;
    if (confirmed) return local.keep(this.call, entry!, confirmed);
    if (isFenced) return telemetry.record('fenced', this.call);
    if (this.call.policy.outageTtl > 0 && store.isDegraded) {
      local.keep(this.call, entry!, this.began, false);
    }
  }

  /**
   * A call that began after the load may have begun after an eviction too. It takes the result
   * only if the store confirmed the fence, for all of that call's tags, after it began:
   *
   *     this process: load reads the old row ............ call begins ... load ends
   *     another:                  update, evict resolves
   */
  private mayJoin({ call, purpose }: Waiter, confirmed: Asked): boolean {
    const isFenced = (name: string): boolean =>
      this.permit.fence!.tags.some(([tag]) => tag === name);
    return call.began < confirmed.moment && purpose !== 'reload' && call.tags.every(isFenced);
  }

  /** What each waiter gets of the result. One that gets nothing needs another load. */
  private deliveryOf(result: LoadResult, built?: Built): (waiter: Waiter) => Outcome | undefined {
    const { target, policy } = this.call;
    const entry = built?.entry;
    const isUnshareable =
      result.hasChangedKey || (result.status === 'value' && !entry && isReadOnce(result.value));
    const own: Outcome = entry && result.status === 'value' ? { status: 'entry', entry } : result;

    return (waiter) => {
      const { call } = waiter;
      if (waiter === this.leader) return ((call.source = 'own-load'), own);
      if (this.wasAborted) {
        const signal = call.abortedSignal;
        return signal && { status: 'answer', error: signal.reason as unknown };
      }
      if (result.status !== 'failure') {
        if (isUnshareable) return { status: 'alone' };
        // What a run of many ids threw is about that method's ids, and not about this key.
        const isOfBatch = result.status === 'answer' && target.batch && call.target !== target;
        if (isOfBatch || call.policy.version !== policy.version) return undefined;
      }
      call.source = 'shared-load';
      return entry && call.target.batch ? { status: 'entry', entry } : own;
    };
  }

  private ask(): Asked {
    return { moment: this.parts.runtime.moment(), time: this.parts.runtime.now() };
  }
}
