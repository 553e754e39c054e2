import { types as is } from 'node:util';
import { type Fields, isObject } from '../runtime/objects.js';
import { keysAndValuesOf } from './value-types.js';

/** Bytes on V8's 64-bit heap. The `heap` benchmark sets them against what is really retained. */
const BYTES = {
  slot: 8,
  number: 16,
  string: 24,
  object: 56,
  /** When frozen, with its setters hidden. */
  date: 264,
  table: 200,
  row: 56,
  view: 200,
  /** For an object that holds others: its copier, which has two slots for each. */
  copier: 200,
};
/** An object with more fields is a hash table, and its names are likely its own. */
const MAX_FIELDS = 32;
/** V8 keeps other text in one byte a character, and then this test takes no time. */
const TWO_BYTE = /[\u0100-\uffff]/;

/** An estimate of what a value keeps alive. It cannot see `#private` or native state. */
export function heapSize(value: unknown): number {
  if (!isObject(value)) return sizeOfPrimitive(value);
  let bytes = 0;
  // A set visits what is added while it is walked, and each object once.
  const objects = new Set<object>().add(value);
  for (const object of objects) bytes += sizeOfObject(object, objects);
  return bytes;
}

/** Leaves out the objects that it holds, and adds them to `found`. */
function sizeOfObject(object: object, found: Set<object>): number {
  if (Array.isArray(object)) return BYTES.object + sizeOfSlots(object, found);
  if (ArrayBuffer.isView(object)) return BYTES.view + object.byteLength;
  // The checks of `util.types` are slow, so cheaper ones come first.
  if ('size' in object && (is.isSet(object) || is.isMap(object))) {
    const children = is.isMap(object) ? keysAndValuesOf(object) : [...object];
    return BYTES.table + BYTES.row * object.size + sizeOfSlots(children, found);
  }
  const fields = Object.values(object as Fields);
  if (fields.length === 0 && is.isDate(object)) return BYTES.date;
  const bytes = BYTES.object + sizeOfSlots(fields, found);
  if (fields.length <= MAX_FIELDS) return bytes;
  return bytes + BYTES.row * fields.length + sizeOfSlots(Object.keys(object), found);
}

function sizeOfSlots(children: readonly unknown[], found: Set<object>): number {
  let bytes = BYTES.slot * children.length;
  let copier = 0;
  for (const child of children) {
    if (isObject(child)) {
      found.add(child);
      bytes += 2 * BYTES.slot;
      copier = BYTES.copier;
    } else {
      bytes += sizeOfPrimitive(child);
    }
  }
  return bytes + copier;
}

function sizeOfPrimitive(value: unknown): number {
  if (typeof value === 'string')
    return BYTES.string + (TWO_BYTE.test(value) ? 2 : 1) * value.length;
  if (typeof value === 'bigint') return BYTES.string;
  return typeof value === 'number' && value !== (value | 0) ? BYTES.number : 0;
}
