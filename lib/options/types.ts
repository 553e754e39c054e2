import { codecAdvice, libraryAdvice } from '../values/advice.js';
import type { CacheType } from '../values/cache-type.interface.js';
import { hasPrivateState } from '../values/hidden-state.js';
import { classOf, isCodec } from '../values/value-types.js';
import { isObject } from '../runtime/objects.js';
import * as parse from './parsers.js';
import type { Parser, Place } from './parsers.js';

/** Parses the `types` option. */
export const types: Parser<CacheType[]> = (value, place) => {
  if (!Array.isArray(value)) throw parse.invalid(place, 'an array of classes', value);
  return value.map((type, index) => cacheType(type, { ...place, option: `types[${index}]` }));
};

const codec = parse.options(
  { name: parse.text, type: parse.callback, encode: parse.callback, decode: parse.callback },
  ['name', 'type', 'encode', 'decode'],
);

function cacheType(value: unknown, place: Place): CacheType {
  if (isObject(value)) return codec(value, place) as CacheType;
  if (typeof value !== 'function' || !value.prototype || !value.name) {
    throw parse.invalid(place, 'a named class or { name, type, encode, decode }', value);
  }
  if (hasPrivateState(value.prototype as object)) {
    const { name, line, fix } = libraryAdvice(value.prototype as object) ?? codecAdvice(value.name);
    const listing = line ? `List it as ${line(name)}.` : `It is ${name}.`;
    throw parse.misconfigured(place, `has private or native state. ${listing} ${fix ?? ''}`.trim());
  }
  return value;
}

/** The module's `defaults.types`, once merged: they may be many, and `getOrLoad` merges per call. */
const merged = new WeakMap<readonly CacheType[], readonly CacheType[]>();
const NONE: readonly CacheType[] = [];

/** Adds a policy's own types to the defaults. */
export function mergeTypes(
  defaults: readonly CacheType[] = NONE,
  own: readonly CacheType[] = NONE,
  owner: string,
): readonly CacheType[] {
  if (own.length > 0) return oneForEachName([...defaults, ...own], owner);
  if (!merged.has(defaults)) merged.set(defaults, oneForEachName(defaults, owner));
  return merged.get(defaults)!;
}

/** The name is all that an entry keeps of a class. */
function oneForEachName(listed: readonly CacheType[], owner: string): CacheType[] {
  const byName = new Map<string, CacheType>();
  for (const type of listed) {
    const rival = byName.get(type.name);
    if (rival && (classOf(rival) !== classOf(type) || isCodec(rival) !== isCodec(type))) {
      const fix = 'Give one its own name: { name, type, encode, decode }.';
      throw parse.misconfigured({ owner, option: 'types' }, `lists ${type.name} twice. ${fix}`);
    }
    byName.set(type.name, type);
  }
  return [...byName.values()];
}
