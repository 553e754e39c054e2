import type { CacheType } from './cache-type.interface.js';
import { type Copier, CopierBuilder } from './copier.js';
import { deepFreeze } from './deep-freeze.js';
import { EnvelopeSerializer } from './envelope.serializer.js';
import { heapSize } from './heap-size.js';
import { Kinds } from './kinds.js';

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

  /** Whether `take` needs no decoding. */
  isReady(immutable: boolean): boolean {
    if (immutable && this.frozen !== NONE) return true;
    return this.next !== NONE || (this.copier !== undefined && !this.copyCanThrow);
  }

  /** Decodes for the next `take`. It may throw though it once worked, as when a cipher's key retires. */
  prepare(immutable: boolean): void {
    if (!this.isReady(immutable)) this.next = this.make(immutable);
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
