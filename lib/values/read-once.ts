import { CacheConfigError } from '../errors.js';
import { isObject } from '../runtime/objects.js';
import { kindOf, partsOf, walk } from './kinds.js';

const MAX_OBJECTS = 10_000;
const STREAM_METHODS = ['pipe', 'getStream', 'getReader', 'arrayBuffer', Symbol.asyncIterator];

const has = (object: object, method: string | symbol): boolean =>
  typeof Reflect.get(object, method) === 'function';

export function isStream(value: unknown): boolean {
  return isObject(value) && STREAM_METHODS.some((name) => has(value, name));
}

/** Whether a result is, or holds, something that its first reader uses up. */
export function isReadOnce(result: unknown): boolean {
  let isFound = false;
  let room = MAX_OBJECTS;
  walk(result, (object) => {
    isFound ||= isStream(object) || (has(object, 'next') && has(object, Symbol.iterator));
    // An ORM's entity leads to its connection, whose sockets are no part of the result.
    const kind = isFound || room <= 0 ? undefined : kindOf(object);
    const objects = kind ? partsOf(object, kind).filter(isObject).slice(0, room) : [];
    room -= objects.length;
    return objects;
  });
  return isFound;
}

export function readOnceError(): CacheConfigError {
  return new CacheConfigError(
    'It is a stream or an iterator, which can be read only once, so each call runs the method. ' +
      'Cache what it yields: an array, a string or a Buffer.',
  );
}
