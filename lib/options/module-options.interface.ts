import type { Type } from '@nestjs/common';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import type { RedisSource } from '../store/redis/redis-source.js';
import type { CachePolicy, Duration } from './cache-policy.interface.js';
import type { PostgresOptions } from './postgres.js';
import type { RouteOptions } from './routes.js';

/** The options of `CacheGuardModule.forRoot`. */
export interface CacheGuardOptions {
  /**
   * A URL, ioredis options, or your own `Redis` or `Cluster`, which is never closed or
   * reconfigured. Or `'in-process'`: no server, for one process. `undefined` is a boot error.
   */
  redis: RedisSource | undefined;
  /**
   * Prefix of every key and channel.
   * @default 'cg'
   */
  namespace?: string;
  /** The policy that every call starts from. */
  defaults?: CachePolicy;
  /**
   * Separates entries, by tenant for example. `null` is the shared scope. `undefined` is a lost
   * context: reads run uncached, and operations on keys reject. A write evicts keys only in its own
   * scope, so pass a language or another view of the same rows as an argument: `find(id, language)`.
   */
  scope?: () => string | null | undefined;
  /** Follows a PostgreSQL database: a committed write evicts the entries whose queries read it. */
  postgres?: PostgresOptions;
  /**
   * A load that begins this soon after an eviction may still read the old row, from a replica that
   * lags or an identity map. So its result is kept only this long.
   * @default '1s'
   */
  settleTime?: Duration;
  /** How `HotCacheInterceptor` keys GET routes. */
  routes?: RouteOptions;
  /** Hands the work of `@HotCacheEvict` to an ORM's after-commit hook. */
  deferEvict?: (evict: () => Promise<void>) => void | Promise<void>;
  /**
   * How long Redis may stay silent before calls go on without it.
   * @default 250
   */
  redisTimeout?: Duration;
  /** How locks are held. */
  lock?: {
    /**
     * The life of a lock that is not renewed. The watchdog renews at a third of it.
     * @default '5s'
     */
    lease?: Duration;
    /** Three or more independent servers. Your locks are then held on a majority (Redlock). */
    quorum?: readonly RedisSource[];
  };
  /** The most loads that run at once in the whole fleet. The rest queue. */
  maxConcurrentLoads?: number | string;
  /**
   * The most loads that one process runs at once while Redis is unreachable.
   * @default `maxConcurrentLoads`
   */
  maxLoadsInOutage?: number | string;
  /** What is kept in process memory. */
  memory?: {
    /**
     * Bound of the values that this process keeps, and of the in-process store.
     * @default 64 MiB
     */
    maxBytes?: number | string;
  };
  /** A subclass of `EnvelopeSerializer` to use in its place. */
  serializer?: Type<EnvelopeSerializer>;
  /**
   * `false`: methods run as written, evictions do nothing, and only your locks connect.
   * @default true
   */
  enabled?: boolean | string;
}

/** What `forRootAsync` expects of `useClass` and `useExisting`. */
export interface CacheGuardOptionsFactory {
  createCacheGuardOptions(): CacheGuardOptions | Promise<CacheGuardOptions>;
}
