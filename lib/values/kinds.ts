import { types as is } from 'node:util';
import { classNameOf, type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import { type CacheType, classOf, isCodec, type TypeCodec } from './cache-type.js';

/* eslint-disable @typescript-eslint/no-explicit-any -- each kind is given only its own values */

export const MAX_DEPTH = 100;
/** Starts the mark of a listed class, which may have the name of a built-in. */
export const LISTED = '@';

/**
 * One sort of object: what it consists of, and how to make it again. Whatever stores, copies,
 * freezes, measures, compares or spells a value asks its kind, so a new kind is added only here.
 *
 * It consists of `data` if it holds no other values, else of `items`, else of its own fields.
 */
export interface Kind<T = any> {
  /** The name of its class. */
  readonly name: string;
  /** What stands for it in a payload: `''` if JSON says it all. */
  readonly mark: string;
  /** Its state as JSON. */
  readonly data?: (value: T) => string | number | number[];
  /** The values that it holds, in an array that must not be changed. */
  readonly items?: (value: T) => readonly unknown[];
  /** How many items or bytes it has at least. Limits ask this before the work that they bound. */
  readonly count?: (value: T) => number;
  /** Makes a value from its data, items or fields. Only an array and an object keep what they get. */
  readonly restore: (stored: any) => T;
  /** A quicker way to copy one that consists of data. */
  readonly copy?: (value: T) => T;
  /** What it takes on V8's 64-bit heap, without its items. */
  readonly bytes?: (value: T) => number;
  /** The methods that change it though it is frozen. */
  readonly mutators?: readonly string[];
  /** An own property that its data includes. */
  readonly property?: string;
  /** Set for a line of `types`. */
  readonly listed?: CacheType;
  readonly codec?: TypeCodec;
}

const same = <T>(value: T): T => value;
const lengthOf = ({ length }: ArrayLike<unknown>): number => length;
const tableBytes = ({ size }: { size: number }): number => 200 + 56 * size;

export const OBJECT: Kind<Fields> = { name: 'Object', mark: '', restore: same };

const DICTIONARY: Kind<Fields> = {
  name: 'Object',
  mark: 'dictionary',
  restore: (fields: Fields) => Object.setPrototypeOf(fields, null) as Fields,
};

export const ARRAY: Kind<unknown[]> = {
  name: 'Array',
  mark: '',
  items: same,
  count: lengthOf,
  restore: same,
};

/** An array with holes, such as `byId[id] = row` makes: its length, then each index and item. */
const SPARSE_ARRAY: Kind<unknown[]> = {
  name: 'Array',
  mark: 'sparse',
  items(array) {
    const items: unknown[] = [array.length];
    for (const key of Object.keys(array)) items.push(Number(key), array[key as never]);
    return items;
  },
  count: (array) => 2 * Object.values(array).length,
  restore(items: number[]) {
    // To set `length` would allocate every hole.
    const array: unknown[] = Object.assign([], { [items[0]! - 1]: 0 });
    Reflect.deleteProperty(array, items[0]! - 1);
    for (let at = 1; at < items.length; at += 2) array[Number(items[at])] = items[at + 1];
    return array;
  },
};

const SET: Kind<Set<unknown>> = {
  name: 'Set',
  mark: 'Set',
  items: (set) => [...set],
  count: (set) => set.size,
  restore(items: unknown[]) {
    const set = new Set<unknown>();
    for (const item of items) set.add(item);
    return set;
  },
  bytes: tableBytes,
  mutators: ['add', 'delete', 'clear'],
};

/** Its items are each key, then its value. */
export const MAP: Kind<Map<unknown, unknown>> = {
  name: 'Map',
  mark: 'Map',
  items(map) {
    const items: unknown[] = [];
    for (const [key, value] of map) items.push(key, value);
    return items;
  },
  count: (map) => 2 * map.size,
  restore(items: unknown[]) {
    const map = new Map<unknown, unknown>();
    for (let at = 0; at < items.length; at += 2) map.set(items[at], items[at + 1]);
    return map;
  },
  bytes: tableBytes,
  mutators: ['set', 'delete', 'clear'],
};

const DATE: Kind<Date> = {
  name: 'Date',
  mark: 'Date',
  data: (date) => date.getTime(),
  restore: (time: number | null) => new Date(time ?? NaN),
  copy: (date) => new Date(date.getTime()),
  // When it is frozen, with its mutators hidden.
  bytes: () => 264,
  mutators: Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith('set')),
};

/** SQL Server's driver keeps the digits after the milliseconds in a hidden property. */
const PRECISE_DATE: Kind<Date & { nanosecondsDelta?: number }> = {
  ...DATE,
  mark: 'precise Date',
  property: 'nanosecondsDelta',
  data: (date) => [date.getTime(), date.nanosecondsDelta!],
  restore: ([time, value]: [number | null, number]) =>
    Object.defineProperty(DATE.restore(time), 'nanosecondsDelta', { value }),
  copy: undefined,
};

const BYTES: Kind<Uint8Array> = {
  name: 'Uint8Array',
  mark: 'Uint8Array',
  data: ({ buffer, byteOffset, length }) =>
    Buffer.from(buffer, byteOffset, length).toString('base64'),
  count: lengthOf,
  restore: (text: string) => new Uint8Array(Buffer.from(text, 'base64')),
  copy: (bytes) => new Uint8Array(bytes),
  bytes: ({ byteLength }) => 200 + byteLength,
};

