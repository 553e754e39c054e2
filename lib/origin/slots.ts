import { Renewer } from '../runtime/batcher.js';
import type { Cancel } from '../runtime/runtime.js';
import type { Environment } from '../validity/validity.js';
import { type Queued, SlotQueue } from './slot-queue.js';

/** A record lasts four beats, and waiters look each beat: a dead process's slots take a lease. */
const BEATS_PER_LEASE = 5;
/** To pass a slot on costs a notice to every process, so a larger fleet takes longer turns. */
const TURN = { perProcess: 10, longest: 500 };
/** How many requests may queue, in the order in which they are served. `returning` has had its wait. */
const LIMITS = { returning: Infinity, caller: 50_000, refresh: 1_000, unknownId: 1_000 };
const PRIORITIES = Object.keys(LIMITS);
/** The first queues are those of callers. */
const URGENT_QUEUES = 4;

export interface SlotRequest extends Queued {
  readonly priority: keyof typeof LIMITS;
  /** Whether Redis gave no answer to its read. Redis may still answer other commands. */
  readonly isInOutage?: boolean;
  granted(slot: Slot): void;
  /** No slot was free. The request stays in the queue. */
  delayed(): void;
}

/** The right to run one method. Nested loads share it, and the last of its users gives it back. */
export interface Slot {
  users: number;
  /** A slot is not used if another process had the key. */
  giveBack?(wasUsed: boolean): void;
}

/** Keeps the fleet within `maxConcurrentLoads`, and loads without Redis within `maxLoadsInOutage`. */
export class Slots {
  /** Two for each priority: the requests in an outage, and then the others. */
  private readonly queues: SlotQueue<SlotRequest>[];
  private readonly renewer: Renewer<Slots>;
  private readonly beat: number;
  private unanswered: SlotRequest[] = [];
  private using = 0;
  private usingInOutage = 0;
  /** Whether Redis was down when the last request in an outage came. */
  private wasDown = false;
  private turn = 0;
  private syncing: 'no' | 'yes' | 'again' = 'no';
  /** Whether the last attempt to reach the fleet's record failed. */
  private isCutOff = false;
  private closed = false;
  private cancelPoll: Cancel | undefined;

  constructor(private readonly parts: Environment) {
    const { settings, runtime, store, locks } = parts;
    const pairs = Object.values(LIMITS).flatMap((limit) => [limit, limit]);
    this.queues = pairs.map((limit) => new SlotQueue(limit, runtime));
    this.beat = settings.lease / BEATS_PER_LEASE;
    this.renewer = new Renewer(runtime, this.beat, () => this.sync());
    store.notices$.subscribe(({ type, name }) => {
      const isMyTurn = type === 'slots' && name === locks.process;
      if (isMyTurn || (type === 'gap' && this.queued > 0)) void this.sync();
    });
  }

  queueOf({ priority, isInOutage }: SlotRequest): SlotQueue<SlotRequest> {
    const isLimited = isInOutage && this.parts.settings.maxLoadsInOutage !== undefined;
    return this.queues[PRIORITIES.indexOf(priority) * 2 + (isLimited ? 0 : 1)]!;
  }

  request(request: SlotRequest): void {
    const { settings, store } = this.parts;
    if (request.isInOutage) this.wasDown = store.isDegraded;
    const isFree = settings.maxConcurrentLoads === undefined && this.queued === 0;
    const mustWait = this.using >= this.ownLimit || (request.isInOutage && this.roomInOutage <= 0);
    if (isFree && !mustWait) return this.hand(request, 0);
    if (!this.queueOf(request).add(request)) return;
    this.unanswered.push(request);
    void this.sync();
  }

  withdraw(request: SlotRequest): void {
    if (this.queueOf(request).delete(request) && this.queued === 0) void this.sync();
  }

  /** Gives this process's slots back to the fleet. Calls that are queued go on without it. */
  async close(): Promise<void> {
    this.closed = true;
    this.renewer.delete(this);
    this.cancelPoll?.();
    if (this.using + this.queued > 0 || this.syncing !== 'no') await this.tell(0, 0, 0);
    // Once the store has closed, so that they take no lock that they could not free.
    if (this.queued > 0) this.parts.runtime.soon(() => void this.sync());
  }

  private get queued(): number {
    let queued = 0;
    for (const { size } of this.queues) queued += size;
    return queued;
  }

