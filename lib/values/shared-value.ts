import { isObject } from '../runtime/objects.js';
import { type CacheType, isCodec } from './cache-type.js';
import { type Copier, CopierBuilder } from './copier.js';
import { EnvelopeSerializer } from './envelope.serializer.js';
import { baseKindOf, type Kind, Kinds, partsOf, walk } from './kinds.js';

const NONE = Symbol();

/** One payload that many callers read: each gets its own copy, or all get one frozen value. */
export class SharedValue {
  /** The value for the next caller, which no caller has yet. */
  private next: unknown;
  private frozen: unknown = NONE;
  /** The decoding that `copier` copies. No caller ever gets it. */
  private original: unknown = NONE;
  private copier: Copier | undefined;
  private copyCanThrow = false;
  /** Most payloads have one reader, who gets the decoding itself. The second makes a copier. */
  private readers: 'none' | 'one' | 'many' = 'none';

  /** Throws if the payload cannot be decoded. */
  constructor(
    private readonly payload: string,
    private readonly serializer: EnvelopeSerializer,
    private readonly types: readonly CacheType[],
  ) {
    this.next = serializer.decode(payload, types);
  }

  /** An estimate of what it keeps on the heap, as long as its readers agree on `immutable`. */
  get bytes(): number {
    if (this.copier) return heapSize(this.payload) + heapSize(this.original);
    this.prepare(true);
    return heapSize(this.payload) + heapSize(this.frozen === NONE ? this.next : this.frozen);
  }

  /** Decodes for the next `take`. It may throw though it once worked, as when a cipher's key retires. */
  prepare(immutable: boolean): void {
    if (this.next !== NONE || (immutable && this.frozen !== NONE)) return;
    if (!this.copier || this.copyCanThrow) this.next = this.make(immutable);
  }

  /** Makes the next caller's copy now, if that needs no decoding and cannot throw. */
  copyAhead(): void {
    if (this.copier && !this.copyCanThrow && this.next === NONE) this.next = this.make(false);
  }

  /** The shared frozen value, or one that is the caller's own. */
  take(immutable: boolean): unknown {
    if (immutable && this.frozen !== NONE) return this.frozen;
    const value = this.next === NONE ? this.make(immutable) : this.next;
    this.next = NONE;
    if (immutable) {
      deepFreeze(value, Kinds.with(this.types));
      this.frozen = value;
    } else if (this.readers === 'none') {
      this.readers = 'one';
    }
    return value;
  }

  private make(immutable: boolean): unknown {
    if (this.copier) return this.copier(this.original);
    return this.readers === 'one' && !immutable ? this.decodeAndKeep() : this.decode(this.types);
  }

  private decodeAndKeep(): unknown {
    const isReplaced = this.serializer.decode !== EnvelopeSerializer.prototype.decode;
    const builder = new CopierBuilder(this.types, isReplaced);
    const value = this.decode(builder.types);
    this.readers = 'many';
    this.copier = builder.copierOf(value);
    if (!this.copier) return value;
    this.original = value;
    this.copyCanThrow = builder.runsCodecs;
    return this.copier(value);
  }

  private decode(types: readonly CacheType[]): unknown {
    return this.serializer.decode(this.payload, types);
  }
}

/** Whether two lists decode alike. A codec that is written inline is a new object in each call. */
export function isSameTypes(one: readonly CacheType[], other: readonly CacheType[]): boolean {
  return one.length === other.length && one.every((type, at) => isSameType(type, other[at]!));
}

function isSameType(one: CacheType, other: CacheType): boolean {
  if (one === other) return true;
  if (!isCodec(one) || !isCodec(other)) return false;
  if (one.name !== other.name || one.type !== other.type) return false;
  /* eslint-disable-next-line @typescript-eslint/unbound-method -- compared, never called */
  return one.decode === other.decode || String(one.decode) === String(other.decode);
}

function refuseEdit(): never {
  throw new TypeError('This value is shared between callers (`immutable: true`). Edit a copy.');
}

/** Bytes cannot be frozen, and a codec's class may need to write to itself: both are left alone. */
function deepFreeze(value: unknown, kinds: Kinds): void {
  walk(value, (object) => {
    const kind: Kind | undefined = kinds.of(object) ?? baseKindOf(object);
    if (kind?.codec || ArrayBuffer.isView(object) || Object.isFrozen(object)) return [];
    for (const name of kind?.mutators ?? []) {
      Object.defineProperty(object, name, { value: refuseEdit });
    }
    return partsOf(Object.freeze(object), kind);
  });
}

/** Bytes on V8's 64-bit heap. The `heap` benchmark sets them against what is really retained. */
const BYTES = {
  slot: 8,
  number: 16,
  string: 24,
  object: 56,
  row: 56,
  /** For an object that holds others: its copier, which has two slots for each. */
  copier: 200,
};
/** An object with more fields is a hash table, and its names are likely its own. */
const MAX_FIELDS = 32;
/** V8 keeps other text in one byte a character, and then this test takes no time. */
const TWO_BYTE = /[\u0100-\uffff]/;

/** An estimate of what a value keeps alive. It cannot see `#private` or native state. */
function heapSize(value: unknown): number {
  let bytes = sizeOfPrimitive(value);
  walk(value, (object) => {
    const kind = baseKindOf(object);
    const parts = partsOf(object, kind);
    bytes += (kind?.bytes?.(object) ?? BYTES.object) + sizeOfSlots(parts);
    if (!kind && parts.length > MAX_FIELDS) {
      bytes += BYTES.row * parts.length + sizeOfSlots(Object.keys(object));
    }
    return parts;
  });
  return bytes;
}

/** Leaves out the objects among the parts. */
function sizeOfSlots(parts: readonly unknown[]): number {
  let bytes = BYTES.slot * parts.length;
  let objects = 0;
  for (const part of parts) {
    if (isObject(part)) objects++;
    else bytes += sizeOfPrimitive(part);
  }
  return objects === 0 ? bytes : bytes + BYTES.copier + 2 * BYTES.slot * objects;
}

function sizeOfPrimitive(value: unknown): number {
  if (typeof value === 'string')
    return BYTES.string + (TWO_BYTE.test(value) ? 2 : 1) * value.length;
  if (typeof value === 'bigint') return BYTES.string;
  return typeof value === 'number' && value !== (value | 0) ? BYTES.number : 0;
}
