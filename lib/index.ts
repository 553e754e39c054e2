export { type CacheGuardAsyncOptions, CacheGuardModule } from './nest/cache-guard.module.js';
export { CACHE_GUARD_OPTIONS } from './nest/wiring/registrations.js';
export type { CacheInspection } from './read/inspect.js';
export type { CacheType, TypeCodec } from './values/cache-type.js';
export { type Envelope, EnvelopeSerializer } from './values/envelope.serializer.js';
export {
  CacheConfigError,
  CacheGuardError,
  CacheLoadRefusedError,
  CacheLoadTimeoutError,
  CacheUnavailableError,
  CacheWaitTimeoutError,
  LockLostError,
  LockTimeoutError,
} from './errors.js';
export { CacheGuardService } from './nest/cache-guard.service.js';
export { HotCache, HotCacheEvict, HotCacheMany } from './nest/decorators/decorators.js';
export type { CacheHandle } from './nest/handles.js';
export { HotCacheInterceptor } from './nest/hot-cache.interceptor.js';
export { type Lock, type LockOptions, RedisLockService } from './lock/redis-lock.service.js';
export type {
  BatchPolicy,
  CachePolicy,
  Duration,
  HotCacheEvictOptions,
  HotCacheManyOptions,
  HotCacheOptions,
  KnownIdsOptions,
  ScopeOptions,
} from './options/cache-policy.interface.js';
export type { CacheGuardOptions, CacheGuardOptionsFactory } from './options/settings.js';
export type { PostgresDriver, PostgresOptions } from './options/postgres.js';
export { postgresMigration, type PostgresMigrationOptions } from './postgres/migration.js';
export type { CacheEvent } from './telemetry/telemetry.js';
export { type CacheGuardHealth, CacheGuardHealthIndicator } from './nest/cache-guard.health.js';
export type { CacheStats, MethodReport, MethodStats, PostgresStats } from './telemetry/meter.js';
export { evictAfter, type EvictAfterNames } from './validity/write.js';
export { cacheTag } from './validity/sources.js';
export { type CacheGuardStub, createCacheGuardStub, type StubRecord } from './nest/stub.js';
