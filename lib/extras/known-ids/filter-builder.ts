import { CacheConfigError } from '../../errors.js';
import { evaluate } from '../../options/parsers.js';
import { isObject } from '../../runtime/objects.js';
import { storeName } from '../../runtime/store-name.js';
import type { Call } from '../../read/call.js';
import { BloomFilter, hashOf } from './bloom-filter.js';

const MAX_IDS = 5_000_000;
export const BITS = { perId: 14.4, least: 8_192 };
/** The ids that are handled between two turns of the event loop: a few milliseconds of work. */
const SLICE = 1_000;

/**
 * The name under which a filter holds an id: that of its key with no other argument, so that one
 * filter serves every locale or page. Numbers go in as text, because a driver and a route often
 * disagree on that, and the default keys of `2` and `'2'` differ.
 */
export function nameOf({ target, self, scope }: Call, id: unknown): string {
  const plain = typeof id === 'number' || typeof id === 'bigint' ? String(id) : id;
  try {
    return storeName(evaluate(target.key, self, [plain]), scope);
  } catch {
    // The key needs the other arguments. Any name will do that is the same for the same id.
    return storeName(`id ${typeof plain === 'string' ? plain : textOf(plain)}`, scope);
  }
}

/** Runs the `all` of a call's method. `pause` lets other work run, and throws to end the build. */
export async function buildFilter(call: Call, pause: () => Promise<void>): Promise<BloomFilter> {
  // The filter's size follows from the number of ids, so their hashes are collected first.
  const slices: Uint32Array[] = [];
  let count = 0;
  const all = await call.policy.knownIds!.all.call(call.self);
  if (Array.isArray(all)) checkCount(all.length);
  for await (const ids of inSlices(all)) {
    checkCount((count += ids.length));
    slices.push(hashesOf(call, ids));
    await pause();
  }

  const filter = BloomFilter.withBits(Math.max(BITS.least, count * BITS.perId));
  for (const hashes of slices) {
    for (let at = 0; at < hashes.length; at += 2) filter.add([hashes[at]!, hashes[at + 1]!]);
    await pause();
  }
  return filter;
}

function checkCount(count: number): void {
  if (count > MAX_IDS) throw new CacheConfigError(`It gave more than ${MAX_IDS} ids, the limit.`);
}

async function* inSlices(ids: unknown): AsyncGenerator<unknown[]> {
  const slice: unknown[] = [];
  if (isObject(ids) && Symbol.asyncIterator in ids) {
    for await (const id of ids as AsyncIterable<unknown>) {
      if (slice.push(id) === SLICE) yield slice.splice(0);
    }
  } else if (isObject(ids) && Symbol.iterator in ids) {
    for (const id of ids as Iterable<unknown>) {
      if (slice.push(id) === SLICE) yield slice.splice(0);
    }
  } else {
    throw new CacheConfigError('It must give an array or an async iterable of ids.');
  }
  yield slice;
}

function hashesOf(call: Call, ids: unknown[]): Uint32Array {
  const hashes = new Uint32Array(ids.length * 2);
  const takesObjects = isObject(call.args[0]);
  ids.forEach((id, index) => {
    // With rows or pages of ids in the filter, every real id would be unknown.
    if (id === undefined || (!takesObjects && isContainer(id))) {
      const what = id === undefined ? 'undefined' : 'an object or an array';
      throw new CacheConfigError(`It gave ${what} for an id. Give the ids alone, one by one.`);
    }
    hashes.set(hashOf(nameOf(call, id)), index * 2);
  });
  return hashes;
}

/** An `ObjectId` is none: it has a text of its own. */
function isContainer(id: unknown): boolean {
  return Array.isArray(id) || (isObject(id) && textOf(id) === '[object Object]');
}

function textOf(id: unknown): string {
  return isObject(id) && typeof id.toString !== 'function' ? '[object Object]' : String(id);
}
