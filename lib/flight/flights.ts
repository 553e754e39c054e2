import type { Cancel } from '../runtime/runtime.js';
import type { Notice } from '../store/store.interface.js';
import type { Call } from '../read/call.js';
import type { Run } from '../origin/run.js';
import type { Reading } from '../read/reader.js';
import { Flight } from './flight.js';
import type { FlightParts } from './parts.js';
import { type Purpose, Waiter } from './waiter.js';

/** The flights of this process, one for each key, and the notices that concern them. */
export class Flights {
  private readonly byId = new Map<string, Flight>();
  /** Only flights that claim or load are here, so a tag's eviction costs nothing for a long queue. */
  private readonly byName = new Map<string, Set<Flight>>();
  private readonly unguarded = new WeakMap<Run, Map<string, Flight>>();

  constructor(private readonly parts: FlightParts) {
    parts.store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** Puts a call on its key's flight, and starts one if there is none. */
  join(call: Call, purpose: Purpose, reading: Reading): Waiter {
    return this.add(this.waiterFor(call, purpose, reading), reading, this.byId);
  }

  /** Loads with no lock, and stores nothing. Calls from inside one run may share that load. */
  joinUnguarded(call: Call, reading: Reading, isShared: boolean): Waiter {
    const waiter = this.waiterFor(call, 'reload', reading);
    const run = isShared ? waiter.parent : undefined;
    const flights = (run && this.unguarded.get(run)) ?? new Map<string, Flight>();
    if (run) this.unguarded.set(run, flights);
    return this.add(waiter, reading, flights);
  }

  dropQueuedRefreshes(): void {
    for (const flight of this.byId.values()) flight.dropQueuedRefreshes();
  }

  /** Ends every wait for another process, since no more news will come. */
  close(): void {
    this.hear({ type: 'gap', name: '' });
  }

  private add(waiter: Waiter, reading: Reading, flights: Map<string, Flight>): Waiter {
    const { id } = waiter.call;
    const current = flights.get(id);
    const flight =
      current ??
      new Flight(this.parts, reading, flights === this.byId ? this.hearNames : undefined);
    flight.join(waiter, reading);
    if (current) return waiter;
    flights.set(id, flight);
    void flight.run(() => flights.delete(id));
    return waiter;
  }

  private waiterFor(call: Call, purpose: Purpose, { writeId }: Reading): Waiter {
    const parent = purpose === 'refresh' ? undefined : this.parts.origin.enclosing();
    return new Waiter(call, purpose, writeId, parent, this.parts.runtime);
  }

  private readonly hearNames = (flight: Flight, names: readonly string[]): Cancel => {
    const { byName } = this;
    for (const name of names) byName.set(name, (byName.get(name) ?? new Set()).add(flight));
    return () => {
      for (const name of names) {
        const flights = byName.get(name);
        if (flights?.delete(flight) && flights.size === 0) byName.delete(name);
      }
    };
  };

  private hear({ type, name }: Notice): void {
    if (type === 'released' || type === 'evicted') this.byId.get(name)?.hear(type === 'evicted');
    else if (type === 'tag-evicted') this.byName.get(name)?.forEach((flight) => flight.hear(true));
    else if (type === 'cleared' || type === 'gap') this.byId.forEach((flight) => flight.hear(true));
  }
}
