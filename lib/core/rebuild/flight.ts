import { performance } from 'node:perf_hooks';
import { CacheWaitTimeoutError } from '../../errors.js';
import { Condition } from '../../runtime/condition.js';
import type { Moment } from '../../runtime/sequence.js';
import type { Cancel, Timers } from '../../runtime/timers.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { Fence } from './fence.js';
import { AGAIN, type Outcome } from './outcome.js';

interface Seat {
  readonly resolve: (outcome: Outcome) => void;
  stopClock?: Cancel;
}

/** `queued` for a load slot, `claiming` the lock, `waiting` for its holder, or `loading`. */
type Phase = 'queued' | 'claiming' | 'waiting' | 'loading' | 'over';

/** The entry's load has ended; it was evicted or set; a tag or a clear took it; anything may have. */
export type News = 'released' | 'evicted' | 'swept' | 'gap';

/**
 * This process's one attempt to rebuild an entry, and the calls that wait for it. It decides who
 * may take the result, and when each has waited long enough.
 */
export class Flight {
  /** Whether it has had to wait for a slot, or for another process. */
  wasHeldUp = false;
  private phase: Phase = 'queued';
  private readonly seats = new Map<Call, Seat>();
  private readonly change: Condition;
  private readonly onClose: (() => void)[] = [];
  private holder: string | undefined;
  private loadBegan: Moment = Infinity;
  /** Set while the load runs. */
  private fence: Fence | undefined;
  private hasNews = false;
  private heardEviction = false;

  /** The load runs with the arguments, the policy and the async context of the `leader`. */
  constructor(
    readonly leader: Call,
    readonly background: boolean,
    private readonly timers: Timers,
    private readonly telemetry: Telemetry,
  ) {
    this.change = new Condition(timers);
  }

  get isQueued(): boolean {
    return this.phase === 'queued';
  }

  get isOver(): boolean {
    return this.phase === 'over';
  }

  /** Runs `action` when no more calls may join. */
  onceClosed(action: () => void): void {
    this.onClose.push(action);
  }

  join(call: Call): Promise<Outcome> {
    return new Promise((resolve) => {
      const seat: Seat = { resolve };
      this.seats.set(call, seat);
      if (this.holder !== undefined) this.introduce(call, this.holder);
      if (call !== this.leader && this.seats.has(call)) this.setClock(call, seat);
    });
  }

  hear(news: News): void {
    if (this.isQueued && news === 'swept') return;
    this.hasNews = true;
    this.heardEviction ||= news === 'evicted' || news === 'swept';
    this.change.check();
    if (news !== 'released') void this.checkFence();
  }

  /** Resolves to true on news of the entry, and to false once it has a slot or is over. */
  async newsInQueue(): Promise<boolean> {
    await this.change.until(() => this.hasNews || !this.isQueued);
    this.hasNews = this.heardEviction = false;
    return this.isQueued;
  }

  holdUp(): void {
    this.wasHeldUp = true;
    this.setClocks();
  }

  claim(): void {
    if (!this.isQueued) return;
    this.phase = 'claiming';
    this.setClocks();
    this.change.check();
  }

  /** Waits for news of another process's load, or for `retryIn`. */
  async waitFor(holder: string, retryIn: number): Promise<void> {
    if (this.background || this.seats.size === 0) return;
    this.phase = 'waiting';
    this.holder = holder;
    for (const call of this.seats.keys()) this.introduce(call, holder);
    this.holdUp();
    await this.change.until(() => this.hasNews || this.isOver, retryIn);
    if (this.heardEviction) for (const call of this.seats.keys()) call.doubt(holder);
  }

  load(began: Moment, fence: Fence | undefined): void {
    this.phase = 'loading';
    this.loadBegan = began;
    this.fence = fence;
    if (fence?.lease) fence.lease.onLost = () => this.overtake(fence);
    if (this.heardEviction) void this.checkFence();
  }

