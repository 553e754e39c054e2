import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import type { CacheType, TypeCodec } from './cache-type.interface.js';
import { hasHiddenState } from './lost-state.js';
import { TypeIndex } from './type-index.js';
import { isCodec, keysAndValuesOf, MAX_DEPTH } from './value-types.js';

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
const copyDate: Copier = (source: Date) => new Date(source.getTime());
const copyItems: Copier = (source: unknown[]) => source.slice();
const copyBuffer: Copier = (source: Buffer) => Buffer.from(source);
const copyBytes: Copier = (source: Uint8Array) => new Uint8Array(source);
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
  private readonly listed: TypeIndex;
  private readonly madeByCodecs = new Map<unknown, Copier | undefined>();
  private readonly seen = new Set<object>();

  constructor(types: readonly CacheType[]) {
    this.listed = TypeIndex.of(types);
    this.types = this.listed.hasCodecs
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
    if (this.seen.has(value) || depth > MAX_DEPTH) return undefined;
    this.seen.add(value);
    if (this.madeByCodecs.has(value)) return this.madeByCodecs.get(value);
    switch (prototypeOf(value)) {
      case Object.prototype:
        return this.plain(value, depth);
      case Array.prototype:
        return this.array(value, depth);
      case Date.prototype:
        return copyDate;
      case Buffer.prototype:
        return copyBuffer;
      case Uint8Array.prototype:
        return copyBytes;
      case Set.prototype:
        return this.set(value as object as Set<unknown>, depth);
      case Map.prototype:
        return this.map(value as object as Map<unknown, unknown>, depth);
      default:
        return this.instance(value, depth);
    }
  }

  private watch(codec: TypeCodec): TypeCodec {
    const decode = (stored: unknown): unknown => {
      const copy = this.copierOf(stored);
      // The instance may keep or edit what it is given, so `stored` itself is given to none.
      const instance: unknown = codec.decode(copy ? copy(stored) : stored);
      this.madeByCodecs.set(instance, copy && remake(codec, stored, copy));
      return instance;
    };
    return { ...codec, decode };
  }

  private plain(value: Fields, depth: number): Copier | undefined {
    const keys = Object.keys(value);
    return this.fields(SPREADS[keys.length % SPREADS.length]!, value, keys, depth);
  }

  private array(value: Fields, depth: number): Copier | undefined {
    if (!Array.isArray(value) || Object.keys(value).length !== value.length) return undefined;
    return this.fields(copyItems, value, [...value.keys()], depth);
  }

  private instance(value: Fields, depth: number): Copier | undefined {
    const prototype = prototypeOf(value);
    const keys = Object.keys(value);
    // A spread copies symbols too, but not what a replaced serializer has hidden or sealed.
    const hasHidden = Object.getOwnPropertyNames(value).length > keys.length;
    if (hasHidden || !Object.isExtensible(value)) return undefined;
    if (!prototype) return this.fields(assignFields, value, keys, depth);

    const listed = this.listed.ofInstance(value);
    if (!listed || listed.codec || (keys.length === 0 && hasHiddenState(value))) return undefined;
    const canAssign = keys.length <= MAX_ASSIGNED_FIELDS && !keys.some((key) => key in prototype);
    return this.fields(canAssign ? assignFields : defineFields, value, keys, depth);
  }

  private fields(
    shallow: Copier,
    value: Fields,
    keys: (string | number)[],
    depth: number,
  ): Copier | undefined {
    // `filter` leaves room to grow, which the copier would keep alive.
    const nested = keys.filter((key) => isObject(value[key])).slice();
    if (nested.length === 0) return shallow;
    const children = nested.map((key) => value[key]);
    const copiers = this.all(children, depth);
    return copiers && deepen(shallow, nested, copiers);
  }

  private set(value: Set<unknown>, depth: number): Copier | undefined {
    const copiers = this.all([...value], depth);
    return copiers && setCopier(copiers);
  }

  private map(value: Map<unknown, unknown>, depth: number): Copier | undefined {
    const copiers = this.all(keysAndValuesOf(value), depth);
    return copiers && mapCopier(copiers);
  }

  private all(children: unknown[], depth: number): Copier[] | undefined {
    const copiers = children.map((child) => this.copierOf(child, depth + 1));
    return copiers.every((copier) => copier !== undefined) ? copiers : undefined;
  }
}

// These closures are made outside the builder, so that a copier does not keep it alive.

function remake(codec: TypeCodec, stored: unknown, copy: Copier): Copier {
  return () => codec.decode(copy(stored)) as unknown;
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

function setCopier(copiers: Copier[]): Copier {
  return (source: Set<unknown>) => {
    const copy = new Set<unknown>();
    let index = 0;
    for (const item of source) copy.add(copiers[index++]!(item));
    return copy;
  };
}

function mapCopier(copiers: Copier[]): Copier {
  return (source: Map<unknown, unknown>) => {
    const copy = new Map<unknown, unknown>();
    let index = 0;
    for (const [key, item] of source) copy.set(copiers[index++]!(key), copiers[index++]!(item));
    return copy;
  };
}
