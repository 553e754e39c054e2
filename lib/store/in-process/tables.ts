import { LRUCache } from 'lru-cache';
import { detach } from '../../runtime/objects.js';
import type { Runtime } from '../../runtime/runtime.js';

interface Leased<T> {
  readonly value: T;
  readonly until: number;
}

/** Values that expire. Unlike entries, they are never dropped to make room. */
export class LeaseTable<T> {
  private readonly rows = new Map<string, Leased<T>>();
  private sweepAt = 64;

  constructor(private readonly runtime: Runtime) {}

  get(name: string): T | undefined {
    return this.timeLeft(name) > 0 ? this.rows.get(name)?.value : undefined;
  }

  /** The names whose lease has not ended, in the order in which they were first set. */
  names(): string[] {
    this.sweep();
    return [...this.rows.keys()];
  }

  timeLeft(name: string): number {
    const row = this.rows.get(name);
    return row ? Math.max(0, Math.ceil(row.until - this.runtime.now())) : 0;
  }

  set(name: string, value: T, lease: number): void {
    this.rows.set(detach(name), { value, until: this.runtime.now() + lease });
    if (this.rows.size >= this.sweepAt) this.sweep();
  }

  /** Sets a value, and never shortens its lease. */
  keep(name: string, value: T, lease: number): T {
    this.set(name, value, Math.max(lease, this.timeLeft(name)));
    return value;
  }

  delete(name: string): void {
    this.rows.delete(name);
  }

  private sweep(): void {
    for (const name of this.rows.keys()) if (this.timeLeft(name) === 0) this.delete(name);
    this.sweepAt = Math.max(64, this.rows.size * 2);
  }
}

/** What a map entry costs beside its text, roughly. */
const OVERHEAD = 128;

export const sizeOf = (text: string): number => 2 * text.length + OVERHEAD;

/** Entries and stamps. Past `maxBytes`, those that were used least recently go. */
export class Texts {
  private readonly texts: LRUCache<string, string>;

  constructor(runtime: Runtime, maxBytes: number) {
    this.texts = new LRUCache({
      maxSize: maxBytes,
      sizeCalculation: (text, key) => Math.min(maxBytes, sizeOf(text) + 2 * key.length),
      ttlResolution: 0,
      perf: runtime,
    });
  }

  get(kind: Kind, name: string): string | undefined {
    return this.texts.get(kind[0] + name);
  }

  /** Without `keepFor`, the expiry stays as it is. */
  set(kind: Kind, name: string, text: string, keepFor?: number): void {
    const ttl = keepFor === Infinity ? 0 : Math.ceil(keepFor ?? 0);
    this.texts.set(detach(kind[0] + name), text, { ttl, noUpdateTTL: keepFor === undefined });
  }

  timeLeft(kind: Kind, name: string): number {
    return this.texts.getRemainingTTL(kind[0] + name);
  }

  delete(kind: Kind, name: string): void {
    this.texts.delete(kind[0] + name);
  }

  clear(): void {
    this.texts.clear();
  }
}

type Kind = 'entry' | 'stamp';
