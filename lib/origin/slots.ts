import { Renewer } from '../runtime/renewer.js';
import type { Cancel, Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import { SlotQueue, type SlotRequest } from './slot-queue.js';

/** A record lasts four beats, and waiters look each beat: a dead process's slots take a lease. */
const BEATS_PER_LEASE = 5;
/** To pass a slot on costs a notice to every process, so a larger fleet takes longer turns. */
const TURN = { perProcess: 10, longest: 500 };

/** The right to run one method. Nested loads share it, and the last to leave gives it back. */
export class Slot {
  private users = 1;

  constructor(private readonly giveBack: (wasUsed: boolean) => void) {}

  get isHeld(): boolean {
    return this.users > 0;
  }

  share(): Slot | undefined {
    if (!this.isHeld) return undefined;
    this.users++;
    return this;
  }

  /** A slot is not used if another process had the key. */
  release(wasUsed = true): void {
    if (--this.users === 0) this.giveBack(wasUsed);
  }
}

export interface Ticket {
  withdraw(): void;
  renew(): void;
}

interface SlotOptions {
  readonly process: string;
  readonly lease: number;
  readonly maxConcurrentLoads: number | undefined;
  readonly maxLoadsInOutage: number | undefined;
}

/** Keeps the fleet within `maxConcurrentLoads`; without Redis, this process within its own limit. */
export class Slots {
  private readonly queue: SlotQueue;
  private readonly renewer: Renewer<Slots>;
  private unanswered: SlotRequest[] = [];
  private using = 0;
  private turn = 0;
  private syncing: 'no' | 'yes' | 'again' = 'no';
  /** Whether the last attempt to reach the fleet's record failed. */
  private isCutOff = false;
  private closed = false;
  private cancelPoll: Cancel | undefined;

  constructor(
    private readonly options: SlotOptions,
    private readonly store: Store,
    private readonly runtime: Runtime,
  ) {
    this.queue = new SlotQueue(runtime);
    this.renewer = new Renewer(runtime, this.beat, () => this.sync());
    store.notices$.subscribe(({ type, name }) => {
      const isMyTurn = type === 'slots' && name === options.process;
      if (isMyTurn || (type === 'gap' && this.queued > 0)) void this.sync();
    });
  }

  /** Whether the scope's callers are served newest first. */
  isOverloaded(scope: string | null): boolean {
    return this.queue.isOverloaded(scope);
  }

  /** Returns nothing if the request is answered at once. */
  request(request: SlotRequest): Ticket | undefined {
    const { queue } = this;
    const hasFleetLimit = this.options.maxConcurrentLoads !== undefined;
    if (!hasFleetLimit && this.queued === 0 && this.using < this.ownLimit) {
      return void this.hand(request, 0);
    }
    if (!queue.add(request)) return undefined;
    this.unanswered.push(request);
    void this.sync();
    return {
      withdraw: () => void (queue.delete(request) && this.queued === 0 && this.sync()),
      renew: () => queue.renew(request),
    };
  }

  /** Gives this process's slots back to the fleet. Calls that are queued go on without it. */
  async close(): Promise<void> {
    this.closed = true;
    this.renewer.delete(this);
    this.cancelPoll?.();
    if (this.using + this.queued > 0 || this.syncing !== 'no') await this.tell(0, 0, 0);
    // Once the store has closed, so that they take no lock that they could not free.
    if (this.queued > 0) this.runtime.soon(() => void this.sync());
  }

  private get queued(): number {
    return this.queue.size;
  }

  /** The most loads that this process may run, whatever the fleet allows. */
  private get ownLimit(): number {
    const { maxConcurrentLoads, maxLoadsInOutage } = this.options;
    const isAway = maxConcurrentLoads === undefined ? this.store.isDegraded : this.isCutOff;
    return (isAway ? maxLoadsInOutage : undefined) ?? maxConcurrentLoads ?? Infinity;
  }

  /** One command at a time carries all that has changed, so a longer queue costs no more. */
  private async sync(): Promise<void> {
    if (this.syncing !== 'no') return void (this.syncing = 'again');
    this.cancelPoll?.();
    do {
      this.syncing = 'yes';
      const asked = this.unanswered.splice(0);
      const urgent = this.queue.callers;
      const told = this.closed ? undefined : this.tell(this.using, urgent, this.queued - urgent);
      // Even when closed, no slot is granted before `request` has returned the ticket to withdraw.
      const granted = await told;
      this.grant(granted ?? Math.min(this.queued, this.ownLimit - this.using));
      for (const request of asked) if (this.queue.has(request)) request.delayed();
    } while (this.syncing !== 'yes');
    this.syncing = 'no';

    // After a failed attempt, the fleet may keep slots for this process that it no longer wants.
    const reports =
      this.isCutOff || (this.options.maxConcurrentLoads !== undefined && this.using > 0);
    if (this.closed || (this.queued === 0 && !reports)) return this.renewer.delete(this);
    this.renewer.add(this);
    const poll = this.queued > 0 ? this.store.pollDelay() : Infinity;
    if (poll < this.beat) this.cancelPoll = this.runtime.after(poll, () => void this.sync());
  }

  /** Resolves to how many more slots the fleet gives, or to nothing if it has no say. */
  private async tell(using: number, urgent: number, lazy: number): Promise<number | undefined> {
    const { process, maxConcurrentLoads: limit } = this.options;
    if (limit === undefined) return undefined;
    const lease = Math.ceil(this.options.lease - this.beat);
    const demand = { process, limit, lease, using, urgent, lazy };
    const grant = await this.store.syncSlots(demand).catch(() => undefined);
    this.isCutOff = !grant;
    this.turn = Math.min(TURN.longest, TURN.perProcess * (grant?.processes ?? 0));
    return grant?.granted;
  }

  private grant(count: number): void {
    for (let left = count; left > 0; left--) {
      const request = this.queue.takeNext();
      // Requests were withdrawn meanwhile, and the fleet must hear that their slots are free.
      if (!request) return void (this.syncing = 'again');
      this.hand(request, this.runtime.now() + this.turn);
    }
  }

  private hand(request: SlotRequest, turnEnds: number): void {
    this.using++;
    request.granted(new Slot((wasUsed) => this.giveBack(wasUsed, turnEnds)));
  }

  /** A slot that ran no load has not had its turn yet. */
  private giveBack(wasUsed: boolean, turnEnds: number): void {
    this.using--;
    if (this.queued === 0 && this.options.maxConcurrentLoads === undefined) return;
    const keeps = (!wasUsed || this.runtime.now() < turnEnds) && this.using < this.ownLimit;
    const next = keeps && this.queue.callers > 0 ? this.queue.takeNext() : undefined;
    if (next) this.hand(next, turnEnds);
    else void this.sync();
  }

  private get beat(): number {
    return this.options.lease / BEATS_PER_LEASE;
  }
}
