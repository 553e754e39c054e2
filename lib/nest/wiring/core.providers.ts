import type { Provider } from '@nestjs/common';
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

const ENVIRONMENT = {
  settings: Settings,
  runtime: Runtime,
  context: CallContext,
  store: Store,
  locks: RedisLockService,
  serializer: EnvelopeSerializer,
  telemetry: Telemetry,
  otel: OpenTelemetry,
} satisfies Record<keyof Environment, unknown>;

/** The core, and all that it is given. */
export const CORE_PROVIDERS: Provider[] = [
  ...[NodeRuntime, CallContext, Telemetry, OpenTelemetry, RedisLockService],
  { provide: Runtime, useExisting: NodeRuntime },
  { provide: Settings, inject: [CACHE_GUARD_OPTIONS], useFactory: (given) => new Settings(given) },
  {
    provide: Store,
    inject: [Settings, Runtime, Telemetry],
    useFactory: (settings: Settings, runtime: Runtime, telemetry: Telemetry) => {
      const observer = telemetry.observerOf(MAIN_SERVER);
      const store = createStore(settings.redis, settings, { runtime, observer, subscribe: true });
      telemetry.reporter.listen(store, causeOf);
      return store;
    },
  },
  {
    provide: EnvelopeSerializer,
    inject: [Settings, ModuleRef],
    useFactory: ({ serializer }: Settings, modules: ModuleRef) => modules.create(serializer),
  },
  {
    provide: Core,
    inject: Object.values(ENVIRONMENT),
    useFactory: (...parts: unknown[]) => {
      const named = Object.keys(ENVIRONMENT).map((name, index) => [name, parts[index]]);
      return new Core(Object.fromEntries(named) as Environment);
    },
  },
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
