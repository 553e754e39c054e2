import { QUORUM_POLL } from '../lock/quorum.js';
import { Condition } from '../runtime/condition.js';
import type { Cancel, Moment } from '../runtime/runtime.js';
import { PAUSE } from '../store/load-store.interface.js';
import { WAITER_KEPT_FOR } from '../store/store.interface.js';
import type { Place } from '../origin/run.js';
import type { Reading } from '../read/reader.js';
import { Claimant } from './claimant.js';
import { Load, type Permit } from './load.js';
import type { FlightParts } from './parts.js';
import type { Waiter } from './waiter.js';
import { Waiters } from './waiters.js';

type State = 'queued' | 'claiming' | 'waiting' | 'looking' | 'loading';

/** Has a flight told of these names' evictions, until the result is called. */
export type HearNames = (flight: Flight, names: readonly string[]) => Cancel;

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
 *       ▲          ▼           │
 *       │       waiting        │ calls are left
 *       │          ▼           │
 *       └────── looking ◀──────┘
 */
export class Flight {
  private state: State = 'queued';
  /** The calls that none of this flight's running loads is sure to answer. */
  private readonly waiters: Waiters;
  private readonly claimant: Claimant;
  private readonly change: Condition;
  /** The latest load. Earlier ones that were overtaken may still run. */
  private load: Load | undefined;
  private running = 0;
  private place: Place | undefined;
  private stopHearing: Cancel | undefined;
  private newest: Moment = 0;
  private aborts = 0;

  /** Without `hearNames` the flight is unguarded: it takes no lock and stores nothing. */
  constructor(
    private readonly parts: FlightParts,
    reading: Reading,
    private readonly hearNames: HearNames | undefined,
  ) {
    this.change = new Condition(parts.runtime);
    this.waiters = new Waiters(parts.telemetry, this.wake);
    this.claimant = new Claimant(parts, this.waiters, reading);
  }

  /** Calls `onDone` in the same step as its last waiter leaves, so that no one joins too late. */
  async run(onDone: () => void): Promise<void> {
    try {
      while (this.waiters.size + this.running > 0) {
        const next = this[this.state]();
        this.state = typeof next === 'string' ? next : await next;
      }
    } catch (error) {
      this.waiters.settle(() => ({ status: 'failure', error }));
    } finally {
      this.place?.leave();
      this.stopHearing?.();
      onDone();
    }
  }

  join(waiter: Waiter, reading: Reading): void {
    const { state, waiters, place } = this;
    const canLead = state === 'queued' || (state === 'claiming' && waiters.leader!.mustNotWait);
    if (!canLead && this.hearNames && waiter.mustNotWait) return waiter.settle({ status: 'busy' });
    this.claimant.adopt(reading);
    this.newest = Math.max(this.newest, waiter.call.began);
    waiter.isInOutage = reading.found === 'unknown';
    waiters.add(waiter);
    if (state === 'queued' && place) {
      // A caller must not queue behind refreshes, nor a nested load for the slot of its parent.
      if (waiter.rank > waiters.leader!.rank) this.enqueue();
      else if (!waiter.isBackground) place.renew();
    }
    this.wake();
  }

  /** `isEviction`: the news may have broken a fence. Otherwise a load has ended. */
  hear(isEviction: boolean): void {
    this.claimant.hasNews = true;
    if (isEviction) void this.load?.checkFence();
    this.wake();
  }

  dropQueuedRefreshes(): void {
    if (this.state === 'queued') this.claimant.skipRefreshes(PAUSE);
  }

  /** Waits for a load slot. To wait for one while holding the lock would hold up the fleet. */
  private queued(): State | Promise<State> {
    if (!this.place?.isPending) this.enqueue();
    const { place, waiters } = this;
    if (!place) return 'loading';
    if (place.state === 'refused') {
      waiters.settle((waiter) => ({ status: 'failure', error: place.refusal!(waiter) }));
    }
    if (this.isPlaceOutdated()) place.leave();
    else if (place.state === 'ready') return 'claiming';
    return place.isQueued ? this.waitInQueue(place, waiters.leader!) : 'queued';
  }

