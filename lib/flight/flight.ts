import type { Place } from '../origin/origin.js';
import type { Call } from '../read/call.js';
import type { Reading } from '../read/reader.js';
import { Condition, type Moment } from '../runtime/runtime.js';
import { idInName } from '../runtime/store-name.js';
import { PAUSE } from '../store/load-store.interface.js';
import { type Notice, WAITER_KEPT_FOR } from '../store/store.interface.js';
import { Claimant } from './claimant.js';
import { type FlightParts, Load, Permit } from './load.js';
import { type Purpose, Waiter, Waiters } from './waiters.js';

type State = 'queued' | 'claiming' | 'waiting' | 'looking' | 'loading';

/** How soon the store is asked again when a call joins, so that it can take the next load. */
const ASK_AGAIN_AFTER = 50;
/** The longest that the store remembers that this process queues for a key. */
const LONGEST_MARK = 60_000;
const MAX_ABORT_RETRIES = 2;

/** The flights of this process, one for each key, and the notices that concern them. */
export class Flights {
  private readonly byId = new Map<string, Flight>();

  constructor(private readonly parts: FlightParts) {
    parts.store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** Puts a call on its key's flight, and starts one if there is none. */
  join(call: Call, purpose: Purpose, reading: Reading, id = call.id): Waiter {
    const waiter = new Waiter(call, purpose, reading, this.parts.origin.enclosing());
    const current = this.byId.get(id);
    const flight = current ?? new Flight(this.parts, reading, id === call.id);
    flight.join(waiter, reading);
    if (!current) void flight.run(this.byId, id);
    return waiter;
  }

  /** Loads with no lock, and stores nothing. Calls from inside one run may share that load. */
  joinUnguarded(call: Call, purpose: Purpose, reading: Reading, isShared = false): Waiter {
    const { origin, runtime } = this.parts;
    const owner = (isShared && origin.enclosing()?.began.moment) || runtime.moment();
    // No entry's id begins with `~` and a number.
    return this.join(call, purpose, reading, `~${owner} ${call.id}`);
  }

  dropQueuedRefreshes(): void {
    for (const flight of this.byId.values()) flight.dropQueuedRefreshes();
  }

  hear({ type, name }: Notice): void {
    if (type === 'released') this.byId.get(name)?.hear();
    if (type === 'evicted') this.byId.get(idInName(name) ?? '')?.hear();
    if (type === 'cleared' || type === 'gap')
      for (const flight of this.byId.values()) flight.hear();
  }
}

/**
 * This process's work on one key, from its first miss until its last waiter is answered. Each
 * state is a method that returns the next. These are the usual steps:
 *
 *     queued ─▶ claiming ─▶ loading ─▶ done
 *       ▲          ▼           │
 *       │       waiting        │ calls are left
 *       │          ▼           │
 *       └────── looking ◀──────┘
 */
class Flight {
  private state: State = 'queued';
  /** The calls that none of this flight's running loads is sure to answer. */
  private readonly waiters: Waiters;
  private readonly claimant: Claimant;
  private readonly change: Condition;
  /** The latest load. Earlier ones that were overtaken may still run. */
  private load: Load | undefined;
  private running = 0;
  private place: Place | undefined;
  private newest: Moment = 0;
  private aborts = 0;

  /** One that is not guarded takes no lock and stores nothing. */
  constructor(
    private readonly parts: FlightParts,
    reading: Reading,
    private readonly isGuarded: boolean,
  ) {
    this.change = new Condition(parts.runtime);
    this.waiters = new Waiters(parts, this.change.check);
    this.claimant = new Claimant(parts, this.waiters, reading);
  }

  /** It leaves `flights` in the same step as its last waiter leaves, so no one joins too late. */
  async run(flights: Map<string, Flight>, id: string): Promise<void> {
    flights.set(id, this);
    try {
      while (this.waiters.all.size + this.running > 0) {
        const next = this[this.state]();
        this.state = (typeof next === 'string' ? next : await next) ?? this.state;
      }
    } catch (error) {
      this.waiters.settle(() => ({ status: 'failure', error }));
    } finally {
      this.place?.leave();
      flights.delete(id);
      // The map keeps a deleted member for a while, and must not keep the result with it.
      this.place = this.waiters.leader = undefined;
    }
  }

