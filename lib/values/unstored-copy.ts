import { types as is } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import { libraryAdvice } from './advice.js';
import type { CacheType } from './cache-type.interface.js';
import { extraProperty, hidesState } from './hidden-state.js';
import { ARRAY, type Kind, Kinds, MAP } from './kinds.js';

/** An object that leads to more than this is taken to lead to the whole application. */
const MAX_OBJECTS = 2_000_000;

/**
 * A copy of a result that could not be stored, for another caller of its load, who must not see what
 * the first does to it. Nothing if a copy could differ from it, as that of an ORM's document would.
 */
export function copyUnstored(
  value: unknown,
  types: readonly CacheType[],
): { value: unknown } | undefined {
  const kinds = Kinds.with(types);
  const copies = new Map<Fields, object>();
  const copyOf = (part: unknown): unknown => {
    if (!isObject(part)) return part;
    if (copies.size > MAX_OBJECTS) throw new Error('It is too large.');
    if (!copies.has(part)) copies.set(part, begin(part, kinds.of(part)));
    return copies.get(part);
  };
  try {
    const root = copyOf(value);
    // A Map visits what is added while it is walked, so a cycle or any depth is no trouble.
    for (const [source, copy] of copies) {
      if (copy !== source) fill(source, copy, kinds.of(source), copyOf);
    }
    return { value: root };
  } catch {
    return undefined;
  }
}

/** A copy that still lacks its parts. Throws if there can be none. */
function begin(source: Fields, kind: Kind | undefined): object {
  if (is.isProxy(source)) throw new Error('It is a proxy.');
  if (kind?.data) return kind.restore(kind.data(source)) as object;
  if (kind?.codec) return kind.restore(kind.items!(source)) as object;
  if (kind?.items) return Array.isArray(source) ? [] : (kind.restore([]) as object);
  const prototype = prototypeOf(source);
  if (!kind || kind.listed) {
    const advice = libraryAdvice(prototype!);
    // A Decimal and its like are values that never change.
    if (advice?.line) return source;
    // A function in a field is most often bound to the first instance.
    const isBound = Object.values(source).some((field) => typeof field === 'function');
    if (advice || isBound || hidesState(source)) throw new Error('It has hidden state.');
  }
  return Object.create(prototype) as object;
}

function fill(
  source: Fields,
  copy: object,
  kind: Kind | undefined,
  copyOf: (part: unknown) => unknown,
): void {
  if (kind?.codec) return;
  if (kind?.items && (kind === ARRAY || !Array.isArray(source))) {
    const items = kind.items(source).map(copyOf);
    if (kind === ARRAY) for (const item of items) (copy as unknown[]).push(item);
    else if (kind !== MAP) for (const item of items) (copy as Set<unknown>).add(item);
    else
      for (const [key, item] of MAP.restore(items)) (copy as Map<unknown, unknown>).set(key, item);
  }
  // To list the keys of a long array or of bytes is slow.
  if ((kind === ARRAY || kind?.data) && !extraProperty(source, kind)) return;
  for (const key of Reflect.ownKeys(source)) {
    const property = Object.getOwnPropertyDescriptor(source, key)!;
    if ('value' in property) property.value = copyOf(property.value);
    Object.defineProperty(copy, key, property);
  }
}
