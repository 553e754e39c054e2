import { types } from 'node:util';
import {
  builtInOf,
  type Fields,
  isAbortSignal,
  isObject,
  prototypeOf,
} from '../runtime/objects.js';

/** A larger argument is a graph, such as a GraphQL context, and not a query. */
const MAX_OBJECTS = 1_000;

/**
 * Copies the plain data in a call's arguments. A load runs later than its call, and by then the
 * caller may have reused an object:
 *
 *     query.page = 1; list(query); query.page = 2; list(query);
 */
export class Snapshot {
  readonly args: readonly unknown[];
  /** False if an object kept its identity, so that the caller can still change it. */
  isComplete = true;
  private objects = 0;

  constructor(args: readonly unknown[]) {
    this.args = args.map((argument) => {
      this.objects = 0;
      const copy = this.copy(argument);
      return this.objects > MAX_OBJECTS ? argument : copy;
    });
  }

  private readonly copy = (value: unknown): unknown => {
    if (!isObject(value)) return value;
    switch (++this.objects > MAX_OBJECTS ? undefined : dataKindOf(value)) {
      case 'Object':
        return this.fields(value);
      case 'Array':
        return (value as unknown as unknown[]).map(this.copy);
      case 'Date':
        return new Date(value as unknown as Date);
      // Members and keys are found by their identity, so they keep it.
      case 'Set':
        return new Set(value as unknown as Set<unknown>);
      case 'Map':
        return new Map(
          Array.from(value as unknown as Map<unknown, unknown>, ([k, v]) => [k, this.copy(v)]),
        );
      default:
        this.isComplete &&= isAbortSignal(value);
        return value;
    }
  };

  private fields(value: Fields): Fields {
    const copy = prototypeOf(value)
      ? { ...value }
      : Object.assign(Object.create(null) as Fields, value);
    for (const key of Reflect.ownKeys(copy) as string[]) copy[key] = this.copy(copy[key]);
    return copy;
  }
}

export function copyOf(args: readonly unknown[]): readonly unknown[] {
  return args.some(isObject) ? new Snapshot(args).args : args;
}

/** The built-in class of a value that is only data: no proxy, method, getter or hidden field. */
function dataKindOf(value: object): string | undefined {
  const kind = types.isProxy(value) ? undefined : builtInOf(value);
  if (kind !== 'Object') return kind;
  for (const key of Reflect.ownKeys(value)) {
    const field = Object.getOwnPropertyDescriptor(value, key)!;
    if (!field.enumerable || field.get || typeof field.value === 'function') return undefined;
  }
  return kind;
}

/** Gives the same text for values that are equal as data, or else are the same object. */
export class Fingerprints {
  private readonly identities = new WeakMap<object, number>();
  private count = 0;

  of(value: unknown, budget = { objects: MAX_OBJECTS }): string {
    if (typeof value === 'string') return JSON.stringify(value);
    if (typeof value === 'symbol') return `@${++this.count}`;
    if (!isObject(value) && typeof value !== 'function') return `${typeof value} ${String(value)}`;
    const kind = isObject(value) && budget.objects-- > 0 ? dataKindOf(value) : undefined;
    const all = (items: Iterable<unknown>): string =>
      `${kind}(${Array.from(items, (item) => this.of(item, budget)).join()})`;
    if (kind === 'Date') return all([Number(value)]);
    if (kind === 'Array' || kind === 'Set' || kind === 'Map') return all(value as unknown as []);
    if (kind !== 'Object') return this.identityOf(value);
    return all(Reflect.ownKeys(value).flatMap((key) => [key, (value as Fields)[key as string]]));
  }

  identityOf(value: object): string {
    if (!this.identities.has(value)) this.identities.set(value, ++this.count);
    return `#${this.identities.get(value)}`;
  }
}

/** An aborted signal among the arguments, or in an argument of options or a request. */
export function abortedSignalIn(args: readonly unknown[]): AbortSignal | undefined {
  const nested = args.flatMap((argument) => {
    if (!isObject(argument) || types.isProxy(argument)) return [];
    return dataKindOf(argument) === 'Object' ? Object.values(argument) : [argument.signal];
  });
  return [...args, ...nested].filter(isAbortSignal).find((signal) => signal.aborted);
}
