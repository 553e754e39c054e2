import { isDeepStrictEqual } from 'node:util';
import type { CacheType } from './cache-type.js';
import { hidesState } from './hidden-state.js';
import { ARRAY, Kinds, MAP, OBJECT } from './kinds.js';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';

/** The path of the value as a whole. */
export const WHOLE = 'result';

const MAX_PATHS = 10;
const LONGEST_PATH = 200;
/** An object with more keys than a table has columns is taken for a dictionary. */
const MAX_FIELDS = 100;
/** Passes `unit_price` and `addressLine2`, and no id, token, address or date. */
const FIELD_NAME = /^[A-Za-z_$]{1,40}\d{0,2}$/;

/**
 * Where two decoded values differ, such as `result.items[].price`. Paths are logged, so a key that
 * may be data is written as `*`.
 */
export function differences(one: unknown, other: unknown, types: readonly CacheType[]): string[] {
  const comparison = new Comparison(Kinds.with(types));
  comparison.compare(one, other, WHOLE);
  return [...comparison.paths];
}

class Comparison {
  readonly paths = new Set<string>();
  /** A custom serializer may restore cycles. */
  private readonly compared = new Map<object, object>();

  constructor(private readonly kinds: Kinds) {}

  compare(one: unknown, other: unknown, path: string): void {
    if (Object.is(one, other) || this.paths.size >= MAX_PATHS) return;
    if (!isObject(one) || !isObject(other) || prototypeOf(one) !== prototypeOf(other)) {
      return this.add(path);
    }
    if (this.compared.get(one) === other) return;
    this.compared.set(one, other);

    const kind = this.kinds.of(one);
    if (kind !== this.kinds.of(other)) this.add(path);
    else if (kind === ARRAY) this.lists(one as never, other as never, path);
    else if (kind?.codec) this.asWhole(kind.items!(one), kind.items!(other), path);
    else if (kind === MAP) this.maps(one as never, other as never, `${path}.*`);
    else if (kind ? !kind.items && !kind.data : !hidesState(one)) this.fields(one, other, path);
    else if (!isDeepStrictEqual(one, other)) this.add('has' in one ? `${path}.*` : path);
  }

  /** One row more would shift the rest, and every field would seem to differ. */
  private lists(one: unknown[], other: unknown[], path: string): void {
    if (one.length !== other.length) return this.add(`${path}.length`);
    one.forEach((item, index) => this.compare(item, other[index], `${path}[]`));
  }

  /** Their order counts only where the keys are objects, which cannot be looked up. */
  private maps(one: Map<unknown, unknown>, other: Map<unknown, unknown>, path: string): void {
    const isAlike = one.size === other.size && [...one.keys()].every((key) => other.has(key));
    if (!isAlike) return this.asWhole([...one], [...other], path);
    for (const [key, value] of one) this.compare(value, other.get(key), path);
  }

  private fields(one: Fields, other: Fields, path: string): void {
    const keys = [...new Set([...Object.keys(one), ...Object.keys(other)])];
    const isDictionary =
      this.kinds.of(one)?.name === OBJECT.name && mayBeDictionary(one, other, keys);
    for (const key of keys) {
      const name = !isDictionary && FIELD_NAME.test(key) ? key : '*';
      this.compare(one[key], other[key], `${path}.${name}`);
    }
  }

  private asWhole(one: unknown, other: unknown, path: string): void {
    const inner = new Comparison(this.kinds);
    inner.compare(one, other, path);
    if (inner.paths.size > 0) this.add(path);
  }

  private add(path: string): void {
    if (this.paths.size < MAX_PATHS) this.paths.add(path.slice(0, LONGEST_PATH));
  }
}

/** Nothing marks a plain object as a dictionary, so any sign of one is enough. */
function mayBeDictionary(one: Fields, other: Fields, keys: string[]): boolean {
  if (prototypeOf(one) === null || keys.length > MAX_FIELDS) return true;
  const isField = (key: string): boolean =>
    FIELD_NAME.test(key) && Object.hasOwn(one, key) && Object.hasOwn(other, key);
  if (!keys.every(isField)) return true;
  const shapes = new Set(keys.map((key) => shapeOf(one[key])));
  return keys.length > 1 && shapes.size === 1 && !shapes.has(undefined);
}

function shapeOf(value: unknown): string | undefined {
  if (Array.isArray(value)) return '[]';
  return isObject(value) ? Object.keys(value).join() || undefined : undefined;
}
