import type { Scope } from '../options/scopes.js';
import { nameOfKey, storeName } from '../runtime/store-name.js';
import { argumentCount, argumentText, defaultKey, keyInAnyOrder } from '../values/default-key.js';

export type KeyOperation = 'evict' | 'expire';
export type Operation = KeyOperation | 'evictTags';

/** Names to evict, each once. */
export class EvictionSet {
  /** Each name has the key or tag that an event shows for it, if a user gave one. */
  readonly byOperation = new Map<Operation, Map<string, string | undefined>>();
  clearsAll = false;

  get names(): string[] {
    return [...this.byOperation.values()].flatMap((names) => [...names.keys()]);
  }

  get isEmpty(): boolean {
    return !this.clearsAll && this.byOperation.size === 0;
  }

  add(operation: Operation, name: string, shown?: string): this {
    const names = this.byOperation.get(operation) ?? new Map<string, string | undefined>();
    this.byOperation.set(operation, names.set(name, shown ?? names.get(name)));
    return this;
  }

  addKeys(operation: KeyOperation, keys: Iterable<string>, scope: Scope): this {
    for (const key of keys) this.addKey(operation, key, scope, key);
    return this;
  }

  /** The calls that begin with these arguments, of a method with default keys. */
  addCalls(operation: KeyOperation, prefix: string, args: readonly unknown[], scope: Scope): this {
    const given = args.slice(0, argumentCount(args));
    // Longer calls have a name for these arguments. Those with no more have only their keys.
    const names = leadingNames(prefix, [...given, null], scope);
    let exact: unknown[][] = [[]];
    for (const value of given) {
      exact = exact.flatMap((list) => spellingsOf(value).map((spelling) => [...list, spelling]));
      // The name of a shorter list covers them all.
      if (exact.length > MAX_SPELLINGS) return this.add(operation, names.at(-2)!);
    }
    for (const list of exact) this.addKey(operation, defaultKey(prefix, list), scope);
    return this.add(operation, names.at(-1)!);
  }

  addTags(tags: Iterable<string>): this {
    for (const tag of tags) this.add('evictTags', storeName(tag), tag);
    return this;
  }

  addAll(other: EvictionSet): this {
    for (const [operation, names] of other.byOperation) {
      for (const [name, shown] of names) this.add(operation, name, shown);
    }
    this.clearsAll ||= other.clearsAll;
    return this;
  }

  private addKey(operation: KeyOperation, key: string, scope: Scope, shown?: string): void {
    this.add(operation, nameOfKey(storeName(key, scope)), shown);
    this.add(operation, nameOfKey(storeName(keyInAnyOrder(key), scope)));
  }
}

// A call with a default key has a name for each list of arguments that it is longer than:
// `find(7, 'de')` has those of `[]` and `[7]`. For the whole list its key serves, so that an entry
// of one id needs no stamp of its own.

const CALLS = '~calls ';
/** Later arguments are not told apart, so a longer list evicts more than it must. */
const MAX_LEADING = 8;
const MAX_SPELLINGS = 27;

const INTEGER = /^(?:0|-?[1-9]\d{0,39})$/;

/** The one name of each method's calls with one argument. A name that is kept is hashed once. */
const ofMethods = new Map<string, readonly string[]>();

export function isLeadingName(name: string): boolean {
  return name.startsWith(CALLS);
}

/** The names by which a call can be evicted without its last arguments. */
export function leadingNames(
  prefix: string,
  args: readonly unknown[],
  scope: Scope,
): readonly string[] {
  const count = argumentCount(args);
  if (count === 0) return [];
  if (count === 1 && scope === null) {
    if (!ofMethods.has(prefix)) ofMethods.set(prefix, [nameOf(prefix, '', null)]);
    return ofMethods.get(prefix)!;
  }
  const names = [nameOf(prefix, '', scope)];
  let text = '';
  for (let at = 0; at < Math.min(count - 1, MAX_LEADING); at++) {
    // An id is a number in one call and text from a URL in another.
    const value = args[at];
    const isNumber = typeof value === 'number' || typeof value === 'bigint';
    text += `${argumentText(prefix, isNumber ? String(value) : value, at)},`;
    names.push(nameOf(prefix, text, scope));
  }
  return names;
}

function nameOf(prefix: string, text: string, scope: Scope): string {
  return CALLS + storeName(`${prefix}(${text}`, scope);
}

function spellingsOf(value: unknown): unknown[] {
  if (typeof value !== 'string' && typeof value !== 'number' && typeof value !== 'bigint') {
    return [value];
  }
  const text = String(value);
  const spellings: unknown[] = [text];
  if (String(Number(text)) === text) spellings.push(Number(text));
  if (INTEGER.test(text) || typeof value === 'bigint') spellings.push(BigInt(text));
  return spellings;
}
