import { types } from 'node:util';
import { type Fields, isAbortSignal, isObject } from '../runtime/objects.js';
import { extraProperty } from './hidden-state.js';
import { type Kind, kindOf, MAP, OBJECT } from './kinds.js';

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
    const data = ++this.objects > MAX_OBJECTS ? undefined : asData(value);
    if (!data) return this.keep(value);
    const { kind, keys } = data;
    if (kind.data) return kind.copy?.(value) ?? kind.restore(kind.data(value));
    if (!kind.items) {
      const copy = { ...value };
      for (const key of keys) if (isObject(copy[key])) copy[key] = this.copy(copy[key]);
      return kind.restore(copy);
    }
    const items = kind.items(value);
    if (Array.isArray(value)) return kind.restore(items.map(this.copy));
    // The members of a Set and the keys of a Map are found by their identity, so they keep it.
    const isKey = (index: number): boolean => kind !== MAP || index % 2 === 0;
    return kind.restore(items.map((item, at) => (isKey(at) ? this.keep(item) : this.copy(item))));
  };

  private keep(value: unknown): unknown {
    this.isComplete &&= !isObject(value) || isAbortSignal(value);
    return value;
  }
}

export function copyOf(args: readonly unknown[]): readonly unknown[] {
  return args.some(isObject) ? new Snapshot(args).args : args;
}

/**
 * The kind and the fields of a value that is only data: no proxy, method, getter or hidden property.
 * Bytes are left out, as they may be many, and a method may be meant to fill them.
 */
function asData(value: object): { kind: Kind; keys: string[] } | undefined {
  const kind = types.isProxy(value) || ArrayBuffer.isView(value) ? undefined : kindOf(value);
  if (!kind) return undefined;
  if (kind.items ?? kind.data) return extraProperty(value, kind) ? undefined : { kind, keys: [] };
  const keys = Object.getOwnPropertyNames(value);
  keys.push(...(Object.getOwnPropertySymbols(value) as never[]));
  for (const key of keys) {
    const field = Object.getOwnPropertyDescriptor(value, key)!;
    if (!field.enumerable || field.get || typeof field.value === 'function') return undefined;
  }
  return { kind, keys };
}

/** Gives the same text for values that are equal as data, or else are the same object. */
export class Fingerprints {
  private readonly identities = new WeakMap<object, number>();
  private count = 0;

  of(value: unknown, budget = { objects: MAX_OBJECTS }): string {
    if (typeof value === 'string') return JSON.stringify(value);
    if (typeof value === 'symbol') return `@${++this.count}`;
    if (!isObject(value) && typeof value !== 'function') return `${typeof value} ${String(value)}`;
    const data = isObject(value) && budget.objects-- > 0 ? asData(value) : undefined;
    if (!data) return this.identityOf(value);
    const { kind, keys } = data;
    const parts = kind.data
      ? [String(kind.data(value))]
      : (kind.items?.(value) ?? keys.flatMap((key) => [key, (value as Fields)[key]]));
    const name = kind.items ? kind.mark : kind.name;
    return `${name}(${parts.map((part) => this.of(part, budget)).join()})`;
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
    return asData(argument)?.kind.name === OBJECT.name
      ? Object.values(argument)
      : [argument.signal];
  });
  return [...args, ...nested].filter(isAbortSignal).find((signal) => signal.aborted);
}
