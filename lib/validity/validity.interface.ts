import type { Policy } from '../options/policy.js';
import type { Sources } from './sources.js';

/**
 * `miss`: the entry counts as missing. `alone`: the call must run the method itself, and take no
 * other call's result.
 */
export type Objection = 'miss' | 'alone';

/** Something outside the cache that entries are built from, and whose changes it follows. */
export interface Follower {
  /** Called before a method runs. `complete` always follows. */
  begin(sources: Sources): void;
  /**
   * Called when a method has returned or thrown, before its result is stored or shared. It adds to
   * the sources what it has seen the run read, or refuses the result. Never rejects.
   */
  complete(sources: Sources, result?: unknown): void | Promise<void>;
  /** A name that every entry has which was followed under this policy. One without it is a miss. */
  requiredName(policy: Policy): string | undefined;
  /** Whether `objectionTo` could object to anything now. Every hit asks, so it must be quick. */
  readonly mayObject: boolean;
  /** Why an entry that depends on these names may not be served now, though their stamps stand. */
  objectionTo(names: readonly string[]): Objection | undefined;
  /** A short wait after which it may object no more, if there is hope of that. Never rejects. */
  catchUp(): Promise<void> | undefined;
}

/** What a follower may ask of the cache. Its names begin with `~`, a word of its own and a space. */
export interface ValidityFace {
  follow(follower: Follower): void;
  /** Those of the innermost load that the running code is inside. */
  readonly sources: Sources | undefined;
  /** Rejects if Redis did not take it. It is then sent again when Redis is back. */
  evict(names: readonly string[]): Promise<void>;
  /** The name's stamp, which is made if there is none. Nothing if Redis cannot say. */
  stampOf(name: string, keepFor: number): Promise<string | undefined>;
}
