import { baseKindOf, type Kind, type Kinds, partsOf, walk } from './kinds.js';

function refuseEdit(): never {
  throw new TypeError('This value is shared between callers (`immutable: true`). Edit a copy.');
}

/** Bytes cannot be frozen, and a codec's class may need to write to itself: both are left alone. */
export function deepFreeze(value: unknown, kinds: Kinds): void {
  walk(value, (object) => {
    const kind: Kind | undefined = kinds.of(object) ?? baseKindOf(object);
    if (kind?.codec || ArrayBuffer.isView(object) || Object.isFrozen(object)) return [];
    for (const name of kind?.mutators ?? []) {
      Object.defineProperty(object, name, { value: refuseEdit });
    }
    return partsOf(Object.freeze(object), kind);
  });
}
