import { CacheConfigError } from '../errors.js';
import * as parse from './parsers.js';
import type { Settings } from './settings.js';

/** `null` is the shared scope. */
export type Scope = string | null;

const OF_MODULE = { owner: 'CacheGuardModule', option: 'scope()' };

export const scopeName: parse.Parser<Scope> = (value, place) => {
  if (typeof value === 'string' || value === null) return value;
  // `Number(undefined)` is a lost tenant: as 'NaN' it would be one scope for all of them.
  if (typeof value === 'bigint' || (typeof value === 'number' && Number.isFinite(value))) {
    return String(value);
  }
  throw parse.invalid(place, 'a string, or null for the shared scope', value);
};

/** The scope that was given, or else the running code's; `undefined` if its context is lost. */
export function findScope({ scope }: Settings, given?: Scope): Scope | undefined {
  if (given !== undefined) return given;
  const current = scope ? scope() : null;
  return current === undefined ? undefined : scopeName(current, OF_MODULE);
}

/** For operations on keys: in the wrong scope they would succeed, and do nothing. */
export function requireScope(settings: Settings, owner: string, given?: Scope): Scope {
  const scope = findScope(settings, given);
  if (scope !== undefined) return scope;
  throw new CacheConfigError(
    `${owner}: the module's \`scope\` gave undefined, so the key's owner is unknown. ` +
      "Run it in a tenant's context, or pass { scope } to CacheGuardService.",
  );
}