const BUFFER: Kind<Uint8Array> = {
  ...BYTES,
  name: 'Buffer',
  mark: 'Buffer',
  restore(text: string) {
    const bytes = Buffer.from(text, 'base64');
    if (bytes.length === bytes.buffer.byteLength) return bytes;
    // A small Buffer is a part of Node's pool, and an entry in memory would keep all of that alive.
    const own = Buffer.alloc(bytes.length);
    own.set(bytes);
    return own;
  },
  copy: (bytes) => Buffer.from(bytes),
};

const BUILT_INS = [DICTIONARY, SPARSE_ARRAY, SET, MAP, DATE, PRECISE_DATE, BYTES, BUFFER];
const BY_MARK = new Map<string, Kind>(BUILT_INS.map((kind) => [kind.mark, kind]));

/** The built-in kind that an object is or extends. Under jest, `instanceof` would not tell. */
export function baseKindOf(value: object): Kind | undefined {
  if (Array.isArray(value)) return hasHoles(value) ? SPARSE_ARRAY : ARRAY;
  // The checks of `util.types` are slow, so cheaper ones come first.
  if ('getTime' in value && is.isDate(value)) {
    return 'nanosecondsDelta' in value ? PRECISE_DATE : DATE;
  }
  if (ArrayBuffer.isView(value)) return Buffer.isBuffer(value) ? BUFFER : BYTES;
  if (!('size' in value)) return undefined;
  return is.isMap(value) ? MAP : is.isSet(value) ? SET : undefined;
}

function hasHoles(array: unknown[]): boolean {
  if (!array.includes(undefined)) return false;
  for (let index = 0; index < array.length; index++) if (!(index in array)) return true;
  return false;
}

/** The built-in kind of which an object is a direct instance, if any. */
export function kindOf(value: object): Kind | undefined {
  const prototype = prototypeOf(value);
  if (prototype === Object.prototype) return OBJECT;
  if (prototype === null) return DICTIONARY;
  const kind = baseKindOf(value) ?? (prototypeOf(prototype) ? undefined : OBJECT);
  if (!kind) return undefined;
  const isDirect =
    prototype === Array.prototype ||
    prototype === Date.prototype ||
    (Object.hasOwn(prototype, 'constructor') && kind.name === classNameOf(value));
  return isDirect ? kind : undefined;
}

/** The values that an object holds. One of no kind is taken to consist of its fields. */
export function partsOf(value: Fields, kind: Kind | undefined): readonly unknown[] {
  return kind?.items?.(value) ?? (kind?.data ? [] : Object.values(value));
}

/** Visits each object in a value once. `visit` returns the parts to go on with. */
export function walk(value: unknown, visit: (object: Fields) => readonly unknown[]): void {
  if (!isObject(value)) return;
  // A set visits what is added while it is walked.
  const objects = new Set<Fields>().add(value);
  for (const object of objects) {
    for (const part of visit(object)) if (isObject(part)) objects.add(part);
  }
}

function listedKind(listed: CacheType, prototype: object): Kind {
  const [name, mark] = [listed.name, LISTED + listed.name];
  if (!isCodec(listed)) {
    const restore = (fields: Fields): unknown => {
      // A codec stores its data in an array, and a class only if it extends `Array`.
      const extendsArray = prototype instanceof Array;
      if (Array.isArray(fields) === extendsArray) return Object.setPrototypeOf(fields, prototype);
      throw new Error(
        `The entry holds a ${name} that a codec stored, and \`types\` lists the class.`,
      );
    };
    return { name, mark, listed, restore };
  }
  const items = (value: unknown): unknown[] => [listed.encode(value)];
  const restore = (stored: unknown[]): unknown => listed.decode(stored[0]);
  return { name, mark, listed, codec: listed, items, restore };
}

const indexes = new WeakMap<readonly CacheType[], Kinds>();

/** The built-in kinds and those of `types`, which may list every entity of an application. */
export class Kinds {
  private static readonly BUILT_IN = new Kinds([]);
  private readonly byMark = new Map<string, Kind>();
  private readonly byPrototype = new Map<object | null, Kind>();
  private readonly length: number;

  private constructor(types: readonly CacheType[]) {
    this.length = types.length;
    // Backwards, so that the first of two lines for a class wins.
    for (const type of types.toReversed()) {
      const prototype = classOf(type).prototype as object;
      const kind = listedKind(type, prototype);
      this.byMark.set(kind.mark, kind);
      this.byPrototype.set(prototype, kind);
    }
  }

  static with(types: readonly CacheType[]): Kinds {
    if (types.length === 0) return Kinds.BUILT_IN;
    let kinds = indexes.get(types);
    if (kinds?.length !== types.length) indexes.set(types, (kinds = new Kinds(types)));
    return kinds;
  }

  /** There is none for an instance of a class that is not listed. */
  of(value: object): Kind | undefined {
    return (this.length > 0 && this.byPrototype.get(prototypeOf(value))) || kindOf(value);
  }

  ofMark(mark: string): Kind | undefined {
    return this.byMark.get(mark) ?? BY_MARK.get(mark);
  }
}
