import { QUORUM_POLL } from '../../lock/quorum.js';
import { MAX_TAGS } from '../../options/policy.js';
import { Condition } from '../../runtime/condition.js';
import type { Cancel, Moment } from '../../runtime/runtime.js';
import { ANSWERED, FAILED, PAUSE } from '../../store/load-store.interface.js';
import type { Claim, ClaimMode, Occupancy } from '../../store/load-store.interface.js';
import { WAITER_KEPT_FOR } from '../../store/store.interface.js';
import type { Call } from '../call.js';
import { isServed } from '../freshness.js';
import type { Place } from '../origin/run.js';
import type { Reading } from '../reader.js';
import { Fence } from './fence.js';
import type { FlightParts } from './flights.js';
import { Load, type Permit } from './load.js';
import { OtherLoads } from './other-loads.js';
import type { Outcome, Waiter } from './waiter.js';
import { Waiters } from './waiters.js';

type State = 'queued' | 'claiming' | 'waiting' | 'looking' | 'loading';

/** How soon the store is asked again when a call joins, so that it can take the next load. */
const ASK_AGAIN_AFTER = 50;
/** The longest that the store remembers that this process queues for a key. */
const LONGEST_MARK = 60_000;
const MAX_ABORT_RETRIES = 2;

/**
 * This process's work on one key, from its first miss until its last waiter is answered. Each
 * state is a method that returns the next:
 *
 *     queued ─▶ claiming ─▶ loading ─▶ done
 *       ▲          │           │ calls are left
 *       │       waiting        │
 *       │          ▼           │
 *       └────── looking ◀──────┘
 */
export class Flight {
  private state: State = 'queued';
  /** The calls that none of this flight's running loads is sure to answer. */
  private readonly waiters: Waiters;
  private readonly others = new OtherLoads();
  private readonly change: Condition;
  /** The latest load. Earlier ones that were overtaken may still run. */
  private load: Load | undefined;
  private running = 0;
  private place: Place | undefined;
  private stopHearingTags: Cancel | undefined;
  /** Whether the entry may have changed since it was read. */
  private hasNews = false;
  private newest: Moment = 0;
  private retryIn = 0;
  private aborts = 0;

  /** A flight that `isUnguarded` takes no lock and stores nothing. */
  constructor(
    private readonly parts: FlightParts,
    private reading: Reading,
    private readonly isUnguarded = false,
  ) {
    this.change = new Condition(parts.runtime);
    this.waiters = new Waiters(parts.telemetry, this.wake);
  }

  /** Calls `onDone` in the same step as its last waiter leaves, so that no one joins too late. */
  async run(onDone: () => void): Promise<void> {
    try {
      while (this.waiters.size + this.running > 0) this.state = await this[this.state]();
    } catch (error) {
      this.waiters.settle(() => ({ status: 'failure', error }));
    } finally {
      this.place?.leave();
      this.stopHearingTags?.();
      onDone();
    }
  }

  join(waiter: Waiter, reading: Reading): void {
    const isBusy = this.state !== 'queued' && !this.isUnguarded;
    if (isBusy && waiter.mustNotWait) return waiter.settle({ status: 'busy' });
    if (reading.asked.moment > this.reading.asked.moment) this.reading = reading;
    this.newest = Math.max(this.newest, waiter.call.began);
    this.waiters.add(waiter);
    if (this.state === 'queued' && this.place) {
      // A caller must not queue behind refreshes, nor a nested load for the slot of its parent.
      if (waiter.rank > this.waiters.leader!.rank) this.enqueue();
      else if (!waiter.isBackground) this.place.renew();
    }
    this.wake();
  }

  /** `isEviction`: the news may have broken a fence. Otherwise a load has ended. */
  hear(isEviction: boolean): void {
    this.hasNews = true;
    if (isEviction) void this.load?.checkFence();
    this.wake();
  }

  dropQueuedRefreshes(): void {
    if (this.state === 'queued') this.skipRefreshes(PAUSE);
  }

