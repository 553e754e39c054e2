import { Breakers } from '../extras/breakers.js';
import { KnownIds } from '../extras/known-ids/known-ids.js';
import { Verifier } from '../extras/verifier.js';
import { EntryBuilder } from '../flight/entry-builder.js';
import { Flights } from '../flight/flight.js';
import { Refresher } from '../flight/refresher.js';
import { Origin } from '../origin/origin.js';
import { Slots } from '../origin/slots.js';
import type { Call } from '../read/call.js';
import { LocalCache } from '../read/local-cache.js';
import { Reader } from '../read/reader.js';
import { Invalidator } from '../validity/invalidator.js';
import { type Environment, Validity } from '../validity/validity.js';
import { Operations } from './operations.js';
import { type CoreParts, ReadPath } from './read-path.js';

export type { Environment };

/** The cache of one process, put together. */
export class Core {
  readonly reads: ReadPath;
  readonly invalidator: Invalidator;
  readonly operations: Operations;
  readonly origin: Origin;
  readonly validity: Validity;
  private readonly parts: CoreParts;
  private readonly slots: Slots;
  private readonly knownIds: KnownIds;

  constructor(readonly environment: Environment) {
    const { settings, runtime, telemetry } = environment;
    this.validity = new Validity(environment);
    const base = { ...environment, validity: this.validity };
    const answer = (call: Call): Promise<unknown> => this.reads.answer(call);
    this.knownIds = new KnownIds({ ...environment, answer }, settings);
    this.slots = new Slots(environment);
    const gates = [this.knownIds, new Breakers(runtime, telemetry)];
    const origin = (this.origin = new Origin({ ...base, slots: this.slots, gates }));

    const local = new LocalCache(base);
    const reader = new Reader({ ...base, local });
    const parts = { ...base, origin, local, reader, builder: new EntryBuilder(base) };
    const flights = new Flights(parts);
    const [refresher, verifier] = [new Refresher(parts, flights), new Verifier(parts, flights)];
    this.parts = { ...parts, flights, refresher, verifier };
    this.reads = new ReadPath(this.parts);
    this.invalidator = new Invalidator(base);
    this.operations = new Operations(parts, this.reads, this.invalidator);
  }

  /** Frees this process's locks and slots, and closes the store. Calls that wait go on without it. */
  async close(): Promise<void> {
    const { locks, store, flights, verifier, validity } = this.parts;
    this.knownIds.close();
    verifier.close();
    flights.dropQueuedRefreshes();
    const holders = [validity.fences, locks, this.slots, this.invalidator];
    await Promise.all(holders.map((holder) => holder.close()));
    await store.close();
    // No more news will come, so every wait for another process ends.
    flights.hear({ type: 'gap', name: '' });
  }
}