  /** The most loads that this process may run, whatever the fleet allows. */
  private get ownLimit(): number {
    const { maxConcurrentLoads, maxLoadsInOutage } = this.parts.settings;
    const isAway = maxConcurrentLoads === undefined ? this.parts.store.isDegraded : this.isCutOff;
    return (isAway ? maxLoadsInOutage : undefined) ?? maxConcurrentLoads ?? Infinity;
  }

  /** How many more requests in an outage may run. Once Redis is back, all that have queued may. */
  private get roomInOutage(): number {
    if (this.wasDown && !this.parts.store.isDegraded) return Infinity;
    return (this.parts.settings.maxLoadsInOutage ?? Infinity) - this.usingInOutage;
  }

  /** How many requests of each queue could take a slot now. */
  private get ready(): number[] {
    let room = Math.max(0, this.roomInOutage);
    return this.queues.map(({ size }, at) => {
      const count = at % 2 === 0 ? Math.min(size, room) : size;
      if (at % 2 === 0) room -= count;
      return count;
    });
  }

  /** One command at a time carries all that has changed, so a longer queue costs no more. */
  private async sync(): Promise<void> {
    if (this.syncing !== 'no') return void (this.syncing = 'again');
    const { settings, store, runtime } = this.parts;
    this.cancelPoll?.();
    do {
      this.syncing = 'yes';
      const asked = this.unanswered.splice(0);
      const urgent = sum(this.ready.slice(0, URGENT_QUEUES));
      const lazy = sum(this.ready) - urgent;
      const granted = await (this.closed ? undefined : this.tell(this.using, urgent, lazy));
      this.grant(granted ?? Math.min(sum(this.ready), this.ownLimit - this.using));
      for (const request of asked) if (this.queueOf(request).has(request)) request.delayed();
    } while (this.syncing !== 'yes');
    this.syncing = 'no';

    // After a failed attempt, the fleet may keep slots for this process that it no longer wants.
    const reports = this.isCutOff || (settings.maxConcurrentLoads !== undefined && this.using > 0);
    if (this.closed || (this.queued === 0 && !reports)) return this.renewer.delete(this);
    this.renewer.add(this);
    const poll = this.queued > 0 ? store.pollDelay() : Infinity;
    if (poll < this.beat) this.cancelPoll = runtime.after(poll, () => void this.sync());
  }

  /** Resolves to how many more slots the fleet gives, or to nothing if it has no say. */
  private async tell(using: number, urgent: number, lazy: number): Promise<number | undefined> {
    const { settings, store, locks } = this.parts;
    const limit = settings.maxConcurrentLoads;
    if (limit === undefined) return undefined;
    const lease = Math.ceil(settings.lease - this.beat);
    const demand = { process: locks.process, limit, lease, using, urgent, lazy };
    const grant = await store.syncSlots(demand).catch(() => undefined);
    this.isCutOff = !grant;
    this.turn = Math.min(TURN.longest, TURN.perProcess * (grant?.processes ?? 0));
    return grant?.granted;
  }

  private grant(count: number): void {
    for (let left = count; left > 0; left--) {
      const request = this.queues[this.ready.findIndex(Boolean)]?.takeNext();
      // Requests were withdrawn meanwhile, and the fleet must hear that their slots are free.
      if (!request) return void (this.syncing = 'again');
      this.hand(request, this.parts.runtime.now() + this.turn);
    }
  }

  private hand(request: SlotRequest, turnEnds: number): void {
    const inOutage = request.isInOutage ? 1 : 0;
    this.using++;
    this.usingInOutage += inOutage;
    request.granted({ users: 1, giveBack: this.giveBack.bind(this, inOutage, turnEnds) });
  }

  /** A slot passes to the next caller until its turn ends. One that ran no load has had no turn. */
  private giveBack(inOutage: number, turnEnds: number, wasUsed: boolean): void {
    const { settings, runtime } = this.parts;
    this.using--;
    this.usingInOutage -= inOutage;
    if (this.queued === 0 && settings.maxConcurrentLoads === undefined) return;
    const keeps = (!wasUsed || runtime.now() < turnEnds) && this.using < this.ownLimit;
    const next =
      keeps && this.queues[this.ready.slice(0, URGENT_QUEUES).findIndex(Boolean)]?.takeNext();
    if (next) this.hand(next, turnEnds);
    else void this.sync();
  }
}

function sum(counts: number[]): number {
  return counts.reduce((total, count) => total + count, 0);
}