  /** Waits for a load slot. To wait for one while holding the lock would hold up the fleet. */
  private async queued(): Promise<State> {
    if (!this.place?.isPending) this.enqueue();
    const [leader, place] = [this.waiters.leader, this.place];
    if (!leader || !place) return 'loading';
    const isOutdated = (): boolean =>
      this.waiters.size === 0 || (leader.isSettled && leader.call.abortedSignal !== undefined);

    for (let isMarked = false; place.isQueued && !isOutdated();) {
      if (place.state === 'delayed' && (!isMarked || this.hasNews)) {
        if (!isMarked) this.waiters.waitFor('slot');
        isMarked = true;
        await this.lookWhileQueued(leader);
      } else {
        const { state } = place;
        const hasNews = (): boolean => state === 'delayed' && this.hasNews;
        await this.change.until(() => place.state !== state || hasNews() || isOutdated());
      }
    }
    if (place.state === 'ready' && !isOutdated()) return 'claiming';
    if (place.state === 'refused')
      this.waiters.settle((waiter) => ({ status: 'failure', error: place.refusal!(waiter) }));
    place.leave();
    return 'queued';
  }

  /** Has a slot, and asks for the right to load. */
  private async claiming(): Promise<State> {
    const [leader, place] = [this.waiters.leader!, this.place!];
    if (place.state !== 'ready') return 'queued';
    if (place.wasDelayed || this.others.lastAsked > 0) this.waiters.waitFor('own-load');
    if (this.isUnguarded) return this.begin(leader, place, {});
    if (this.reading.found === 'unknown' && place.wasDelayed) await this.read();

    const next = this.waiters.size > 0 ? await this.claim(leader) : 'queued';
    if (typeof next !== 'string') return this.begin(leader, place, next);
    place.leave();
    this.stopHearingTags?.();
    return next;
  }

  /** Waits for news of another process's load, with a poll behind it. */
  private async waiting(): Promise<State> {
    const { waiters } = this;
    const isOver = (): boolean => this.hasNews || waiters.size === 0 || waiters.hasWaitedOutStandIn;
    const hasNewcomer = (): boolean => this.newest > this.others.lastAsked;
    const pollAt = this.parts.runtime.now() + this.retryIn;
    await this.change.until(() => isOver() || hasNewcomer(), this.retryIn);
    const timeLeft = pollAt - this.parts.runtime.now();
    if (timeLeft > 0) await this.change.until(isOver, Math.min(timeLeft, ASK_AGAIN_AFTER));
    return 'looking';
  }

  /** Asks the store what has become of the entry, and of the loads that were running. */
  private async looking(): Promise<State> {
    if (this.hasNews || this.reading.found === 'unknown') await this.read();
    const leader = this.waiters.elect();
    if (!leader || this.others.isEmpty || this.mode(leader) === 'uncounted') return 'queued';
    const { claim, asked } = await this.ask(leader.call, 'watch', WAITER_KEPT_FOR);
    return this.learn(claim, asked);
  }

  /** Waits until the latest load has ended or was overtaken, and some call needs another. */
  private async loading(): Promise<State> {
    const isCurrent = (): boolean =>
      this.load?.state === 'loading' || this.load?.state === 'committing';
    await this.change.until(() => !isCurrent() && (this.waiters.size > 0 || this.running === 0));
    this.stopHearingTags?.();
    if (this.waiters.size === 0) return 'loading';
    this.waiters.elect();
    this.waiters.waitFor('own-load');
    this.hasNews = this.retryIn === 0;
    return this.hasNews ? 'looking' : 'waiting';
  }

  private enqueue(): void {
    const [leader, last] = [this.waiters.elect(), this.place];
    last?.leave();
    this.place = leader && this.parts.origin.join(leader, last?.wasServed ?? false, this.wake);
  }

