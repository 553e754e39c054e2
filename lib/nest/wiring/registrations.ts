import type { ModulesContainer } from '@nestjs/core';
import { isDeepStrictEqual } from 'node:util';
import { CacheConfigError } from '../../errors.js';
import { Settings } from '../../options/settings.js';
import { IN_PROCESS, isClient, type RedisSource } from '../../store/redis/redis-source.js';
import { pathFrom, type Provider, providersOf } from './instances.js';

/** The injection token of the module's options: in a test, `overrideProvider` replaces them. */
export const CACHE_GUARD_OPTIONS = 'nestjs-cache-guard:options';

/** What is wrong, if the module's registrations are not one cache. */
export function rivalRegistrations(modules: ModulesContainer, own: Settings): string | undefined {
  const all = [...modules.values()].filter(({ providers }) => providers.has(Settings));
  const settings = all.map(({ providers }) => providers.get(Settings)!.instance as Settings);
  const given = all.map(({ providers }) => providers.get(CACHE_GUARD_OPTIONS)?.instance);
  if (all.length === 1) return undefined;
  const areAlike = given.every((options) => isDeepStrictEqual(options, given[0]));
  if (areAlike && own.redis !== IN_PROCESS) return undefined;
  const names = settings.map(({ redis, namespace }) => `'${namespace}' on ${serverOf(redis)}`);
  return (
    `CacheGuardModule is registered ${all.length} times, as separate caches: namespace ` +
    `${names.join(', and ')}. An eviction in one would miss the entries of another. ` +
    'Import the module once; in a test, replace its options with ' +
    'overrideProvider(CACHE_GUARD_OPTIONS).'
  );
}

/** Without the user, the password or a query, which may hold one. */
function serverOf(source: RedisSource): string {
  if (source === IN_PROCESS) return `'${IN_PROCESS}'`;
  if (typeof source === 'string') return source.replace(/\?.*/s, '').replace(/\/\/.*@/s, '//');
  if (isClient(source) && source.isCluster) return 'a Cluster';
  const options: unknown = isClient(source) ? source.options : source;
  const { name, path, host = 'localhost', port = 6379, db = 0 } = options as Address;
  return `${name ?? path ?? `${host}:${port}`}/${db}`;
}

interface Address {
  /** The primary's name, under Sentinel. */
  name?: string;
  path?: string;
  host?: string;
  port?: number;
  db?: number;
}

/**
 * Throws if the module's options wait for a provider that waits for them, such as one that injects
 * `CacheGuardService`. Before version 12, Nest misses a cycle this long, and the boot never ends.
 */
export function refuseOptionsCycle(modules: ModulesContainer): void {
  // Nest waits neither for a provider that it has made, nor for one that uses `forwardRef`.
  const isAwaited = (next: Provider): boolean => next.initTime === undefined && !next.forwardRef;
  for (const options of providersOf(modules).filter(({ token }) => token === CACHE_GUARD_OPTIONS)) {
    const cycle = pathFrom([options], (next) => next === options, isAwaited)?.slice(0, -1);
    if (!cycle) continue;
    const firstOfOurs = cycle.findIndex(({ token }) => options.host!.exports.has(token));
    const names = cycle.slice(0, firstOfOurs + 1).map(({ name }) => String(name));
    throw new CacheConfigError(
      `CacheGuardModule: its options need ${names.join(', which needs ')}, which needs the ` +
        'options. A provider that forRootAsync injects may use @HotCache and @HotCacheEvict; it ' +
        "must get the module's services later, from ModuleRef.",
    );
  }
}
