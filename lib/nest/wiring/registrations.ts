import type { ModulesContainer } from '@nestjs/core';
import { isDeepStrictEqual } from 'node:util';
import { Settings } from '../../options/settings.js';
import { IN_PROCESS, isClient, type RedisSource } from '../../store/redis/redis-source.js';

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
