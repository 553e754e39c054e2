import { Renewer } from '../runtime/renewer.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import { SlotQueue, type SlotRequest } from './slot-queue.js';
import { Slot, type Slots, type Ticket } from './slots.js';

const LOOK_EVERY = 200;

/**
 * Holds the loads of reads that got no answer from Redis to `maxLoadsInOutage`. Redis may answer
 * other commands meanwhile, so `Slots` sees no outage. Each such load then asks it for a slot.
 */
export class OutageLimit {
  private readonly queue: SlotQueue;
  /** The requests that have passed, with their tickets while they wait for a slot. */
  private readonly passed = new Map<SlotRequest, Ticket | undefined>();
  /** Those that queued while Redis was down. They all pass when it is back. */
  private readonly untilRecovery: Renewer<SlotRequest>;
  private isPassing = false;

  constructor(
    private readonly limit: number,
    private readonly slots: Slots,
    private readonly store: Store,
    runtime: Runtime,
  ) {
    this.queue = new SlotQueue(runtime);
    this.untilRecovery = new Renewer(runtime, LOOK_EVERY, (requests) => this.look(requests));
  }

  request(request: SlotRequest): Ticket | undefined {
    const { queue, passed } = this;
    if (!queue.add(request)) return undefined;
    if (this.store.isDegraded) this.untilRecovery.add(request);
    this.passNext();
    if (queue.has(request)) request.delayed();
    return {
      withdraw: () => {
        const ticket = passed.get(request);
        if (!ticket) return void queue.delete(request);
        ticket.withdraw();
        this.free(request);
      },
      renew: () => (queue.renew(request), passed.get(request)?.renew()),
    };
  }

  private look(requests: readonly SlotRequest[]): void {
    for (const request of requests) {
      if (!this.store.isDegraded && this.queue.delete(request)) this.pass(request);
      if (!this.queue.has(request)) this.untilRecovery.delete(request);
    }
  }

  private passNext(): void {
    // A request that is dropped at once frees its place from inside this loop.
    if (this.isPassing) return;
    this.isPassing = true;
    while (this.passed.size < this.limit && this.queue.size > 0) this.pass(this.queue.takeNext()!);
    this.isPassing = false;
  }

  private pass(request: SlotRequest): void {
    this.passed.set(request, undefined);
    const ticket = this.slots.request({
      ...request,
      granted: (slot) => {
        this.passed.set(request, undefined);
        const giveBack = (wasUsed: boolean): void => (slot.release(wasUsed), this.free(request));
        request.granted(new Slot(giveBack));
      },
      dropped: () => (this.free(request), request.dropped()),
    });
    if (ticket) this.passed.set(request, ticket);
  }

  private free(request: SlotRequest): void {
    this.passed.delete(request);
    this.passNext();
  }
}
