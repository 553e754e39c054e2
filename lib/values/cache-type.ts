/* eslint-disable @typescript-eslint/no-explicit-any -- a list of codecs has no common type */

/** A class, whatever its constructor takes. */
export type Class<T = any> = (abstract new (...args: any[]) => T) | { name: string; prototype: T };

/** How to store a class that its own fields do not describe, such as a Decimal or an ObjectId. */
export interface TypeCodec<T = any, Stored = any> {
  /** Stored with each value, so it must not change between releases. */
  name: string;
  /** The exact class. A subclass needs its own line. */
  type: Class<T>;
  /** Turns an instance into anything that can be cached. */
  encode(value: T): Stored;
  /** Makes a new instance from what `encode` returned. */
  decode(stored: Stored): T;
}

/**
 * A class that cached values may hold. A bare class is restored from its prototype and own fields,
 * without its constructor.
 */
export type CacheType = Class | TypeCodec;

export function isCodec(type: CacheType): type is TypeCodec {
  return typeof type !== 'function';
}

export function classOf(type: CacheType): Class {
  return isCodec(type) ? type.type : type;
}