  /** Another process may load the key first. The mark makes it say so. */
  private async lookWhileQueued({ call, isBackground }: Waiter): Promise<void> {
    if (this.hasNews) await this.read();
    if (this.waiters.size === 0 || isBackground || this.isUnguarded) return;
    if (this.reading.found === 'unknown') return;
    const keepFor = Math.min(Math.max(call.policy.waitTimeout, WAITER_KEPT_FOR), LONGEST_MARK);
    const { claim, asked } = await this.ask(call, 'watch', keepFor);
    if (claim.status === 'changed' || claim.status === 'result') this.learn(claim, asked);
  }

  private mode({ isBackground }: Waiter): ClaimMode {
    if (isBackground) return 'refresh';
    // To wait for a result that will not be stored, or for one more failure, gains nothing.
    if (this.reading.found === 'pass' || this.others.keepFailing) return 'uncounted';
    return this.others.leaveNothing && !this.others.isEmpty ? 'unlocked' : 'lock';
  }

  private async claim(leader: Waiter): Promise<Permit | State> {
    const { call } = leader;
    const { found, writeId } = this.reading;
    if (found === 'unknown') return this.claimWithoutStore(leader);
    const mode = this.mode(leader);
    const keepFor = call.policy.loadTimeout + this.parts.lease;
    const { claim, asked, fence } = await this.ask(call, mode, keepFor);
    if (claim.status === 'unreachable') return this.claimWithoutStore(leader);
    if (claim.status !== 'won') return this.learn(claim, asked);

    if (claim.healed) this.parts.telemetry.error('decode', new Error(FOREIGN), call);
    if (mode === 'unlocked') this.parts.telemetry.bypassed(call.meter, 'starving');
    const passId = found === 'pass' && claim.hold.base === writeId ? writeId : undefined;
    return { fence, passId, isUnlocked: mode === 'unlocked' };
  }

  private async claimWithoutStore({ call, isBackground }: Waiter): Promise<Permit | State> {
    // A refresh is no use unless its result can be kept.
    if (isBackground && call.policy.outageTtl === 0) return (this.skipRefreshes(PAUSE), 'queued');
    if (this.waiters.hasWaitedOutStandIn) {
      this.parts.telemetry.bypassed(call.meter, 'starving');
      return {};
    }
    const standIn = await this.parts.standIn(call.id);
    if (!standIn || !('retryIn' in standIn)) return { standIn };
    this.skipRefreshes(PAUSE);
    this.retryIn = standIn.retryIn;
    this.waiters.waitFor('stand-in');
    return 'waiting';
  }

  private async ask(
    call: Call,
    mode: ClaimMode,
    keepFor: number,
  ): Promise<{ claim: Claim; asked: Moment; fence?: Fence }> {
    const awaited = this.others.isEmpty ? [] : this.others.awaited(this.waiters.since);
    const request = { id: call.id, mode, seen: this.reading.writeId, keepFor, awaited };
    const asked = this.parts.runtime.moment();
    if (mode === 'watch') return { claim: await this.parts.locks.claim(request), asked };

    const tags = tagsToStore(call, this.reading);
    if (tags.length > 0) this.stopHearingTags = this.parts.hearTags(this, tags);
    const needsLog = call.policy.resultTags !== undefined;
    const [claim, fence] = await Fence.claim(this.parts, request, tags, needsLog);
    return { claim, asked, fence };
  }

  /** Acts on a claim that was not won. */
  private learn(claim: Claim, asked: Moment): State {
    if (claim.status === 'won' || claim.status === 'unreachable') return 'queued';
    if (claim.status === 'changed') this.hasNews = true;
    else if (claim.status === 'result') this.takeResult(claim.token, claim.text);
    else return this.waitForOthers(claim, asked);
    return 'looking';
  }

  private waitForOthers({ status, running, retryIn }: Occupancy, asked: Moment): State {
    this.others.update(running, asked, this.waiters.since);
    if (status === 'free') return 'queued';
    this.skipRefreshes(retryIn);
    this.waiters.settle(({ mustNotWait }) => mustNotWait && { status: 'busy' });
    if (status === 'busy' && this.others.leaveNothing) return 'queued';
    this.retryIn = retryIn;
    this.waiters.waitFor(status === 'busy' ? 'other-load' : 'evicted-loads');
    return 'waiting';
  }

