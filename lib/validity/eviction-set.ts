import type { Scope } from '../options/scopes.js';

export type KeyOperation = 'evict' | 'expire';

/** Evictions that are to be sent later, each once. */
export class EvictionSet {
  readonly keys = {
    evict: new Map<Scope, Set<string>>(),
    expire: new Map<Scope, Set<string>>(),
  };
  readonly tags = new Set<string>();
  clearsAll = false;

  get isEmpty(): boolean {
    return !this.clearsAll && this.keys.evict.size + this.keys.expire.size + this.tags.size === 0;
  }

  addKeys(operation: KeyOperation, keys: Iterable<string>, scope: Scope): void {
    const byScope = this.keys[operation];
    for (const key of keys) byScope.set(scope, (byScope.get(scope) ?? new Set<string>()).add(key));
  }

  addTags(tags: Iterable<string>): void {
    for (const tag of tags) this.tags.add(tag);
  }

  addAll(other: EvictionSet): void {
    for (const [operation, keys, scope] of other.keyGroups()) this.addKeys(operation, keys, scope);
    this.addTags(other.tags);
    this.clearsAll ||= other.clearsAll;
  }

  *keyGroups(): Iterable<[KeyOperation, string[], Scope]> {
    for (const operation of ['evict', 'expire'] as const) {
      for (const [scope, keys] of this.keys[operation]) yield [operation, [...keys], scope];
    }
  }
}
