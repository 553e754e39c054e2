import { isObject } from '../runtime/objects.js';
import { baseKindOf, partsOf, walk } from './kinds.js';

/** Bytes on V8's 64-bit heap. The `heap` benchmark sets them against what is really retained. */
const BYTES = {
  slot: 8,
  number: 16,
  string: 24,
  object: 56,
  row: 56,
  /** For an object that holds others: its copier, which has two slots for each. */
  copier: 200,
};
/** An object with more fields is a hash table, and its names are likely its own. */
const MAX_FIELDS = 32;
/** V8 keeps other text in one byte a character, and then this test takes no time. */
const TWO_BYTE = /[\u0100-\uffff]/;

/** An estimate of what a value keeps alive. It cannot see `#private` or native state. */
export function heapSize(value: unknown): number {
  let bytes = sizeOfPrimitive(value);
  walk(value, (object) => {
    const kind = baseKindOf(object);
    const parts = partsOf(object, kind);
    bytes += (kind?.bytes?.(object) ?? BYTES.object) + sizeOfSlots(parts);
    if (!kind && parts.length > MAX_FIELDS) {
      bytes += BYTES.row * parts.length + sizeOfSlots(Object.keys(object));
    }
    return parts;
  });
  return bytes;
}

/** Leaves out the objects among the parts. */
function sizeOfSlots(parts: readonly unknown[]): number {
  let bytes = BYTES.slot * parts.length;
  let objects = 0;
  for (const part of parts) {
    if (isObject(part)) objects++;
    else bytes += sizeOfPrimitive(part);
  }
  return objects === 0 ? bytes : bytes + BYTES.copier + 2 * BYTES.slot * objects;
}

function sizeOfPrimitive(value: unknown): number {
  if (typeof value === 'string')
    return BYTES.string + (TWO_BYTE.test(value) ? 2 : 1) * value.length;
  if (typeof value === 'bigint') return BYTES.string;
  return typeof value === 'number' && value !== (value | 0) ? BYTES.number : 0;
}
