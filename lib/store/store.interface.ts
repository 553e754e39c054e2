import type { Observable } from 'rxjs';
import type { CacheUnavailableError } from '../errors.js';
import type { LoadStore } from './load-store.interface.js';

/** News from any process in the fleet. Delivery is best effort: a lost one must only cost time. */
export interface Notice {
  readonly type:
    | 'evicted' // the entry `name` was evicted, expired or set
    | 'tag-evicted' // the tag `name` was evicted
    | 'cleared' // every entry was evicted
    | 'released' // a load of the entry `name` has ended, or has given up its lock
    | 'unlocked' // the user's lock `name` is free
    | 'slots' // a load slot is kept for the process `name`
    | 'gap'; // notices flow again, and any may have been missed
  readonly name: string;
  /** The process whose turn it is, if the others need not act. */
  readonly to?: string;
}

/** `lock` is a user's. `load` is an entry's, as a quorum holds it. The two never collide. */
export interface LockRef {
  readonly kind: 'load' | 'lock';
  readonly name: string;
}

export type LockReply =
  | { readonly status: 'won' }
  /** `retryIn` is how long to wait if no notice comes. */
  | { readonly status: 'busy'; readonly retryIn: number };

export interface Write {
  readonly text: string;
  /** Milliseconds to the physical expiry, or `Infinity`. */
  readonly keepFor: number;
}

/** Text, `null` if there is none, or `undefined` if the store could not say. */
export type Stored = string | null | undefined;

export interface TagRequest {
  readonly tag: string;
  /** Whether to give the tag a token if it has none. */
  readonly create: boolean;
  /** The token is kept for at least this long. */
  readonly keepFor: number;
}

export interface RecordChange {
  readonly from: string;
  readonly to: string;
  readonly keepFor: number;
}

/** One process's whole use of load slots. It holds totals, so sending it twice does no harm. */
export interface SlotDemand {
  readonly process: string;
  readonly using: number;
  /** Slots wanted for waiting callers. */
  readonly urgent: number;
  /** Slots wanted for work that can wait. */
  readonly lazy: number;
  readonly limit: number;
  readonly lease: number;
}

export interface SlotGrant {
  /** How many more slots the process may use. */
  readonly granted: number;
  /** How many processes use or want slots. */
  readonly processes: number;
}

/** How long a process that waits is remembered. It asks again at least once a second. */
export const WAITER_KEPT_FOR = 3_000;

/** The log of evicted tags keeps at least this many, and at most twice as many. */
export const TAG_LOG_LENGTH = 4_096;

/** Hears of a store's troubles. */
export interface StoreObserver {
  degraded(error: CacheUnavailableError): void;
  recovered(): void;
  /** A fault that does not change the state. */
  fault(error: Error): void;
}

/** Leases with an owner. A method that cannot reach the store throws `CacheUnavailableError`. */
export interface LockStore {
  /** Connects, once. Rejects only if the configuration can never work. */
  open(): Promise<void>;
  close(): void | Promise<void>;
  /** If the lock is busy, the process `waiter` joins its queue. */
  lock(ref: LockRef, token: string, lease: number, waiter?: string): Promise<LockReply>;
  /** Whether `token` holds the lock. If so, a `lease` over 0 starts anew. Never re-creates it. */
  extend(ref: LockRef, token: string, lease: number): Promise<boolean>;
  /** Whether `token` held the lock. If the lock is then free, the first in its queue is told. */
  unlock(ref: LockRef, token: string): Promise<boolean>;
}

/**
 * The state that a fleet shares. Operations take sets, and act atomically on each member alone.
 * Those that give a reply for each member never reject.
 */
export abstract class Store implements LockStore {
  /** This process's own evictions are always delivered, before they resolve or reject. */
  abstract readonly notices$: Observable<Notice>;
  /** Whether other processes' notices are arriving. */
  abstract readonly isListening: boolean;
  /** Whether a server is unreachable, or refuses writes. */
  abstract readonly isDegraded: boolean;
  abstract readonly loads: LoadStore;

  abstract open(): Promise<void>;
  abstract close(): void | Promise<void>;
  abstract lock(ref: LockRef, token: string, lease: number, waiter?: string): Promise<LockReply>;
  abstract extend(ref: LockRef, token: string, lease: number): Promise<boolean>;
  abstract unlock(ref: LockRef, token: string): Promise<boolean>;

  /** The fleet's clock, in epoch milliseconds. */
  abstract now(): number;
  /** A jittered delay for polls: slow while notices flow, quick when they do not. */
  abstract pollDelay(): number;

  /** Throws if the store could not keep an entry of this size. */
  checkSize?(text: string): void;

  /** Replies once for each entry and each tag's token. Tags are numbered after the entries. */
  abstract read(
    ids: readonly string[],
    tags: readonly string[],
    onReply: (index: number, text: Stored) => void,
  ): void;

  /** Each tag's token. */
  abstract keepTags(requests: readonly TagRequest[]): Promise<Stored[]>;
  /** Where the log of evicted tags ends now. It is made if need be, and kept for `keepFor`. */
  abstract tagLogEnd(keepFor: number): Promise<string>;
  /** Those of `tags` that may have been evicted since the log ended at `end`. */
  abstract evictedSince(end: string, tags: readonly string[]): Promise<string[]>;
  /** Notes tags in the log, if there is one. It must come before their `evictTags`. */
  abstract logTags(tags: readonly string[]): Promise<void>;

  // These five also take the lock from any load in flight, or the tag's token from under it. They
  // try every member before they reject.
  abstract set(id: string, write: Write): Promise<void>;
  abstract evict(ids: readonly string[]): Promise<void>;
  abstract expire(ids: readonly string[]): Promise<void>;
  abstract evictTags(tags: readonly string[]): Promise<void>;
  abstract clear(): Promise<void>;

  /**
   * A small text that the fleet shares, or `''`. If it is `change.from`, it first becomes
   * `change.to`. Redis may lose it at any time.
   */
  abstract record(name: string, change?: RecordChange): Promise<string>;

  /** Records a process's demand, and deals the free slots out. */
  abstract syncSlots(demand: SlotDemand): Promise<SlotGrant>;
}

/** `Store.read`, for a caller that needs all the replies. */
export function readAll(
  store: Store,
  ids: readonly string[],
  tags: readonly string[] = [],
): Promise<Stored[]> {
  return new Promise((resolve) => {
    const texts: Stored[] = [];
    let left = ids.length + tags.length;
    if (left === 0) return resolve(texts);
    store.read(ids, tags, (index, text) => {
      texts[index] = text;
      if (--left === 0) resolve(texts);
    });
  });
}
