import type { CacheType } from '../envelope/cache-type.interface.js';
import { classOf, isCodec } from '../envelope/value-types.js';
import { hidesState, isObject } from '../runtime/objects.js';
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
  if (hidesState(value.prototype as object)) {
    const line = `{ name: '${value.name}', type: ${value.name}, encode, decode }`;
    throw parse.misconfigured(place, `has private or native state. List it as ${line}.`);
  }
  return value;
}

/** One type for each name, since the name is all that an entry keeps of it. */
export function mergeTypes(listed: CacheType[], owner: string): CacheType[] {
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
