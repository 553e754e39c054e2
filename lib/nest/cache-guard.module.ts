import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import { EnvelopeSerializer } from '../envelope/envelope.serializer.js';
import { RedisLockService } from '../lock/redis-lock.service.js';
import type { CacheGuardOptions } from '../options/module-options.interface.js';
import { BootCheck } from './boot-check.js';
import { CacheGuardHealthIndicator } from './cache-guard.health.js';
import { CacheGuardService } from './cache-guard.service.js';
import { CORE_PROVIDERS } from './core.providers.js';
import { INTERCEPTOR } from './declaration.js';
import { Evictions } from './evictions.js';
import { MethodFinder } from './handles/method-finder.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { Lifecycle } from './lifecycle.js';
import { Methods } from './methods.js';
import { CACHE_GUARD_OPTIONS } from './registrations.js';
import { ErrorFilter } from './routes/error.filter.js';
import { Routes } from './routes/routes.js';
import { CacheGuardShutdown } from './shutdown.js';
import { WIRING } from './wiring.js';
import { Core } from '../core/core.js';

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
    ...[CacheGuardService, CacheGuardHealthIndicator, BootCheck, Lifecycle],
  ],
  exports: [
    ...[CacheGuardService, RedisLockService, HotCacheInterceptor, INTERCEPTOR],
    ...[EnvelopeSerializer, CacheGuardHealthIndicator],
    // `@UseInterceptors` makes a new interceptor in the controller's own module, out of these.
    ...[Core, Methods, Evictions, Routes],
  ],
})
export class CacheGuardModule extends ConfigurableModuleClass {
  /** Registers the module with its options. */
  declare static forRoot: (options: CacheGuardOptions) => DynamicModule;
  /** Registers the module with options from `useFactory`, `useClass` or `useExisting`. */
  declare static forRootAsync: (options: CacheGuardAsyncOptions) => DynamicModule;
}
