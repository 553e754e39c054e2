import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import type { RedisLockService } from '../lock/redis-lock.service.js';
import type { Settings } from '../options/settings.js';
import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import type { OpenTelemetry } from '../telemetry/open-telemetry.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { Call } from '../read/call.js';
import { EntryBuilder } from '../flight/entry-builder.js';
import { Flights } from '../flight/flights.js';
import { Guard } from './guard.js';
import { Invalidator } from '../validity/invalidator.js';
import { LocalCache } from '../read/local-cache.js';
import { Operations } from './operations.js';
import { Breakers } from '../extras/breakers.js';
import { KnownIds } from '../extras/known-ids/known-ids.js';
import { Loader } from '../origin/loader.js';
import { Origin } from '../origin/origin.js';
import { OutageLimit } from '../origin/outage-limit.js';
import { Slots } from '../origin/slots.js';
import { ReadPath } from './read-path.js';
import { Reader } from '../read/reader.js';
import { Refresher } from '../flight/refresher.js';
import { Setter } from './setter.js';
import { Stamps } from '../validity/stamps.js';
import { Verifier } from '../extras/verifier.js';
import { Validity } from '../validity/validity.js';

/** What the core is given: by Nest's container in an application, and by hand in the simulator. */
export interface Environment {
  readonly settings: Settings;
  readonly runtime: Runtime;
  readonly context: CallContext;
  readonly store: Store;
  readonly locks: RedisLockService;
  readonly serializer: EnvelopeSerializer;
  readonly telemetry: Telemetry;
  readonly otel: OpenTelemetry;
}

/** The cache of one process, put together. */
export class Core {
  readonly guard: Guard;
  readonly reads: ReadPath;
  readonly invalidator: Invalidator;
  readonly operations: Operations;
  readonly origin: Origin;
  readonly validity: Validity;
  private readonly flights: Flights;
  private readonly slots: Slots;
  private readonly knownIds: KnownIds;
  private readonly verifier: Verifier;

  constructor(private readonly environment: Environment) {
    const { settings, runtime, context, store, locks, serializer, telemetry, otel } = environment;
    const { lease, maxConcurrentLoads, maxLoadsInOutage } = settings;
    const slotOptions = { process: locks.process, lease, maxConcurrentLoads, maxLoadsInOutage };
    this.slots = new Slots(slotOptions, store, runtime);
    const stamps = new Stamps(store, runtime);
    this.validity = new Validity(store, stamps, context, runtime);
    const loader = new Loader(this.validity, context, runtime, telemetry, otel);
    const answer = (call: Call): Promise<unknown> => this.reads.answer(call);
    this.knownIds = new KnownIds({ runtime, context, store, telemetry, answer }, settings);
    const outageLimit = maxLoadsInOutage
      ? new OutageLimit(maxLoadsInOutage, this.slots, store, runtime)
      : undefined;
    const gates = [this.knownIds, new Breakers(runtime, telemetry)];
    this.origin = new Origin(this.slots, outageLimit, loader, gates, context, runtime, telemetry);

    const local = new LocalCache(settings.maxBytes, store, runtime);
    const parts = {
      runtime,
      telemetry,
      store,
      local,
      lease,
      reader: new Reader(store, local, this.validity, serializer, runtime, telemetry),
      builder: new EntryBuilder(store, serializer, runtime),
      origin: this.origin,
      locks: locks.loads,
      stamps,
      settleTime: settings.settleTime,
      standIn: (id: string) => locks.standIn(id),
    };
    this.flights = new Flights(parts);
    this.verifier = new Verifier(parts, serializer);
    const refresher = new Refresher(parts, this.flights);
    this.reads = new ReadPath(parts, this.validity, this.flights, refresher, this.verifier, otel);
    const { validity, reads } = this;
    const invalidator = (this.invalidator = new Invalidator({ ...environment, validity }));
    const guard = (this.guard = new Guard(
      settings,
      reads,
      validity,
      invalidator,
      runtime,
      telemetry,
    ));
    const setter = new Setter(parts, validity);
    this.operations = new Operations({
      ...environment,
      guard,
      reads,
      invalidator,
      setter,
      validity,
    });
  }

  /** Frees this process's locks and slots, and closes the store. Calls that wait go on without it. */
  async close(): Promise<void> {
    const { locks, store } = this.environment;
    this.knownIds.close();
    this.verifier.close();
    this.flights.dropQueuedRefreshes();
    await Promise.all([locks.close(), this.slots.close(), this.invalidator.close()]);
    await store.close();
    this.flights.close();
  }
}
