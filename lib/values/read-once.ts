import { CacheConfigError } from '../errors.js';
import { builtInOf, type Fields, isObject } from '../runtime/objects.js';

const MAX_OBJECTS = 10_000;
const STREAM_METHODS = ['pipe', 'getStream', 'getReader', 'arrayBuffer', Symbol.asyncIterator];

const has = (object: object, method: string | symbol): boolean =>
  typeof Reflect.get(object, method) === 'function';

export function isStream(value: unknown): boolean {
  return isObject(value) && STREAM_METHODS.some((name) => has(value, name));
}

/** Whether a result is, or holds, something that its first reader uses up. */
export function isReadOnce(result: unknown): boolean {
  // A set visits what is added while it is walked.
  const objects = new Set([result].filter(isObject));
  for (const object of objects) {
    if (isStream(object) || (has(object, 'next') && has(object, Symbol.iterator))) return true;
    if (objects.size < MAX_OBJECTS) for (const child of childrenOf(object)) objects.add(child);
  }
  return false;
}

export function readOnceError(): CacheConfigError {
  return new CacheConfigError(
    'It is a stream or an iterator, which can be read only once, so each call runs the method. ' +
      'Cache what it yields: an array, a string or a Buffer.',
  );
}

/** An ORM's entity leads to its connection, whose sockets are no part of the result. */
function childrenOf(object: Fields): Fields[] {
  const kind = builtInOf(object);
  if (kind === 'Map')
    return [...(object as unknown as Map<unknown, unknown>).values()].filter(isObject);
  return kind === 'Object' || kind === 'Array' ? Object.values(object).filter(isObject) : [];
}
