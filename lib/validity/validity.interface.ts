import type { Policy } from '../options/policy.js';
import type { Sources } from './sources.js';

/** Something outside the cache that entries are built from, and whose changes it follows. */
export interface Follower {
  /** Why the running code must call the method uncached, if it must. Every call asks. */
  reasonToBypass(
    policy: Policy,
    args: readonly unknown[],
  ): 'transaction' | 'session' | 'argument' | undefined;
  /**
   * Whether the running code is inside a transaction. If so, `work` runs when that ends, before
   * its owner hears of the commit. `work` must not reject.
   */
  afterTransaction(work: () => Promise<void>): boolean;

  /** Runs a method, and adds what it reads to the sources. `complete` always follows. */
  run(sources: Sources, method: () => unknown): unknown;
  /** The method has ended, and its result is not yet stored or shared. Never rejects. */
  complete(sources: Sources, result?: unknown): void | Promise<void>;
  /** Runs the library's own work inside a load. Its trips to Redis are no reads of that load. */
  aside<T>(work: () => Promise<T>): Promise<T>;

  /** A name that every entry has which was followed under this policy. One without it is a miss. */
  requiredName(policy: Policy): string | undefined;
  /** Whether an entry with these names may not be served now, though their stamps stand. */
  objectsTo(entry: { readonly names: ReadonlySet<string> }): boolean;
  /** A short wait after which it may object no more, if there is hope of that. Never rejects. */
  catchUp(): Promise<void> | undefined;
}

/** What a follower may ask of the cache. Its names begin with `~`, a word of its own and a space. */
export interface ValidityFace {
  follow(follower: Follower): void;
  /** Rejects if Redis did not take it. It is then sent again when Redis is back. */
  evict(names: readonly string[]): Promise<void>;
  /** The name's stamp, which is made if there is none. Nothing if Redis cannot say. */
  stampOf(name: string, keepFor: number): Promise<string | undefined>;
}
