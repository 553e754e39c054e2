import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import { Core } from '../core/core.js';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { RedisLockService } from '../lock/redis-lock.service.js';
import type { CacheGuardOptions } from '../options/settings.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { CacheGuardHealthIndicator } from './cache-guard.health.js';
import { CacheGuardService } from './cache-guard.service.js';
import { INTERCEPTOR } from './decorators/declaration.js';
import { Evictions } from './decorators/evictions.js';
import { Methods } from './decorators/methods.js';
import { MethodFinder } from './handles/method-finder.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { KeyTargets } from './key-targets.js';
import { BootCheck } from './lifecycle/boot-check.js';
import { Lifecycle } from './lifecycle/lifecycle.js';
import { CacheGuardShutdown } from './lifecycle/shutdown.js';
import { ErrorFilter } from './routes/error.filter.js';
import { Routes } from './routes/routes.js';
import { CORE_PROVIDERS } from './wiring/core.providers.js';
import { CACHE_GUARD_OPTIONS } from './wiring/registrations.js';
import { WIRING } from './wiring/wiring.js';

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
    ...CORE_PROVIDERS,
    ...WIRING,
    ...[HotCacheInterceptor, Methods, MethodFinder, Evictions, Routes, ErrorFilter],
    ...[CacheGuardService, KeyTargets, CacheGuardHealthIndicator, BootCheck, Lifecycle],
  ],
  exports: [
    ...[CacheGuardService, RedisLockService, HotCacheInterceptor, INTERCEPTOR],
    ...[EnvelopeSerializer, CacheGuardHealthIndicator],
    // `@UseInterceptors` makes a new interceptor in the controller's own module, out of these.
    ...[Core, Methods, Evictions, Routes, Telemetry],
  ],
})
export class CacheGuardModule extends ConfigurableModuleClass {
  /** Registers the module with its options. */
  declare static forRoot: (options: CacheGuardOptions) => DynamicModule;
  /** Registers the module with options from `useFactory`, `useClass` or `useExisting`. */
  declare static forRootAsync: (options: CacheGuardAsyncOptions) => DynamicModule;
}
