import type { Lease } from '../../lock/lease.js';
import type { LoadLocks } from '../../lock/load-locks.js';
import type { Cancel, Runtime } from '../../runtime/runtime.js';
import type { Notice, Store } from '../../store/store.interface.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { EntryBuilder } from '../entry-builder.js';
import type { LocalCache } from '../local-cache.js';
import type { Origin } from '../origin/origin.js';
import type { Run } from '../origin/run.js';
import type { Reader, Reading } from '../reader.js';
import type { Tags } from '../tags.js';
import { Flight } from './flight.js';
import { type Purpose, Waiter } from './waiter.js';

/** What every flight of a process works with. */
export interface FlightParts {
  readonly runtime: Runtime;
  readonly telemetry: Telemetry;
  readonly store: Store;
  readonly reader: Reader;
  readonly local: LocalCache;
  readonly builder: EntryBuilder;
  readonly origin: Origin;
  readonly locks: LoadLocks;
  readonly tagStore: Tags;
  readonly lease: number;
  standIn(id: string): Promise<Lease | { retryIn: number } | undefined>;
  /** Has a flight told of these tags' evictions, until the result is called. */
  hearTags(flight: Flight, tags: readonly string[]): Cancel;
}

/** The flights of this process, one for each key, and the notices that concern them. */
export class Flights {
  private readonly byId = new Map<string, Flight>();
  /** Only flights that claim or load are here, so a tag's eviction costs nothing for a long queue. */
  private readonly byTag = new Map<string, Set<Flight>>();
  private readonly unguarded = new WeakMap<Run, Map<string, Flight>>();
  private readonly parts: FlightParts;

  constructor(parts: Omit<FlightParts, 'hearTags'>) {
    this.parts = { ...parts, hearTags: (flight, tags) => this.hearTags(flight, tags) };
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
    const flight = current ?? new Flight(this.parts, reading, flights !== this.byId);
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

  private hearTags(flight: Flight, tags: readonly string[]): Cancel {
    for (const tag of tags) this.byTag.set(tag, (this.byTag.get(tag) ?? new Set()).add(flight));
    return () => {
      for (const tag of tags) {
        const flights = this.byTag.get(tag);
        if (flights?.delete(flight) && flights.size === 0) this.byTag.delete(tag);
      }
    };
  }

  private hear({ type, name }: Notice): void {
    if (type === 'released' || type === 'evicted') this.byId.get(name)?.hear(type === 'evicted');
    else if (type === 'tag-evicted') this.byTag.get(name)?.forEach((flight) => flight.hear(true));
    else if (type === 'cleared' || type === 'gap') this.byId.forEach((flight) => flight.hear(true));
  }
}
