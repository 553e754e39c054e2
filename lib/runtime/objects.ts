import { types } from 'node:util';

export type Fields = Record<string | number, unknown>;

export function isObject(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null;
}

/** By a method, since an HTTP request has `aborted` too. */
export function isAbortSignal(value: unknown): value is AbortSignal {
  return isObject(value) && 'throwIfAborted' in value;
}

export function prototypeOf(value: object): object | null {
  return Object.getPrototypeOf(value) as object | null;
}

/** A copy of a text that is to be kept: V8's slice of a string keeps all of that string alive. */
export function detach(text: string): string {
  return structuredClone(text);
}

export function classNameOf(value: object): string {
  return prototypeOf(value)?.constructor?.name || '(anonymous)';
}

const BUILT_INS: Record<string, (value: object) => boolean> = {
  Object: (value) => prototypeOf(prototypeOf(value) ?? value) === null,
  Array: Array.isArray,
  Date: types.isDate,
  Map: types.isMap,
  Set: types.isSet,
  RegExp: types.isRegExp,
  Buffer: types.isUint8Array,
  Uint8Array: types.isUint8Array,
};

/**
 * The name of the built-in class of which `value` is a direct instance, if any. It goes by name
 * and brand: under jest, what Node's own modules make fails `instanceof`.
 */
export function builtInOf(value: object): string | undefined {
  const prototype = prototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return 'Object';
  const name = classNameOf(value);
  return Object.hasOwn(BUILT_INS, name) && BUILT_INS[name]?.(value) ? name : undefined;
}

/** A use of a `#private` member, as written or as tsc and SWC compile it for older targets. */
const PRIVATE_MEMBER = /this\.#|__classPrivateField|_class_private_field/;

/** Whether instances hold state that their own fields do not show: `#private` or native. */
export function hidesState(prototype: object | null): boolean {
  for (let link = prototype; link && prototypeOf(link); link = prototypeOf(link)) {
    const source = String(link.constructor);
    const native = source.endsWith('{ [native code] }');
    if (native || Symbol.toStringTag in link || PRIVATE_MEMBER.test(source)) return true;
  }
  return false;
}
