import { Injectable } from '@nestjs/common';
import { Settings } from '../options/settings.js';
import { randomId } from '../runtime/random.js';
import type { Moment } from '../runtime/sequence.js';
import { type Cancel, Timers } from '../runtime/timers.js';
import { Store } from '../store/store.interface.js';
import { SlotQueue } from './slot-queue.js';

const QUEUE_LIMIT = { urgent: 50_000, lazy: 1_000 };
/** A record lasts four beats, and waiters look each beat: a dead process's slots take a lease. */
const BEATS_PER_LEASE = 5;

type Priority = keyof typeof QUEUE_LIMIT;

/** The right to run one load. Nested loads share it, and the last to leave gives it back. */
export class Slot {
  private users = 1;

  constructor(private readonly giveBack?: (wasUsed: boolean) => void) {}

  get isHeld(): boolean {
    return this.users > 0;
  }

  share(): Slot | undefined {
    if (!this.isHeld) return undefined;
    this.users++;
    return this;
  }

  release(): void {
    if (--this.users === 0) this.giveBack?.(true);
  }

  /** Releases a slot on which no load ran, as another process had the key. */
  decline(): void {
    if (--this.users === 0) this.giveBack?.(false);
  }
}

export interface SlotRequest {
  /** When its call began. */
  readonly since: Moment;
  granted(slot: Slot): void;
  /** No slot was free. The request stays in the queue. */
  delayed(): void;
}

/** Keeps the whole fleet within `maxConcurrentLoads`; without Redis, this process alone. */
@Injectable()
export class LoadSlots {
  private readonly process = randomId();
  private readonly queues = {
    urgent: new SlotQueue<SlotRequest>(),
    lazy: new SlotQueue<SlotRequest>(),
  };
  private unanswered: SlotRequest[] = [];
  private using = 0;
  private syncing = false;
  private outdated = false;
  private closed = false;
  private cancelBeat: Cancel | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly timers: Timers,
  ) {
    store.notices$.subscribe(({ type, name }) => {
      const isMyTurn = type === 'slots' && name === this.process;
      if (isMyTurn || (type === 'gap' && this.queued > 0)) void this.sync();
    });
  }

  /** Returns how to withdraw the request, or nothing if the queue is full. */
  request(priority: Priority, request: SlotRequest): Cancel | undefined {
    const queue = this.queues[priority];
    if (this.settings.maxConcurrentLoads === undefined) {
      request.granted(new Slot());
    } else {
      if (queue.size >= QUEUE_LIMIT[priority]) return undefined;
      queue.add(request);
      this.unanswered.push(request);
      void this.sync();
    }
    return () => void (queue.delete(request) && this.queued === 0 && this.sync());
  }

  /** Gives this process's slots back to the fleet. Calls that are queued go on without it. */
  async close(): Promise<void> {
    this.closed = true;
    this.cancelBeat?.();
    if (this.using + this.queued > 0 || this.syncing) await this.tell(0, 0, 0).catch(() => {});
    // Once the store has closed, so that they take no lock that they could not free.
    if (this.queued > 0) setImmediate(() => void this.sync());
  }

  private get queued(): number {
    return this.queues.urgent.size + this.queues.lazy.size;
  }

  /** One command at a time carries all that has changed, so a longer queue costs no more. */
  private async sync(): Promise<void> {
    this.outdated = true;
    if (this.syncing) return;
    this.syncing = true;
    this.cancelBeat?.();
    while (this.outdated) {
      this.outdated = false;
      const asked = this.unanswered.splice(0);
      this.grant(await this.moreSlots());
      for (const request of asked) if (this.queues.urgent.has(request)) request.delayed();
    }
    this.syncing = false;
    if (this.using + this.queued === 0 || this.closed) return;
    const delay = Math.min(this.beat, this.queued > 0 ? this.store.pollDelay() : Infinity);
    this.cancelBeat = this.timers.after(delay, () => void this.sync());
  }

  private async moreSlots(): Promise<number> {
    const alone = (): number => Math.min(this.queued, this.limit - this.using);
    if (this.closed) return alone();
    return this.tell(this.using, this.queues.urgent.size, this.queues.lazy.size).catch(alone);
  }

  private grant(count: number): void {
    for (let left = count; left > 0; left--) {
      const request = this.queues.urgent.shift() ?? this.queues.lazy.shift();
      if (!request) {
        // Requests were withdrawn meanwhile, and the fleet must hear that their slots are free.
        this.outdated = true;
        return;
      }
      this.using++;
      request.granted(new Slot((wasUsed) => this.giveBack(wasUsed)));
    }
  }

  private giveBack(wasUsed: boolean): void {
    this.using--;
    // This process has not had its turn yet. When all queue for the same keys, a slot that went
    // back to the fleet would visit each process for each key.
    if (!wasUsed && this.queues.urgent.size > 0) this.grant(1);
    else void this.sync();
  }

  private tell(using: number, urgent: number, lazy: number): Promise<number> {
    const { process, limit } = this;
    const lease = Math.ceil(this.settings.lease - this.beat);
    return this.store.syncSlots({ process, limit, lease, using, urgent, lazy });
  }

  private get limit(): number {
    return this.settings.maxConcurrentLoads ?? Infinity;
  }

  private get beat(): number {
    return this.settings.lease / BEATS_PER_LEASE;
  }
}
