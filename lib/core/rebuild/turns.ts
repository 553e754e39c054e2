import { LRUCache } from 'lru-cache';
import { performance } from 'node:perf_hooks';

const TURN = 1_000;
/** Longer than the poll of a process that gets no notices. */
const REST = 100;

/**
 * Where no notices flow, others poll for an entry's lock, and a process that takes it again as
 * soon as it is free would always beat them. So after a second of that, it rests.
 */
export class Turns {
  /** For each lock that this process has just given up: since when it had been holding it. */
  private readonly heldSince = new LRUCache<string, number>({ max: 1_000, ttl: REST });

  /** How long to leave the lock to others. */
  restFor(id: string): number {
    const since = this.heldSince.get(id) ?? Infinity;
    return performance.now() - since > TURN ? Math.ceil(this.heldSince.getRemainingTTL(id)) : 0;
  }

  /** Notes that the lock was taken. Call the result when it is given up. */
  take(id: string): () => void {
    const since = this.heldSince.get(id) ?? performance.now();
    return () => void this.heldSince.set(id, since);
  }
}
