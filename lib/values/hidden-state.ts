import { inspect, types as is } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import type { Kind } from './kinds.js';

// What an object holds beside the parts that its kind names. A copy would lose it, and a key would
// not show it, so an object that has any is neither stored, nor copied, nor spelt in a key.

/** Up to this length, it is quicker to list the keys of an array than to inspect it. */
const MAX_LISTED_INDEXES = 32;
const SYMBOL_KEY = 'a symbol as a key';

/**
 * Describes an own property that is no part of a value, if it has one. `fields` is the number of
 * its enumerable fields, where it consists of those.
 */
export function extraProperty(value: object, kind?: Kind, fields = 0): string | undefined {
  if (kind?.items ?? kind?.data) return besideContents(value, kind);
  // Its `get` may answer for any name.
  if (fields === 0 && is.isProxy(value)) return 'a proxy that lists no fields';
  const names = Object.getOwnPropertyNames(value);
  if (names.length > fields) {
    // What MikroORM records about an entity is not meant for a copy.
    const isRecord = (name: string): boolean => name.startsWith('__') && isMikroEntity(value);
    const shown = new Set(Object.keys(value));
    const name = names.find((name) => !shown.has(name) && !isRecord(name));
    if (name !== undefined) return `the non-enumerable property "${name}"`;
  }
  return Object.getOwnPropertySymbols(value).some(isState) ? SYMBOL_KEY : undefined;
}

export function isMikroEntity(value: object): boolean {
  return '__helper' in value && '__meta' in value;
}

/** Prisma tells Node how to print a row that has computed fields. */
const isState = (key: string | symbol): boolean => key !== inspect.custom;

function besideContents(value: object, kind: Kind): string | undefined {
  const isArray = Array.isArray(value);
  const length = isArray || ArrayBuffer.isView(value) ? (value as unknown[]).length : 0;
  if (length > MAX_LISTED_INDEXES) {
    const bare: unknown = isArray ? [0, 0] : kind.restore('AAAA');
    return outline(value) === outline(bare) ? undefined : 'a property beside its items';
  }
  const keys = Reflect.ownKeys(value);
  // Indexes come first, and then the rest in the order in which they were added.
  const first = isArray ? keys.lastIndexOf('length') + 1 : length;
  if (first === keys.length) return undefined;
  // An `immutable` value has its mutators hidden, and may be a part of another.
  const own = [kind.property, ...((Object.isFrozen(value) && kind.mutators) || [])];
  const key = keys.slice(first).find((key) => isState(key) && !own.includes(key as string));
  return typeof key === 'string' ? `the property "${key}"` : key && SYMBOL_KEY;
}

/** Only `inspect` lists the properties of an array without making a string of every index. */
function outline(value: unknown): string {
  const showHidden = Array.isArray(value);
  const options = { showHidden, maxArrayLength: 0, depth: 0, customInspect: false, colors: false };
  return inspect(value, options).replace(/[\d\s_]/g, '');
}

/** A use of an instance's `#private` member, as written or as tsc and SWC compile it. */
const PRIVATE_MEMBER = /\b[a-z_][\w$]*\??\.#[\w$]|__classPrivateField|_class_private_field/;
/** A read of a WeakMap by instance: by hand, or as esbuild and Babel compile a `#private` member. */
const WEAK_MAP_READ = /\.get\(this\)|__privateGet|_classPrivateField/;

/** The prototypes in a chain, but for `Object.prototype`. */
function chainOf(prototype: object | null): object[] {
  const next = prototype && prototypeOf(prototype);
  return next ? [prototype, ...chainOf(next)] : [];
}

/** Whether a class is sure to have state that no property shows: `#private` or native. */
export function hasPrivateState(prototype: object): boolean {
  return chainOf(prototype).some((link) => {
    const source = String(link.constructor);
    const isNative = source.endsWith('{ [native code] }');
    return isNative || Symbol.toStringTag in link || PRIVATE_MEMBER.test(source);
  });
}

/** A method may have been added to the prototype, and then the source of the class lacks it. */
function readsWeakMap(link: object): boolean {
  const members: { value?: unknown; get?: unknown }[] = Object.values(
    Object.getOwnPropertyDescriptors(link),
  );
  return members.some(({ value, get = value }) => {
    return typeof get === 'function' && WEAK_MAP_READ.test(Function.prototype.toString.call(get));
  });
}

const hiding = new WeakMap<object, boolean>();

/** Whether an instance's class keeps state outside its properties. The first instance decides. */
export function hidesState(instance: object): boolean {
  const prototype = prototypeOf(instance)!;
  let hides = hiding.get(prototype);
  if (hides === undefined) {
    hides =
      hasPrivateState(prototype) ||
      chainOf(prototype).some(readsWeakMap) ||
      // `Object.create(defaults)`, where those have no prototype themselves.
      (!prototypeOf(prototype) && Object.keys(prototype).length > 0) ||
      differsFromCopy(instance, prototype);
    hiding.set(prototype, hides);
  }
  return hides;
}

/** What a class shows of its state. Getters are not asked, as an ORM's may run a query. */
const VIEWS = ['toJSON', 'toString', 'valueOf'];

function differsFromCopy(instance: object, prototype: object): boolean {
  // A copy that shares objects with the instance is not what a hit gives, and proves nothing.
  if (Object.values(instance).some(isObject)) return false;
  const copy = Object.create(prototype, Object.getOwnPropertyDescriptors(instance)) as object;
  return VIEWS.some((view) => {
    const shown = show(instance, view);
    // A view that holds the time differs from itself too.
    return shown !== undefined && shown !== show(copy, view) && shown === show(instance, view);
  });
}

function show(instance: object, view: string): string | undefined {
  try {
    const shown = ((instance as Fields)[view] as (() => unknown) | undefined)?.call(instance);
    if (shown === instance) return undefined;
    return JSON.stringify(shown, (_, part: unknown) =>
      typeof part === 'bigint' ? `${part}` : part,
    );
  } catch {
    return undefined;
  }
}