  join(waiter: Waiter, reading: Reading): void {
    const { state, waiters, place } = this;
    const canLead = state === 'queued' || (state === 'claiming' && waiters.leader!.mustNotWait);
    if (!canLead && this.isGuarded && waiter.mustNotWait) return waiter.settle({ status: 'busy' });
    this.claimant.adopt(reading);
    this.newest = Math.max(this.newest, waiter.call.began);
    waiters.takeOver(waiter);
    if (state === 'queued' && place) {
      // A caller must not queue behind refreshes, nor a nested load for the slot of its parent.
      if (waiter.rank > waiters.leader!.rank) this.enqueue();
      else if (!waiter.isBackground) place.booking?.renew();
    }
    this.change.check();
  }

  /** The entry may have changed, or a load of it has ended. */
  hear(): void {
    this.claimant.hasNews = true;
    this.change.check();
  }

  dropQueuedRefreshes(): void {
    if (this.state === 'queued') this.claimant.skipRefreshes(PAUSE);
  }

  /** Waits for a load slot. To wait for one while holding the lock would hold up the fleet. */
  private queued(): State | Promise<State> {
    if (!this.place || this.place.state === 'loading' || this.place.state === 'left')
      this.enqueue();
    const { place, waiters } = this;
    if (!place) return 'loading';
    if (place.state === 'refused') {
      const { origin } = this.parts;
      waiters.settle((each) => ({
        status: 'failure',
        error: origin.errorOf(place.refusal!, each),
      }));
    }
    if (this.isPlaceOutdated()) place.leave();
    else if (place.state === 'ready') return 'claiming';
    return place.isQueued ? this.waitInQueue(place, waiters.leader!) : 'queued';
  }

  /** Has a slot, and asks for the right to load. */
  private async claiming(): Promise<State> {
    const { waiters, claimant } = this;
    const leader = waiters.leader!;
    const place = this.place!;
    if (!this.isGuarded) return this.begin(leader, place, new Permit());
    if (waiters.cause !== 'untimed') waiters.waitFor('own-load');
    if (place.wasDelayed && claimant.isBlind) await claimant.read();

    const next = waiters.all.size > 0 ? await claimant.claim(leader) : 'queued';
    if (typeof next !== 'string') return this.begin(leader, place, next);
    place.leave();
    return next;
  }

  /** Waits for news of another process's load, with a poll behind it. */
  private async waiting(): Promise<State> {
    const { waiters, claimant } = this;
    const isOver = (): boolean => claimant.hasNews || waiters.all.size === 0;
    const hasNewcomer = (): boolean => this.newest > claimant.lastAsked;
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
  private loading(): State | Promise<void> {
    const { waiters } = this;
    const isOver = (): boolean =>
      !this.load?.isCurrent && (waiters.all.size > 0 || this.running === 0);
    if (!isOver()) return this.change.until(isOver);
    waiters.elect();
    waiters.waitFor('own-load');
    this.claimant.hasNews = true;
    return 'looking';
  }

  private enqueue(): void {
    const leader = this.waiters.elect();
    this.place?.leave();
    const isReturning = this.place?.wasServed ?? false;
    this.place = leader && this.parts.origin.join(leader, isReturning, this.change.check);
  }

  /**
   * Nobody needs the load, or it would run with a signal that has aborted. In that case it waits for
   * its turn first, so that the other calls do not go to the back of the queue.
   */
  private isPlaceOutdated(): boolean {
    const { all, leader } = this.waiters;
    if (all.size === 0) return true;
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
      if (this.waiters.all.size > 0 && this.isGuarded && !isBackground && !claimant.isBlind) {
        const keepFor = Math.min(Math.max(call.policy.waitTimeout, WAITER_KEPT_FOR), LONGEST_MARK);
        await claimant.watch(call, keepFor, true);
      }
      await this.change.until(() => isOver() || claimant.hasNews);
    }
    return 'queued';
  }

  private begin(leader: Waiter, place: Place, permit: Permit): State {
    // A breaker may have opened while it claimed the key.
    if (!place.booking!.admits(place)) {
      permit.giveUp();
      return 'queued';
    }
    const load = new Load(this.parts, leader, this.waiters, permit, this.change.check);
    this.load = load;
    this.running++;
    this.waiters.waitFor('own-load');
    const end = (wasAborted: boolean): void => {
      this.running--;
      this.aborts = wasAborted ? this.aborts + 1 : 0;
      if (load === this.load) this.load = undefined;
      this.hear();
    };
    place.load((result) => void load.finish(result, this.aborts < MAX_ABORT_RETRIES, end));
    return 'loading';
  }
}