  /** Has a slot, and asks for the right to load. */
  private async claiming(): Promise<State> {
    const { waiters, claimant, hearNames } = this;
    const [leader, place] = [waiters.leader!, this.place!];
    if (!hearNames) return this.begin(leader, place, {});
    if (waiters.cause !== 'stand-in') waiters.waitFor('own-load');
    if (claimant.isBlind && place.wasDelayed) await claimant.read();

    const names = claimant.namesFor(leader.call);
    if (names.length > 0) this.stopHearing = hearNames(this, names);
    const next = waiters.size > 0 ? await claimant.claim(leader, names) : 'queued';
    if (typeof next !== 'string') return this.begin(leader, place, next);
    place.leave();
    this.stopHearing?.();
    return next;
  }

  /** Waits for news of another process's load, with a poll behind it. */
  private async waiting(): Promise<State> {
    const { waiters, claimant } = this;
    const isOver = (): boolean =>
      claimant.hasNews || waiters.size === 0 || waiters.hasWaitedOutStandIn;
    const hasNewcomer = (): boolean => this.newest > claimant.others.lastAsked;
    const pollAt = this.parts.runtime.now() + claimant.retryIn;
    await this.change.until(() => isOver() || hasNewcomer(), claimant.retryIn);
    const timeLeft = pollAt - this.parts.runtime.now();
    if (timeLeft > 0) await this.change.until(isOver, Math.min(timeLeft, ASK_AGAIN_AFTER));
    return 'looking';
  }

  /** Asks the store what has become of the entry, and of the loads that were running. */
  private async looking(): Promise<State> {
    const { claimant } = this;
    if (claimant.hasNews || claimant.isBlind) await claimant.read();
    const leader = this.waiters.elect();
    return leader && claimant.isWatching ? claimant.watch(leader.call, WAITER_KEPT_FOR) : 'queued';
  }

  /** Waits until the latest load has ended or was overtaken, and some call needs another. */
  private async loading(): Promise<State> {
    const { waiters, claimant, load } = this;
    await this.change.until(() => !load?.isCurrent && (waiters.size > 0 || this.running === 0));
    this.stopHearing?.();
    if (!waiters.elect()) return 'loading';
    waiters.waitFor('own-load');
    // Those who poll for a quorum lock would never get it from a process that takes it again at once.
    const rests = load?.permit.standIn !== undefined;
    [claimant.hasNews, claimant.retryIn] = [!rests, QUORUM_POLL];
    return rests ? 'waiting' : 'looking';
  }

  private enqueue(): void {
    const [leader, last] = [this.waiters.elect(), this.place];
    last?.leave();
    this.place = leader && this.parts.origin.join(leader, last?.wasServed ?? false, this.wake);
  }

  /**
   * Nobody needs the load, or it would run with a signal that has aborted. In that case it waits for
   * its turn first, so that the other calls do not go to the back of the queue.
   */
  private isPlaceOutdated(): boolean {
    const { size, leader } = this.waiters;
    if (size === 0) return true;
    return this.place!.wasServed && leader!.isSettled && leader!.call.abortedSignal !== undefined;
  }

  private async waitInQueue(place: Place, { call, isBackground }: Waiter): Promise<State> {
    const { claimant } = this;
    const isOver = (): boolean => !place.isQueued || this.isPlaceOutdated();
    await this.change.until(() => isOver() || place.state === 'delayed');
    if (!isOver()) this.waiters.waitFor('slot');
    while (!isOver()) {
      if (claimant.hasNews) await claimant.read();
      // Another process may load the key first. The mark makes it say so.
      if (this.waiters.size > 0 && this.hearNames && !isBackground && !claimant.isBlind) {
        const keepFor = Math.min(Math.max(call.policy.waitTimeout, WAITER_KEPT_FOR), LONGEST_MARK);
        await claimant.watch(call, keepFor, true);
      }
      await this.change.until(() => isOver() || claimant.hasNews);
    }
    return 'queued';
  }

  private begin(leader: Waiter, place: Place, permit: Permit): State {
    const load = (this.load = new Load(this.parts, leader, this.waiters, permit, this.wake));
    this.running++;
    this.claimant.others.forget();
    this.waiters.waitFor('own-load');
    if (this.claimant.hasNews) void load.checkFence();

    const end = (): void => {
      this.running--;
      this.aborts = load.wasAborted ? this.aborts + 1 : 0;
      this.hear(false);
    };
    leader.context.runInAsyncScope(
      () => void load.run(place, this.aborts < MAX_ABORT_RETRIES, end),
    );
    return 'loading';
  }

  private readonly wake = (): void => this.change.check();
}
