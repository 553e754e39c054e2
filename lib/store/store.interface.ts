import type { Observable } from 'rxjs';
import type { CacheUnavailableError } from '../errors.js';
import type { Runtime } from '../runtime/runtime.js';
import type { LoadStore } from './load-store.interface.js';

/** News from any process in the fleet. Delivery is best effort: a lost one must only cost time. */
export interface Notice {
  readonly type:
    | 'evicted' // `name` was evicted. If it is a key's, the entry may have been expired or set
    | 'cleared' // every entry was evicted
    | 'released' // a load of the entry `name` has ended, or has given up its lock
    | 'unlocked' // the user's lock `name` is free
    | 'slots' // a load slot is kept for the process `name`
    | 'intent' // a write has recorded what it will evict
    | 'message' // a process has announced `text` on the topic `name`
    | 'gap'; // notices flow again, and any may have been missed
  readonly name: string;
  /** The process whose turn it is, if the others need not act. */
  readonly to?: string;
  readonly text?: string;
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

/** What an eviction of a key's name does to the key's own entry. */
export type EntryAction = 'evict' | 'expire' | 'keep';

/** Intents are leased texts, each of which says what a write in progress will evict. */
export interface IntentNews {
  /** Some whose lease had ended. They are leased anew, for this process to evict. */
  readonly lapsed: string[];
  readonly isEmpty: boolean;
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

/** Past this many, a ledger drops its oldest notes, and no load from before them is stored. */
export const MAX_NOTES = 20_000;

/** Hears of a store's troubles. */
export interface StoreObserver {
  degraded(error: CacheUnavailableError): void;
  recovered(): void;
  /** A fault that does not change the state. */
  fault(error: Error): void;
}

/** Leases with an owner. A method that cannot reach the store throws `CacheUnavailableError`. */
export abstract class LockStore {
  /** Connects, once. Rejects only if the configuration can never work. */
  abstract open(): Promise<void>;
  abstract close(): void | Promise<void>;
  /** If the lock is busy, the process `waiter` joins its queue. */
  abstract lock(name: string, token: string, lease: number, waiter?: string): Promise<LockReply>;
  /** Whether `token` holds the lock. If so, a `lease` over 0 starts anew. Never re-creates it. */
  abstract extend(name: string, token: string, lease: number): Promise<boolean>;
  /** Whether `token` held the lock. If the lock is then free, the first in its queue is told. */
  abstract unlock(name: string, token: string): Promise<boolean>;
}

/**
 * The state that a fleet shares. Operations take sets, and act atomically on each member alone.
 * Those that give a reply for each member never reject.
 */
export abstract class Store extends LockStore {
  /** This process's own evictions are always delivered, before they resolve or reject. */
  abstract readonly notices$: Observable<Notice>;
  /** Whether other processes' notices are arriving. */
  abstract readonly isListening: boolean;
  /** Whether a server is unreachable, or refuses writes. */
  abstract readonly isDegraded: boolean;
  abstract readonly loads: LoadStore;

  constructor(protected readonly runtime: Runtime) {
    super();
  }

  /** The fleet's clock, in epoch milliseconds. */
  abstract now(): number;

  /** A jittered delay for polls: slow while notices flow, quick when they do not. */
  pollDelay(): number {
    return this.runtime.jittered(this.isListening ? 1_000 : 80);
  }

  /** Throws if the store could not keep an entry of this size. */
  checkSize?(text: string): void;

  /** Replies once for each name's stamp and each entry. Entries are numbered after the names. */
  abstract read(
    names: readonly string[],
    ids: readonly string[],
    onReply: (index: number, text: Stored) => void,
  ): void;

  /**
   * Notes each name in its ledger and deletes its stamp, in one step. It tries every name before
   * it rejects.
   */
  abstract evict(names: readonly string[], entries?: EntryAction): Promise<void>;
  /**
   * As `evict`, for a caller that sends an eviction again by itself. Resolves to the names that may
   * not have reached the store, and does not queue them. Never rejects.
   */
  abstract evictOnce(names: readonly string[]): Promise<string[]>;
  /** Evicts the key's name, and writes its entry. */
  abstract set(id: string, write: Write): Promise<void>;
  /** Deletes every entry, and begins every ledger anew. */
  abstract clear(): Promise<void>;

  /**
   * A small text that the fleet shares, or `''`. If it is `change.from`, it first becomes
   * `change.to`, even if Redis is full. Redis may lose it at any time.
   *
   * With `beside`, it is another record, which is in the Cluster slot of that name's stamp.
   */
  abstract record(name: string, change?: RecordChange, beside?: string): Promise<string>;

  /**
   * Sends a `message` notice to every process, this one included. Resolves to false if it could not
   * be published. Never rejects.
   */
  abstract announce(topic: string, text: string): Promise<boolean>;

  /** Leases some intents anew, and deletes others. A store that ends with its process needs none. */
  syncIntents?(hold: string[], drop: string[], lease: number): Promise<IntentNews>;

  /** Records a process's demand, and deals the free slots out. */
  abstract syncSlots(demand: SlotDemand): Promise<SlotGrant>;
}

/** `Store.read`, for a caller that needs all the replies: the names' stamps, then the entries. */
export function readAll(
  store: Store,
  ids: readonly string[],
  names: readonly string[] = [],
): Promise<Stored[]> {
  return new Promise((resolve) => {
    const texts: Stored[] = [];
    let left = names.length + ids.length;
    if (left === 0) return resolve(texts);
    store.read(names, ids, (index, text) => {
      texts[index] = text;
      if (--left === 0) resolve(texts);
    });
  });
}
