import { type Fields, prototypeOf } from '../runtime/objects.js';

/** A read of a WeakMap by instance: by hand, or as esbuild and Babel compile a `#private` member. */
const WEAK_MAP_READ = /\.get\(this\)|__privateGet|_classPrivateField/;

/** What a class shows of its state. Getters are not asked, as an ORM's may run a query. */
const VIEWS = ['toJSON', 'toString', 'valueOf'];

/** By prototype: whether the first instance that was seen differed from its copy. */
const verdicts = new WeakMap<object, boolean>();

/**
 * Whether an instance would come back without its state if only its own enumerable fields were
 * kept. Hidden properties alone prove nothing: ORMs put their own records there.
 */
export function losesState(instance: object, fieldCount: number): boolean {
  const prototype = prototypeOf(instance)!;
  if (fieldCount === 0 && (Reflect.ownKeys(instance).length > 0 || readsWeakMap(prototype))) {
    return true;
  }
  let differs = verdicts.get(prototype);
  if (differs === undefined) {
    differs = VIEWS.some((view) => differsFromCopy(instance, view));
    verdicts.set(prototype, differs);
  }
  return differs;
}

function readsWeakMap(prototype: object): boolean {
  for (let link: object | null = prototype; link; link = prototypeOf(link)) {
    if (WEAK_MAP_READ.test(String(link.constructor))) return true;
  }
  return false;
}

function differsFromCopy(instance: object, view: string): boolean {
  const shown = show(instance, view);
  if (shown === undefined) return false;
  const fields = Object.fromEntries(Object.entries(instance));
  const copy = Object.setPrototypeOf(fields, prototypeOf(instance)) as object;
  // A view that holds the time differs from itself too.
  return shown !== show(copy, view) && shown === show(instance, view);
}

function show(instance: object, view: string): string | undefined {
  try {
    const shown = ((instance as Fields)[view] as (() => unknown) | undefined)?.call(instance);
    if (shown === instance || shown === '[object Object]') return undefined;
    return JSON.stringify(shown, (_, part: unknown) =>
      typeof part === 'bigint' ? `${part}` : part,
    );
  } catch {
    return undefined;
  }
}
