import type { CacheType, Class, TypeCodec } from './cache-type.interface.js';

export const MAX_DEPTH = 100;
export const MAX_BYTES = 16 * 1024 * 1024;

/**
 * Says what a piece of JSON stands for: a kind (`''` for itself), then a key and a mark for each
 * child that is not plain. Marks travel beside the data, so no text in it can pass for one, and
 * decoding visits only the marked parts.
 */
export type Mark = [kind: string, ...children: (string | number | Mark)[]];

/** Starts the kind of a listed class, which may have the name of a built-in. */
export const LISTED = '@';

export function isCodec(type: CacheType): type is TypeCodec {
  return typeof type !== 'function';
}

export function classOf(type: CacheType): Class {
  return isCodec(type) ? type.type : type;
}

/** Whether two lists decode alike. A codec that is written inline is a new object in each call. */
export function isSameTypes(one: readonly CacheType[], other: readonly CacheType[]): boolean {
  if (one === other) return true;
  return one.length === other.length && one.every((type, at) => isSameType(type, other[at]!));
}

function isSameType(one: CacheType, other: CacheType): boolean {
  if (one === other) return true;
  if (!isCodec(one) || !isCodec(other)) return false;
  if (one.name !== other.name || one.type !== other.type) return false;
  /* eslint-disable-next-line @typescript-eslint/unbound-method -- compared, never called */
  return one.decode === other.decode || String(one.decode) === String(other.decode);
}
