import type { Scope } from '../options/scopes.js';
import { nameOfKey, storeName } from '../runtime/store-name.js';
import { defaultKeys } from '../values/default-key.js';
import { callsBeginningWith } from './leading-arguments.js';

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
    for (const key of keys) this.add(operation, nameOfKey(storeName(key, scope)), key);
    return this;
  }

  /** The calls that begin with these arguments, of a method with default keys. */
  addCalls(operation: KeyOperation, prefix: string, args: readonly unknown[], scope: Scope): this {
    const { name, exact } = callsBeginningWith(prefix, args, scope);
    const keyOf = defaultKeys(prefix);
    for (const list of exact) this.add(operation, nameOfKey(storeName(keyOf(null, list), scope)));
    return this.add(operation, name);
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
}