  /** The load has ended, and its commit will tell whether it was overtaken. */
  stopWatching(): void {
    this.fence = undefined;
  }

  /**
   * The join rule. The result goes to calls that began before the load did, or before the store
   * was asked to confirm it. A later call may have begun after an eviction, so it goes round:
   *
   *     this process: load reads the old row ............ call begins ... load ends
   *     another:                  update, evict resolves
   */
  land(outcome: Outcome, confirmed: Moment = this.loadBegan): void {
    // A failure holds no data, and to send calls round would hit a failing database again.
    const cutoff = outcome.status === 'failure' ? Infinity : confirmed;
    for (const call of this.seats.keys()) {
      if (call.began >= cutoff) continue;
      call.source = call === this.leader ? 'own-load' : 'shared-load';
      this.leave(call, outcome);
    }
    this.end(AGAIN);
  }

  end(outcome: Outcome): void {
    if (this.isOver) return;
    this.phase = 'over';
    this.close();
    for (const call of this.seats.keys()) this.leave(call, outcome);
    this.change.check();
  }

  private close(): void {
    for (const action of this.onClose.splice(0)) action();
  }

  /** A notice is only a hint: its eviction may have come before the claim. */
  private async checkFence(): Promise<void> {
    const { fence } = this;
    if (!fence || !(await fence.isBroken()) || fence !== this.fence) return;
    this.overtake(fence);
    await fence.lease?.release();
  }

  /** The load can no longer be stored, so calls that began after it need not wait for its end. */
  private overtake({ token }: Fence): void {
    this.close();
    for (const call of this.seats.keys()) {
      if (call.began < this.loadBegan) continue;
      call.doubt(token);
      this.leave(call, AGAIN);
    }
  }

  private introduce(call: Call, holder: string): void {
    call.meet(holder);
    if (call.isStarving) this.leave(call, AGAIN);
  }

  private setClocks(): void {
    for (const [call, seat] of this.seats) this.setClock(call, seat);
  }

  /**
   * `waitTimeout` runs while the flight is held up. It never runs against a call's own load, nor
   * against another's here if the call would sit out a whole load: `loadTimeout` bounds those.
   */
  private setClock(call: Call, seat: Seat): void {
    const { waitTimeout } = call.policy;
    const isHeldUp = this.phase === 'waiting' || (this.isQueued && this.wasHeldUp);
    seat.stopClock?.();
    if (!isHeldUp && call === this.leader) return;

    if (call.waitsUntil === undefined) this.telemetry.record('wait', call);
    call.waitsUntil ??= performance.now() + waitTimeout;
    if (!isHeldUp && waitTimeout >= this.leader.policy.loadTimeout) return;
    const timeLeft = call.waitsUntil - performance.now();
    if (timeLeft <= 0) this.giveUp(call);
    else if (timeLeft < Infinity)
      seat.stopClock = this.timers.after(timeLeft, () => this.giveUp(call));
  }

  private giveUp(call: Call): void {
    // No result was coming from that wait, and a fault of Redis must not fail a read.
    if (this.holder === '') {
      call.starve();
      return this.leave(call, AGAIN);
    }
    const awaited = this.isQueued ? 'a load slot' : "another call's load";
    const message = `Waited for ${awaited} for all of waitTimeout (${call.policy.waitTimeout} ms).`;
    const error = new CacheWaitTimeoutError(call.key, message);
    this.telemetry.error('wait', error, call);
    this.leave(call, { status: 'failure', error });
  }

  private leave(call: Call, outcome: Outcome): void {
    const seat = this.seats.get(call);
    this.seats.delete(call);
    seat?.stopClock?.();
    seat?.resolve(outcome);
    // A load goes on with no one waiting, as the fleet can use it. A wait does not.
    const isWait = this.phase === 'queued' || this.phase === 'waiting';
    if (isWait && this.seats.size === 0) this.end(AGAIN);
  }
}
