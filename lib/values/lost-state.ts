import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';

/** A read of a WeakMap by instance: by hand, or as esbuild and Babel compile a `#private` member. */
const WEAK_MAP_READ = /\.get\(this\)|__privateGet|_classPrivateField/;

/** What a class shows of its state. Getters are not asked, as an ORM's may run a query. */
const VIEWS = ['toJSON', 'toString', 'valueOf'];

/** By prototype: whether its first instance differed from a copy. Only then are others compared. */
const isSuspect = new WeakMap<object, boolean>();

/**
 * Whether an instance would come back without its state if only its own enumerable fields were
 * kept. Hidden properties alone prove nothing: ORMs put their own records there.
 */
export function losesState(instance: object, fieldCount: number): boolean {
  if (fieldCount === 0 && hasHiddenState(instance)) return true;
  const prototype = prototypeOf(instance)!;
  if (isSuspect.get(prototype) === false) return false;
  const differs = differsFromCopy(instance, prototype);
  if (!isSuspect.has(prototype)) isSuspect.set(prototype, differs);
  return differs;
}

/** Whether an instance that has no fields holds state all the same. */
export function hasHiddenState(instance: object): boolean {
  if (Reflect.ownKeys(instance).length > 0) return true;
  for (let link = prototypeOf(instance); link; link = prototypeOf(link)) {
    if (WEAK_MAP_READ.test(String(link.constructor))) return true;
  }
  return false;
}

function differsFromCopy(instance: object, prototype: object): boolean {
  const fields = Object.entries(instance);
  // A copy that shares objects with the instance is not what a hit gives, and proves nothing.
  if (fields.some(([, field]) => isObject(field))) return false;
  const copy = Object.setPrototypeOf(Object.fromEntries(fields), prototype) as object;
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
