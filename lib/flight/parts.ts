import type { Lease } from '../lock/lease.js';
import type { LoadLocks } from '../lock/load-locks.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { EntryBuilder } from './entry-builder.js';
import type { LocalCache } from '../read/local-cache.js';
import type { Origin } from '../origin/origin.js';
import type { Reader } from '../read/reader.js';
import type { Stamps } from '../validity/stamps.js';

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
  readonly stamps: Stamps;
  readonly lease: number;
  readonly settleTime: number;
  standIn(id: string): Promise<Lease | { retryIn: number } | undefined>;
}
