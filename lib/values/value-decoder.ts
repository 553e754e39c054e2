import type { Fields } from '../runtime/objects.js';
import type { CacheType } from './cache-type.interface.js';
import { Kinds } from './kinds.js';
import { LISTED, type Mark } from './value-types.js';

const damaged = (): Error => new Error('The payload is damaged.');

/** Throws if the payload is damaged, or holds a class that `types` does not list. */
export function decodeValue(payload: string, types: readonly CacheType[]): unknown {
  const parsed: unknown = JSON.parse(payload);
  if (!Array.isArray(parsed) || parsed.length === 0) throw damaged();
  if (parsed.length === 1) return parsed[0];
  return revive(parsed[0], parsed[1] as Mark, Kinds.with(types));
}

function revive(data: unknown, mark: Mark, kinds: Kinds): unknown {
  const parent = data as Fields;
  for (let index = 1; index < mark.length; index += 2) {
    const key = mark[index] as string | number;
    // Own keys only: a damaged mark must not lead into a prototype.
    if (!Object.hasOwn(parent, key)) throw damaged();
    parent[key] = revive(parent[key], mark[index + 1] as Mark, kinds);
  }
  const name = mark[0];
  if (name === '') return data;
  const kind = kinds.ofMark(name);
  if (kind?.items && !Array.isArray(data)) throw damaged();
  if (kind) return kind.restore(data);
  if (name === 'undefined') return undefined;
  if (name === 'number') return Number(data);
  if (name === 'bigint') return BigInt(data as string);
  throw new Error(`The entry holds a ${name.replace(LISTED, '')}, which \`types\` does not list.`);
}
