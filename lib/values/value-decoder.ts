import type { Fields } from '../runtime/objects.js';
import type { CacheType } from './cache-type.interface.js';
import { TypeIndex } from './type-index.js';
import { LISTED, type Mark } from './value-types.js';

/** Throws if the payload is damaged, or holds a class that `types` does not list. */
export function decodeValue(payload: string, types: readonly CacheType[]): unknown {
  const parsed: unknown = JSON.parse(payload);
  if (!Array.isArray(parsed) || parsed.length === 0) throw new Error('The payload is damaged.');
  if (parsed.length === 1) return parsed[0];
  return revive(parsed[0], parsed[1] as Mark, TypeIndex.of(types));
}

function revive(data: unknown, mark: Mark, types: TypeIndex): unknown {
  const parent = data as Fields;
  for (let index = 1; index < mark.length; index += 2) {
    const key = mark[index] as string | number;
    // Own keys only: a damaged mark must not lead into a prototype.
    if (!Object.hasOwn(parent, key)) throw new Error('The payload is damaged.');
    parent[key] = revive(parent[key], mark[index + 1] as Mark, types);
  }
  const listed = types.ofKind(mark[0]);
  if (!listed) return restoreBuiltIn(mark[0], data);
  if (listed.codec) return listed.codec.decode((data as unknown[])[0]);
  return Object.setPrototypeOf(data, listed.prototype);
}

function restoreBuiltIn(kind: string, data: unknown): unknown {
  switch (kind) {
    case '':
      return data;
    case 'Date':
      return new Date((data as number | null) ?? NaN);
    case 'undefined':
      return undefined;
    case 'number':
      return Number(data);
    case 'bigint':
      return BigInt(data as string);
    case 'dictionary':
      return Object.setPrototypeOf(data, null);
    case 'Set':
      return new Set(data as unknown[]);
    case 'Map':
      return toMap(data as unknown[]);
    case 'Buffer':
      return Buffer.from(data as string, 'base64');
    case 'Uint8Array':
      return new Uint8Array(Buffer.from(data as string, 'base64'));
  }
  throw new Error(`The entry holds a ${kind.slice(LISTED.length)}, which \`types\` does not list.`);
}

function toMap(keysAndValues: unknown[]): Map<unknown, unknown> {
  if (!Array.isArray(keysAndValues)) throw new Error('The payload is damaged.');
  const map = new Map<unknown, unknown>();
  for (let index = 0; index < keysAndValues.length; index += 2) {
    map.set(keysAndValues[index], keysAndValues[index + 1]);
  }
  return map;
}
