import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Global,
  Module,
} from '@nestjs/common';
import { Core } from '../core/core.js';
import { RedisLockService } from '../lock/redis-lock.service.js';
import type { CacheGuardOptions } from '../options/settings.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { CacheGuardHealthIndicator } from './cache-guard.health.js';
import { CacheGuardService } from './cache-guard.service.js';
import { INTERCEPTOR } from './decorators/decorators.js';
import { Evictions } from './decorators/evictions.js';
import { Methods } from './decorators/methods.js';
import { ErrorFilter } from './error.filter.js';
import { MethodFinder } from './handles.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { Routes } from './routes/routes.js';
import { CORE_PROVIDERS } from './wiring/core.providers.js';
import { Instances } from './wiring/instances.js';
import { BootCheck, CacheGuardShutdown, Lifecycle } from './wiring/lifecycle.js';
import { Link, LINK_PROVIDER } from './wiring/link.js';
import { CACHE_GUARD_OPTIONS } from './wiring/registrations.js';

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
    ...[Link, LINK_PROVIDER, Instances],
    ...[HotCacheInterceptor, Methods, MethodFinder, Evictions, Routes, ErrorFilter],
    ...[CacheGuardService, CacheGuardHealthIndicator, BootCheck, Lifecycle],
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
