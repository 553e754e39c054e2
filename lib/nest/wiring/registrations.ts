import type { ModulesContainer } from '@nestjs/core';
import { isDeepStrictEqual } from 'node:util';
import { CacheConfigError } from '../../errors.js';
import { Settings } from '../../options/settings.js';
import type { Fields } from '../../runtime/objects.js';
import { IN_PROCESS } from '../../store/redis/redis-source.js';
import { pathFrom, type Provider, providersOf } from './instances.js';

/** The injection token of the module's options: in a test, `overrideProvider` replaces them. */
export const CACHE_GUARD_OPTIONS = 'nestjs-cache-guard:options';

/** Throws if the module's registrations are not one cache. No value is shown: it may be a password. */
export function refuseRivals(modules: ModulesContainer, own: Settings): void {
  const [first = {}, ...others] = providersOf(modules)
    .filter(({ token, host }) => token === CACHE_GUARD_OPTIONS && host!.providers.has(Settings))
    .map(({ instance }) => instance as Fields);
  const differing = Object.keys(Object.assign({}, first, ...others) as Fields).filter((name) =>
    others.some((options) => !isDeepStrictEqual(options[name], first[name])),
  );
  if (others.length === 0 || (differing.length === 0 && own.redis !== IN_PROCESS)) return;
  const why =
    differing.length > 0 ? `They differ in ${differing.join(', ')}` : 'Each has its own store';
  throw new CacheConfigError(
    `CacheGuardModule is registered ${others.length + 1} times, as separate caches. ${why}. ` +
      'An eviction in one would miss the entries of another. Import the module once; in a test, ' +
      'replace its options with overrideProvider(CACHE_GUARD_OPTIONS).',
  );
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
