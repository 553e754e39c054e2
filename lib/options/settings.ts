import type { Type } from '@nestjs/common';
import { isObject } from '../runtime/objects.js';
import { IN_PROCESS, isClient, type RedisSource } from '../store/redis/redis-source.js';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import type { CachePolicy, Duration } from './cache-policy.interface.js';
import * as parse from './parsers.js';
import { misconfigured, or, type Parser } from './parsers.js';
import { completePolicy, type PartialPolicy, type Policy, policyWith } from './policy.js';
import { postgres, type PostgresOptions } from './postgres.js';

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
  routes?: {
    /**
     * More request headers that no response depends on, by their exact names. They are left out of
     * the key, as `user-agent`, `x-request-id`, `traceparent` and their like already are.
     */
    ignoreHeaders?: string | readonly string[];
  };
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

// No message here shows the value: it may hold a password.
export const redisSource: Parser<RedisSource> = (value, place) => {
  const source = typeof value === 'string' ? value.trim() : value;
  if (source === undefined || source === null || source === '') {
    const choices = `a URL such as 'redis://localhost:6379', or '${IN_PROCESS}' for no server`;
    throw misconfigured(place, `is not set. Give ${choices}.`);
  }
  if (typeof source === 'string') {
    if (source === IN_PROCESS || isRedisUrl(source)) return source;
    const form = 'redis://[user:password@]host[:port][/db], or rediss:// for TLS';
    throw misconfigured(place, `is not a valid URL. Write ${form}; percent-encode the password.`);
  }
  if (
    !isObject(source) ||
    Array.isArray(source) ||
    ('sendCommand' in source && !isClient(source))
  ) {
    throw misconfigured(place, 'must be a URL, ioredis options, or an ioredis Redis or Cluster.');
  }
  if ('url' in source) {
    throw misconfigured(place, 'has a `url` field, which ioredis ignores. Give the URL itself.');
  }
  const { keyPrefix } = isClient(source) ? source.options : source;
  if (typeof keyPrefix === 'string' && /^[^{]*\{\}/.test(keyPrefix)) {
    throw misconfigured(place, 'has an empty hash tag, {}, in its `keyPrefix`. Remove it.');
  }
  return source;
};

/** Also takes the `host:port` and `/path/to.sock` forms of ioredis. */
function isRedisUrl(text: string): boolean {
  if (/^\/[^/]/.test(text)) return true;
  // In lower case only: ioredis would take `REDISS://` for a server without TLS.
  const url = /^[\w.-]+:\d+$/.test(text) ? `redis://${text}` : text;
  try {
    const { hostname, pathname, search, hash, username, password } = new URL(url);
    decodeURIComponent(username + password);
    // A bare # or ? cuts a password short, and what is left of it would be logged as the host.
    if (hash !== '' || search.includes('@')) return false;
    return /^rediss?:/.test(url) && hostname !== '' && /^(\/\d*)?$/.test(pathname);
  } catch {
    return false;
  }
}

const HEADER_NAME = /^[\w.-]+$/;
const NEVER_IGNORED = ['authorization', 'cookie', 'host'];

const headerNames: parse.Parser<string[]> = (value, place) =>
  parse.texts(value, place).map((given) => {
    const name = given.toLowerCase();
    if (!HEADER_NAME.test(name)) {
      throw parse.invalid(place, "a list of exact names, such as ['x-trace-id']", given);
    }
    if (!NEVER_IGNORED.includes(name)) return name;
    const fix = 'To share a result among all clients, put @HotCache on the service.';
    throw misconfigured(place, `cannot have ${name}, which says whose response it is. ${fix}`);
  });

/** Anything shorter would end before a renewal could arrive. */
export const leaseDuration = parse.duration({ min: 10 });

export const namespace: Parser<string> = (value, place) => {
  const name = parse.text(value, place);
  // A brace would move Redis Cluster's hash tag, and let one namespace match another's keys.
  if (/[{}]/.test(name)) throw parse.invalid(place, 'a name without { or }', value);
  return name;
};

const quorum: Parser<RedisSource[]> = (value, place) => {
  if (!Array.isArray(value) || value.length < 3 || new Set(value).size < value.length) {
    throw misconfigured(place, 'must be an array of three or more different Redis servers.');
  }
  return value.map((source, index) =>
    redisSource(source, { ...place, option: `${place.option}[${index}]` }),
  );
};

const serializer: Parser<Type<EnvelopeSerializer>> = (value, place) => {
  const prototype: unknown = typeof value === 'function' && value.prototype;
  const methods = ['encode', 'decode', 'pack', 'unpack'];
  if (isObject(prototype) && methods.every((name) => name in prototype)) {
    return value as Type<EnvelopeSerializer>;
  }
  throw parse.invalid(place, 'a class that extends EnvelopeSerializer', value);
};

const moduleOptions = parse.complete(
  {
    redis: redisSource,
    namespace: or(namespace, 'cg'),
    defaults: or<PartialPolicy>(policyWith({}), {}),
    scope: parse.callback,
    deferEvict: parse.callback,
    redisTimeout: or(parse.duration({ min: 1, likeSeconds: 9 }), 250),
    lock: parse.options({ lease: leaseDuration, quorum }),
    maxConcurrentLoads: parse.count,
    maxLoadsInOutage: parse.count,
    memory: parse.options({ maxBytes: parse.count }),
    serializer: or(serializer, EnvelopeSerializer),
    enabled: or(parse.flag, true),
    settleTime: or(parse.duration(), 1_000),
    routes: parse.options({ ignoreHeaders: headerNames }),
    postgres,
  },
  ['redis'],
);

/* eslint-disable @typescript-eslint/no-unsafe-declaration-merging, @typescript-eslint/no-empty-object-type -- the constructor assigns the schema's fields */
export interface Settings extends Readonly<ReturnType<typeof moduleOptions>> {}

/** The module's options: checked, complete, and in milliseconds. */
export class Settings {
  readonly lease: number;
  readonly quorum: readonly RedisSource[] | undefined;
  readonly maxBytes: number;
  /** About options that are valid, and likely not what was meant. */
  readonly warnings: string[] = [];
  /** Whether any policy so far has `knownIds`. */
  usesKnownIds = false;

  constructor(options: unknown) {
    const warn = (warning: string): void => void this.warnings.push(warning);
    Object.assign(this, moduleOptions(options, { owner: 'CacheGuardModule', option: '', warn }));
    this.lease = this.lock?.lease ?? 5_000;
    this.quorum = this.lock?.quorum;
    this.maxBytes = this.memory?.maxBytes ?? 64 * 1024 * 1024;
  }

  /** A policy with the module's `defaults`. Throws if that leaves it without a `ttl`. */
  policyOf(own: PartialPolicy, owner: string): Policy {
    const policy = completePolicy(own, this, owner);
    this.usesKnownIds ||= policy.knownIds !== undefined;
    return policy;
  }
}
