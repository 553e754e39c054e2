import type { Type } from '@nestjs/common';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { isObject } from '../runtime/objects.js';
import type { RedisSource } from '../store/redis/redis-source.js';
import * as parse from './parsers.js';
import type { Parser } from './parsers.js';
import { completePolicy, type PartialPolicy, type Policy, policyWith } from './policy.js';
import { postgres } from './postgres.js';
import { routes } from './routes.js';
import { redisSource } from './redis-source.js';

const OWNER = 'CacheGuardModule';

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
    throw parse.misconfigured(place, 'must be an array of three or more different Redis servers.');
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

const moduleOptions = parse.options(
  {
    redis: redisSource,
    namespace,
    defaults: policyWith({}),
    scope: parse.callback,
    deferEvict: parse.callback,
    redisTimeout: parse.duration({ min: 1, likeSeconds: 9 }),
    lock: parse.options({ lease: leaseDuration, quorum }),
    maxConcurrentLoads: parse.count,
    maxLoadsInOutage: parse.count,
    memory: parse.options({ maxBytes: parse.count }),
    serializer,
    enabled: parse.flag,
    settleTime: parse.duration(),
    routes,
    postgres,
  },
  ['redis'],
);

/** The module's options: checked, complete, and in milliseconds. */
export class Settings {
  readonly redis: RedisSource;
  readonly namespace: string;
  readonly defaults: PartialPolicy;
  readonly scope: (() => unknown) | undefined;
  readonly deferEvict: ((evict: () => Promise<void>) => unknown) | undefined;
  readonly redisTimeout: number;
  readonly lease: number;
  readonly quorum: readonly RedisSource[] | undefined;
  readonly maxConcurrentLoads: number | undefined;
  readonly maxLoadsInOutage: number | undefined;
  readonly maxBytes: number;
  readonly serializer: Type<EnvelopeSerializer>;
  readonly enabled: boolean;
  readonly settleTime: number;
  readonly routes: ReturnType<typeof routes> | undefined;
  readonly postgres: ReturnType<typeof postgres> | undefined;
  /** About options that are valid, and likely not what was meant. */
  readonly warnings: string[] = [];
  /** Whether any policy so far has `knownIds`. */
  usesKnownIds = false;

  constructor(options: unknown) {
    const warn = (warning: string): void => void this.warnings.push(warning);
    const given = moduleOptions(options, { owner: OWNER, option: '', warn });
    this.redis = given.redis as RedisSource;
    this.namespace = given.namespace ?? 'cg';
    this.defaults = given.defaults ?? {};
    this.scope = given.scope;
    this.deferEvict = given.deferEvict;
    this.redisTimeout = given.redisTimeout ?? 250;
    this.lease = given.lock?.lease ?? 5_000;
    this.quorum = given.lock?.quorum;
    this.maxConcurrentLoads = given.maxConcurrentLoads;
    this.maxLoadsInOutage = given.maxLoadsInOutage;
    this.maxBytes = given.memory?.maxBytes ?? 64 * 1024 * 1024;
    this.serializer = given.serializer ?? EnvelopeSerializer;
    this.enabled = given.enabled ?? true;
    this.settleTime = given.settleTime ?? 1_000;
    this.routes = given.routes;
    this.postgres = given.postgres;
  }

  /** A policy with the module's `defaults`. Throws if that leaves it without a `ttl`. */
  policyOf(own: PartialPolicy, owner: string): Policy {
    const policy = completePolicy(own, this, owner);
    this.usesKnownIds ||= policy.knownIds !== undefined;
    return policy;
  }
}