  /** Gives out what another process's load has left. It fills no local cache: it may be fenced. */
  private takeResult(token: string, text: string): void {
    const { reader } = this.parts;
    if (text === FAILED || text === ANSWERED) {
      const error = new Error('The load failed in another process.');
      if (text === FAILED) for (const waiter of this.waiters) waiter.onFailureElsewhere?.(error);
      return this.others.ended(token, 'failed');
    }
    const [cutoff, before] = [this.others.cutoffOf(token), this.waiters.size];
    const entry = reader.unpack(this.waiters.leader!.call, text);
    this.waiters.settle(({ call }) => {
      if (!entry || entry.envelope.kind === 'pass' || call.began >= cutoff) return undefined;
      if (!reader.opens(call, entry)) return undefined;
      call.source = 'shared-load';
      return { status: 'entry', entry };
    });
    this.others.ended(token, this.waiters.size < before ? 'taken' : 'useless');
  }

  /** Reads the entry, and answers those that it serves. One that began after the read reads again. */
  private async read(): Promise<void> {
    for (let again = true; again && this.waiters.size > 0;) {
      again = this.hasNews = false;
      const reading = await this.parts.reader.read(this.waiters.leader!.call);
      if (reading.asked.moment > this.reading.asked.moment) this.reading = reading;
      this.waiters.settle((waiter) => {
        const outcome = this.outcomeOf(waiter, reading);
        if (!outcome || waiter.call.began < reading.asked.moment) return outcome;
        again = true;
        return undefined;
      });
    }
  }

  private outcomeOf({ call, purpose, seen }: Waiter, reading: Reading): Outcome | undefined {
    if (purpose === 'reload' || reading.found === 'unknown') return undefined;
    if (purpose === 'refresh') {
      return reading.writeId === seen ? undefined : { status: 'skipped', retryIn: 0 };
    }
    const freshness = this.parts.reader.judge(call, reading);
    return isServed(freshness) ? { status: 'entry', entry: reading.entry!, freshness } : undefined;
  }

  private begin(leader: Waiter, place: Place, permit: Permit): State {
    const load = (this.load = new Load(this.parts, leader, this.waiters, permit, this.wake));
    this.running++;
    this.others.forget();
    this.waiters.hasWaitedOutStandIn = false;
    this.waiters.waitFor('own-load');
    // Those who poll for a quorum lock would never get it from a process that takes it again at once.
    this.retryIn = permit.standIn ? QUORUM_POLL : 0;
    if (this.hasNews) void load.checkFence();

    const run = (): Promise<void> => load.run(place, this.aborts < MAX_ABORT_RETRIES);
    const end = (): void => {
      load.state = 'ended';
      this.running--;
      this.aborts = load.wasAborted ? this.aborts + 1 : 0;
      this.hear(false);
    };
    leader.context.runInAsyncScope(run).then(end, (error) => (load.abandon(error), end()));
    return 'loading';
  }

  private skipRefreshes(retryIn: number): void {
    this.waiters.settle(({ isBackground }) => isBackground && { status: 'skipped', retryIn });
  }

  private readonly wake = (): void => this.change.check();
}

const FOREIGN = 'The key held another type of Redis value, which was replaced.';

/**
 * The call's tags, and those of the entry that it replaces. Two policies that share a key with
 * different tags would otherwise take each other's entries for misses for ever.
 */
function tagsToStore({ tags, policy }: Call, { entry, found }: Reading): readonly string[] {
  // The tags of an earlier result say nothing about the next.
  if (!entry || found !== 'entry' || (policy.resultTags && entry.hasTags(tags))) return tags;
  const all = new Set([...tags, ...entry.tags.map(([tag]) => tag)]);
  return all.size <= MAX_TAGS ? [...all] : tags;
}
