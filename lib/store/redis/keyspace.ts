import { idInName } from '../../runtime/store-name.js';
import type { Keys } from './link/connection.js';

type Kind = 'entry' | 'load' | 'running' | 'tag' | 'stamp' | 'ledger' | 'lock' | 'fleet';

/**
 * Names a namespace's keys: `<namespace>:{<name>}:<kind>`.
 *
 * The braces put an entry and its lock in one Cluster slot. A namespace has no braces of its own,
 * so `app:{` is never the start of a key of `app:v2`; and the kind comes last, so no name can pass
 * for another kind.
 */
export class Keyspace {
  readonly channel: string;
  private readonly start: string;

  /** `keyPrefix` is applied here, as ioredis leaves it off channels and SCAN patterns. */
  constructor(keyPrefix: string, namespace: string) {
    this.start = `${keyPrefix}${namespace}:{`;
    this.channel = this.key('fleet', 'notices');
  }

  key(kind: Kind, name: string): string {
    return `${this.start}${name}}:${kind}`;
  }

  /** The name that `key` was given. */
  nameIn(key: string): string {
    return key.slice(this.start.length, key.lastIndexOf('}'));
  }

  stampOf(name: string): string {
    const id = idInName(name);
    return id === undefined ? this.key('tag', name) : this.key('stamp', id);
  }

  record(name: string, beside?: string): string {
    return beside === undefined ? this.key('fleet', name) : `${this.stampOf(beside)}:${name}:fleet`;
  }

  entryAndLock(id: string): [entry: string, lock: string] {
    return [this.key('entry', id), this.key('load', id)];
  }

  ofLoad(id: string): Keys {
    const start = `${this.start}${id}}:`;
    return [`${start}entry`, `${start}load`, `${start}running`];
  }

  /** Where a load leaves a result that it could not store. */
  result(id: string, token: string): string {
    return `${this.start}${id}}:result-${token}`;
  }

  pattern(kind: Kind): string {
    return `${this.start.replace(/[\\*?[\]]/g, '\\$&')}*}:${kind}`;
  }
}

/** The key under which this one's eviction is queued: a key's stamp goes with its entry. */
export function evictedWith(key: string): string {
  return key.replace(/:stamp$/, ':entry');
}
