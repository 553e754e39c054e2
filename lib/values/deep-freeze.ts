import { types as is } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import type { TypeIndex } from './type-index.js';
import { keysAndValuesOf } from './value-types.js';

function refuseEdit(): never {
  throw new TypeError('This value is shared between callers (`immutable: true`). Edit a copy.');
}

/** `Object.freeze` does not reach the state of a Date, Map or Set; these hide their mutators. */
function disabled(methods: string[]): PropertyDescriptorMap {
  return Object.fromEntries(methods.map((name) => [name, { value: refuseEdit }]));
}
const DATE = disabled(Object.getOwnPropertyNames(Date.prototype).filter((n) => /^set/.test(n)));
const MAP = disabled(['set', 'delete', 'clear']);
const SET = disabled(['add', 'delete', 'clear']);

/** Bytes cannot be frozen, and a codec's class may need to write to itself: both are left alone. */
export function deepFreeze(value: unknown, types: TypeIndex): void {
  if (!isObject(value) || Object.isFrozen(value) || ArrayBuffer.isView(value)) return;
  if (types.ofInstance(value)?.codec) return;

  const isPlain = Array.isArray(value) || prototypeOf(value) === Object.prototype;
  const children = isPlain ? Object.values(value) : disarm(value);
  Object.freeze(value);
  for (const child of children) deepFreeze(child, types);
}

/** Hides the mutators that an object has, and returns what it holds. */
function disarm(value: Fields): unknown[] {
  if (is.isMap(value)) return keysAndValuesOf(Object.defineProperties(value, MAP));
  if (is.isSet(value)) return [...Object.defineProperties(value, SET)];
  return Object.values(is.isDate(value) ? Object.defineProperties(value, DATE) : value);
}
