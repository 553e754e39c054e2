import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { EnvelopeSerializer } from '../envelope/envelope.serializer.js';
import { CacheGuardService } from './cache-guard.service.js';
import { Invalidator } from '../core/invalidator.js';
import { MemoryTier } from '../core/read/memory-tier.js';
import { ReadPath } from '../core/read/read-path.js';
import { Reader } from '../core/read/reader.js';
import { Unpacker } from '../core/read/unpacker.js';
import { Admission } from '../core/rebuild/admission.js';
import { Flights } from '../core/rebuild/flights.js';
import { Loader } from '../core/rebuild/loader.js';
import { Rebuilder } from '../core/rebuild/rebuilder.js';
import { Sealer } from '../core/rebuild/sealer.js';
import { Upkeep } from '../core/rebuild/upkeep.js';
import { BootCheck } from './boot-check.js';
import { INTERCEPTOR } from './declaration.js';
import { Evictions } from './evictions.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { Methods } from './methods.js';
import { ErrorFilter } from './routes/error.filter.js';
import { CACHE_GUARD_OPTIONS } from './registrations.js';
import { CacheGuardShutdown } from './shutdown.js';
import { WIRING } from './wiring.js';
import { Routes } from './routes/routes.js';
import { Lifecycle } from './lifecycle.js';
import { LoadSlots } from '../lock/load-slots.js';
import { RedisLockService } from '../lock/redis-lock.service.js';
import type { CacheGuardOptions } from '../options/module-options.interface.js';
import { Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { Sequence } from '../runtime/sequence.js';
import { Timers } from '../runtime/timers.js';
import { createStore } from '../store/create-store.js';
import { Store } from '../store/store.interface.js';
import { CacheGuardHealthIndicator } from './cache-guard.health.js';
import { OpenTelemetry } from '../telemetry/open-telemetry.js';
import { MAIN_SERVER, Telemetry } from '../telemetry/telemetry.js';

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<CacheGuardOptions>({
  optionsInjectionToken: CACHE_GUARD_OPTIONS,
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createCacheGuardOptions')
  .build();

/** The options of `CacheGuardModule.forRootAsync`. */
export type CacheGuardAsyncOptions = ConfigurableModuleAsyncOptions<
  CacheGuardOptions,
  'createCacheGuardOptions'
>;

/** Import it once, in the root module. It is global. */
@Global()
@Module({
  imports: [CacheGuardShutdown],
  providers: [
    {
      provide: Settings,
      inject: [CACHE_GUARD_OPTIONS],
      useFactory: (given) => new Settings(given),
    },
    {
      provide: Store,
      inject: [Settings, Telemetry],
      useFactory: (settings: Settings, telemetry: Telemetry) =>
        createStore(settings.redis, settings, telemetry.observerOf(MAIN_SERVER), {
          subscribe: true,
        }),
    },
    {
      provide: EnvelopeSerializer,
      inject: [Settings, ModuleRef],
      useFactory: ({ serializer }: Settings, modules: ModuleRef) => modules.create(serializer),
    },
    ...WIRING,
    ...[HotCacheInterceptor, BootCheck, Methods, Evictions, Routes, ErrorFilter],
    ...[CacheGuardService, Invalidator, ReadPath, Reader, Unpacker, MemoryTier],
    ...[Rebuilder, Admission, Flights, Loader, Sealer, Upkeep, RedisLockService, LoadSlots],
    ...[Telemetry, OpenTelemetry, CacheGuardHealthIndicator],
    ...[Lifecycle, CallContext, Sequence, Timers],
  ],
  exports: [
    ...[CacheGuardService, RedisLockService, HotCacheInterceptor, INTERCEPTOR],
    ...[EnvelopeSerializer, CacheGuardHealthIndicator],
    // `@UseInterceptors` makes a new interceptor in the controller's own module, out of these.
    ...[Methods, Evictions, Routes],
  ],
})
export class CacheGuardModule extends ConfigurableModuleClass {
  /** Registers the module with its options. */
  declare static forRoot: (options: CacheGuardOptions) => DynamicModule;
  /** Registers the module with options from `useFactory`, `useClass` or `useExisting`. */
  declare static forRootAsync: (options: CacheGuardAsyncOptions) => DynamicModule;
}
