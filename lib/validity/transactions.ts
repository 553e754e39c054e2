import type { CallContext } from '../runtime/call-context.js';
import { EvictionSet } from './eviction-set.js';

/** Knows which `aroundTransaction` the running code is inside. */
export class Transactions {
  /** While it is 0, a hit does not look at its async context. */
  private running = 0;

  constructor(private readonly context: CallContext) {}

  /** What the innermost transaction that is still running must evict when it ends. */
  get current(): EvictionSet | undefined {
    return this.running === 0 ? undefined : this.context.find(EvictionSet);
  }

  async run<T>(deferred: EvictionSet, work: () => T | PromiseLike<T>): Promise<T> {
    this.running++;
    try {
      return await this.context.run([deferred], work);
    } finally {
      this.running--;
    }
  }
}
