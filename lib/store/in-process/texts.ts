import { LRUCache } from 'lru-cache';
import { detach } from '../../runtime/objects.js';
import type { Runtime } from '../../runtime/runtime.js';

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
