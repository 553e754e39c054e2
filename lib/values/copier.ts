import { types as is } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import { type CacheType, isCodec, type TypeCodec } from './cache-type.js';
import { extraProperty, hidesState } from './hidden-state.js';
import { ARRAY, type Kind, Kinds, MAX_DEPTH, OBJECT } from './kinds.js';
import { libraryAdvice } from './refusal.js';

/** Copies the one value that it was made for. It knows where the objects in that value are. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- each is made for its own value
export type Copier = (source: any) => unknown;

/**
 * V8 copies an object as one block only at a spread that has met four shapes or fewer; after that
 * it goes field by field, at half the speed. So objects are dealt out by their number of fields.
 */
const SPREADS: readonly Copier[] = [
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
  (source: Fields) => ({ ...source }),
];

/** V8 turns an object into a hash table, which is slow to copy, when more are assigned to it. */
const MAX_ASSIGNED_FIELDS = 16;

const copyPrimitive: Copier = (source: unknown) => source;
const copyItems: Copier = (source: unknown[]) => source.slice();
/** The faster way to copy an instance, but it would run a setter of the class. */
const assignFields: Copier = (source: Fields) =>
  Object.assign(Object.create(prototypeOf(source)) as Fields, source);
const defineFields: Copier = (source: Fields) =>
  Object.setPrototypeOf({ ...source }, prototypeOf(source)) as Fields;

/**
 * Makes the copier of one decoding. A copy equals a new decoding, and is several times cheaper.
 * The value must be decoded with `types`, whose codecs note what they made each instance from.
 */
export class CopierBuilder {
  readonly types: readonly CacheType[];
  private readonly kinds: Kinds;
  private readonly madeByCodecs = new Map<unknown, Copier | undefined>();
  /** Only a replaced serializer can give what a copy would lose, so only its values are checked. */
  private readonly checked: Set<object> | undefined;

  constructor(types: readonly CacheType[], isSerializerReplaced: boolean) {
    this.kinds = Kinds.with(types);
    this.checked = isSerializerReplaced ? new Set() : undefined;
    this.types = types.some(isCodec)
      ? types.map((type) => (isCodec(type) ? this.watch(type) : type))
      : types;
  }

  /** Whether a copy runs a codec's `decode`, and so can throw. */
  get runsCodecs(): boolean {
    return this.madeByCodecs.size > 0;
  }

  /** There is none for what only a replaced serializer gives, such as a cycle. */
  copierOf(value: unknown, depth = 0): Copier | undefined {
    if (!isObject(value)) return copyPrimitive;
    if (depth > MAX_DEPTH || this.checked?.has(value)) return undefined;
    this.checked?.add(value);
    if (this.madeByCodecs.has(value)) return this.madeByCodecs.get(value);
    const kind = this.kinds.of(value);
    if (!kind || kind.codec || (this.checked && !isCopyable(value, kind))) return undefined;
    if (kind.data) return kind.copy ?? remake(kind.restore, kind.data(value), copyPrimitive);
    if (!kind.items) return this.fields(value, kind, depth);
    const items = kind.items(value);
    const copy = this.deep(copyItems, items as never, [...items.keys()], depth);
    if (kind === ARRAY || !copy) return copy;
    return remake(kind.restore, items, copy === copyItems ? copyPrimitive : copy);
  }

  private watch(codec: TypeCodec): TypeCodec {
    const decode = (stored: unknown): unknown => {
      const copy = this.copierOf(stored);
      // The instance may keep or edit what it is given, so `stored` itself is given to none.
      const instance: unknown = codec.decode(copy ? copy(stored) : stored);
      this.madeByCodecs.set(instance, copy && remake(codec.decode.bind(codec), stored, copy));
      return instance;
    };
    return { ...codec, decode };
  }

  private fields(value: Fields, kind: Kind, depth: number): Copier | undefined {
    const keys = Object.keys(value);
    if (kind === OBJECT)
      return this.deep(SPREADS[keys.length % SPREADS.length]!, value, keys, depth);
    const prototype = prototypeOf(value);
    const canAssign =
      !prototype || (keys.length <= MAX_ASSIGNED_FIELDS && !keys.some((key) => key in prototype));
    return this.deep(canAssign ? assignFields : defineFields, value, keys, depth);
  }

  private deep(
    shallow: Copier,
    value: Fields,
    keys: (string | number)[],
    depth: number,
  ): Copier | undefined {
    // `filter` leaves room to grow, which the copier would keep alive.
    const nested = keys.filter((key) => isObject(value[key])).slice();
    if (nested.length === 0) return shallow;
    const copiers = nested.map((key) => this.copierOf(value[key], depth + 1));
    return copiers.every((copier) => copier !== undefined)
      ? deepen(shallow, nested, copiers)
      : undefined;
  }
}

function isCopyable(value: object, kind: Kind): boolean {
  const fields = (kind.items ?? kind.data) ? 0 : Object.keys(value).length;
  if (extraProperty(value, kind, fields)) return false;
  return !kind.listed || (Object.isExtensible(value) && !hidesState(value));
}

// These closures are made outside the builder, so that a copier does not keep it alive.

function remake(restore: Copier, stored: unknown, copy: Copier): Copier {
  return () => restore(copy(stored));
}

function deepen(shallow: Copier, keys: (string | number)[], copiers: Copier[]): Copier {
  if (shallow === copyItems) {
    // The same loop as below: V8 is faster when one line does not meet both indexes and names.
    return (source: Fields) => {
      const copy = copyItems(source) as Fields;
      for (let index = 0; index < keys.length; index++) {
        const key = keys[index]!;
        copy[key] = copiers[index]!(source[key]);
      }
      return copy;
    };
  }
  return (source: Fields) => {
    const copy = shallow(source) as Fields;
    for (let index = 0; index < keys.length; index++) {
      const key = keys[index]!;
      copy[key] = copiers[index]!(source[key]);
    }
    return copy;
  };
}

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
  const copies = new Map<object, unknown>();
  const copy = (source: unknown): unknown => {
    if (!isObject(source)) return source;
    if (copies.has(source)) return copies.get(source);
    if (copies.size > MAX_OBJECTS || is.isProxy(source)) throw new Error('It cannot be read.');
    const kind = kinds.of(source);
    if (kind?.items ?? kind?.data) {
      if (!kind.codec && extraProperty(source, kind)) throw new Error('It has hidden state.');
      const made: unknown = kind.restore(kind.items?.(source).map(copy) ?? kind.data!(source));
      return copies.set(source, made).get(source);
    }
    if (!kind || kind.listed) {
      const advice = libraryAdvice(prototypeOf(source)!);
      // A Decimal and its like are values that never change.
      if (advice?.line) return source;
      const isBound = Object.values(source).some((field) => typeof field === 'function');
      if (advice || isBound || hidesState(source)) throw new Error('It has hidden state.');
    }
    // Known before its fields are copied, since they may lead back to it.
    const made = Object.create(prototypeOf(source)) as object;
    copies.set(source, made);
    for (const key of Reflect.ownKeys(source)) {
      const property = Object.getOwnPropertyDescriptor(source, key)!;
      if ('value' in property) property.value = copy(property.value);
      Object.defineProperty(made, key, property);
    }
    return made;
  };
  try {
    return { value: copy(value) };
  } catch {
    return undefined;
  }
}
