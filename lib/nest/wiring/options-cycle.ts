import type { ModulesContainer } from '@nestjs/core';
import { CacheConfigError } from '../../errors.js';
import { dependenciesOf, type Provider, providersOf } from './providers.js';
import { CACHE_GUARD_OPTIONS } from './registrations.js';

/**
 * Throws if the module's options wait for a provider that waits for them, such as one that injects
 * `CacheGuardService`. Before version 12, Nest misses a cycle this long, and the boot never ends.
 */
export function refuseOptionsCycle(modules: ModulesContainer): void {
  for (const options of providersOf(modules).filter(({ token }) => token === CACHE_GUARD_OPTIONS)) {
    const cycle = pathBetween(options, options, new Set());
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

/** The providers that lead from `start` to `end`, if it waits for `end`. */
function pathBetween(start: Provider, end: Provider, seen: Set<Provider>): Provider[] | undefined {
  for (const next of dependenciesOf(start)) {
    if (next === end) return [];
    // Nest waits neither for a provider that it has made, nor for one that uses `forwardRef`.
    if (next.initTime !== undefined || next.forwardRef || seen.has(next)) continue;
    const rest = pathBetween(next, end, seen.add(next));
    if (rest) return [next, ...rest];
  }
  return undefined;
}
