import { LRUCache } from 'lru-cache';
import { detach } from '../runtime/objects.js';
import { PAUSE } from '../store/load-store.interface.js';
import type { Call } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import { readingOf } from '../read/reader.js';
import { Fence } from '../validity/fence.js';
import type { Flights } from './flight.js';
import type { FlightParts } from './load.js';
import { isDueForRefresh, renewalLimit } from '../read/freshness.js';

/** Background work that reads set off. A key that no one reads costs nothing: it has no timer. */
export class Refresher {
  /** Until when this process leaves a write of a key alone, so that hits do not repeat work. */
  private readonly quietUntil = new LRUCache<string, number>({ max: 10_000 });

  constructor(
    private readonly parts: FlightParts,
    private readonly flights: Flights,
  ) {}

  /** Renews or refreshes a fresh entry that is near its end, if the policy asks for that. */
  keepFresh(call: Call, entry: Entry): void {
    const { policy } = call;
    if (!policy.renew && !policy.refreshAhead) return;
    const now = this.parts.store.now();
    const limit = renewalLimit(entry.envelope, policy, now, entry.renewUntil);
    if (limit !== undefined) this.start(call, entry, () => this.renew(call, entry, limit));
    else if (isDueForRefresh(entry.envelope, policy, now, 1 - this.parts.runtime.random())) {
      this.refresh(call, entry);
    }
  }

  refresh(call: Call, entry: Entry): void {
    this.start(call, entry, async () => {
      // The signal does not stop a refresh, but it tells the caller's abort from a failure.
      call.askForSignal();
      const waiter = this.flights.join(call.forRefresh(), 'refresh', readingOf(entry));
      const outcome = await waiter.outcome;
      if (outcome.status === 'skipped') return outcome.retryIn;
      return outcome.status === 'failure' ? PAUSE : 0;
    });
  }

  /** `work` resolves to how long to wait before it is tried again. */
  private start(call: Call, { envelope: { writeId } }: Entry, work: () => Promise<number>): void {
    const { runtime, telemetry } = this.parts;
    // The entries of one `expire` share a write id.
    const write = `${writeId} ${call.id}`;
    if (runtime.now() < (this.quietUntil.get(write) ?? 0)) return;
    const id = detach(write);
    this.quietUntil.set(id, Infinity);
    void work()
      .catch((error) => (telemetry.error('refresh', error, call), PAUSE))
      .then((delay) => this.quietUntil.set(id, runtime.now() + delay));
  }

  /** A compare-and-set on the write id, which `evict`, `expire` and `set` all change. */
  private async renew(call: Call, entry: Entry, limit: number): Promise<number> {
    const { builder, local, telemetry, validity } = this.parts;
    const write = builder.extend(call, entry, limit);
    if (!write) return PAUSE;
    const hold = { id: call.id, token: '', base: entry.envelope.writeId };
    const fence = new Fence(validity.fences, hold, entry.stamps);
    const commit = await fence.commit({ action: 'write', ...write });
    if (commit === 'held') telemetry.record('renew', call);
    if (commit !== 'unreachable') local.drop(call.id);
    return PAUSE;
  }
}
