import { Injectable, type Provider } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { Core, type Environment } from '../../core/core.js';
import { RedisLockService } from '../../lock/redis-lock.service.js';
import { Settings } from '../../options/settings.js';
import { causeOf } from '../../postgres/names.js';
import { PostgresFollower } from '../../postgres/postgres-follower.js';
import { CallContext } from '../../runtime/call-context.js';
import { NodeRuntime, Runtime } from '../../runtime/runtime.js';
import { createStore } from '../../store/create-store.js';
import { Store } from '../../store/store.interface.js';
import { OpenTelemetry } from '../../telemetry/open-telemetry.js';
import { MAIN_SERVER, Telemetry } from '../../telemetry/telemetry.js';
import { EnvelopeSerializer } from '../../values/envelope.serializer.js';
import { CACHE_GUARD_OPTIONS } from './registrations.js';

@Injectable()
class Parts implements Environment {
  constructor(
    readonly settings: Settings,
    readonly runtime: Runtime,
    readonly context: CallContext,
    readonly store: Store,
    readonly locks: RedisLockService,
    readonly serializer: EnvelopeSerializer,
    readonly telemetry: Telemetry,
    readonly otel: OpenTelemetry,
  ) {}
}

/** The core, and all that it is given. */
export const CORE_PROVIDERS: Provider[] = [
  ...[NodeRuntime, CallContext, Telemetry, OpenTelemetry, RedisLockService, Parts],
  { provide: Runtime, useExisting: NodeRuntime },
  { provide: Settings, inject: [CACHE_GUARD_OPTIONS], useFactory: (given) => new Settings(given) },
  {
    provide: Store,
    inject: [Settings, Runtime, Telemetry],
    useFactory: (settings: Settings, runtime: Runtime, telemetry: Telemetry) => {
      const observer = telemetry.observerOf(MAIN_SERVER);
      const notesFor = Math.max(settings.lease, settings.settleTime);
      const options = { ...settings, notesFor, subscribe: true };
      const store = createStore(settings.redis, options, observer, runtime);
      telemetry.reporter.listen(store, causeOf);
      return store;
    },
  },
  {
    provide: EnvelopeSerializer,
    inject: [Settings, ModuleRef],
    useFactory: ({ serializer }: Settings, modules: ModuleRef) => modules.create(serializer),
  },
  { provide: Core, inject: [Parts], useFactory: (parts: Parts) => new Core(parts) },
  {
    provide: PostgresFollower,
    inject: [Core],
    useFactory: ({ environment, validity }: Core) => {
      const { postgres, enabled } = environment.settings;
      const parts = { ...environment, validity };
      return postgres && enabled ? new PostgresFollower(postgres, parts) : null;
    },
  },
];
