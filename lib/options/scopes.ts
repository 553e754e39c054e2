import { CacheConfigError } from '../errors.js';
import { isObject } from '../runtime/objects.js';
import * as parse from './parsers.js';

/** `null` is the shared scope. */
export type Scope = string | null;

/** The module's settings, as far as they say whose call it is. */
type Scoped = { readonly scope: (() => unknown) | undefined };

const OF_MODULE = { owner: 'CacheGuardModule', option: 'scope()' };

export const scopeName: parse.Parser<Scope> = (value, place) => {
  if (typeof value === 'string' || value === null) return value;
  // `Number(undefined)` is a lost tenant: as 'NaN' it would be one scope for all of them.
  if (typeof value === 'bigint' || (typeof value === 'number' && Number.isFinite(value))) {
    return String(value);
  }
  throw parse.invalid(place, 'a string, or null for the shared scope', value);
};

/** A role and settings of PostgreSQL, by their names in lower case. */
export type Session = Record<string, string>;

/** Parses what the `session` option gives. A lost tenant must never become a shared entry. */
export const session: parse.Parser<Session | undefined> = (value, place) => {
  // A promise or a Map has no fields, so it would pass for an empty session.
  if (!isObject(value) || Object.prototype.toString.call(value) !== '[object Object]') {
    throw parse.invalid(place, "an object such as { role: 'member', 'app.tenant': id }", value);
  }
  const settings = new Map<string, string>();
  for (const [given, setting] of Object.entries(value)) {
    const name = given.toLowerCase();
    const ofSetting = { ...place, option: `${place.option}.${given}` };
    if (settings.has(name)) throw parse.misconfigured(ofSetting, 'is given twice. Remove one.');
    settings.set(name, settingText(setting, ofSetting));
  }
  if (settings.size === 0) return undefined;
  return Object.fromEntries([...settings].sort(([a], [b]) => (a < b ? -1 : 1)));
};

const settingText: parse.Parser<string> = (value, place) => {
  if (value === null) return '';
  if (typeof value === 'string') return value;
  if (typeof value === 'boolean' || typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && Number.isFinite(value)) return String(value);
  throw parse.invalid(place, 'text, a number or a boolean, or null if it is not set', value);
};

/** The scope that was given, or else the running code's; `undefined` if its context is lost. */
export function findScope({ scope }: Scoped, given?: Scope): Scope | undefined {
  if (given !== undefined) return given;
  if (!scope) return null;
  const current = scope();
  return current === undefined ? undefined : scopeName(current, OF_MODULE);
}

/** For operations on keys: in the wrong scope they would succeed, and do nothing. */
export function requireScope(settings: Scoped, owner: string, given?: Scope): Scope {
  const scope = findScope(settings, given);
  if (scope !== undefined) return scope;
  throw new CacheConfigError(
    `${owner}: the module's \`scope\` gave undefined, so the key's owner is unknown. ` +
      "Run it in a tenant's context, or pass { scope } to CacheGuardService.",
  );
}
