// Beside each entry the store keeps a lock, which an eviction deletes, and a list of the loads
// that are running, which it does not. Both are leased.

/** However often a key is evicted, no more of its loads run at once. */
export const MAX_RUNNING = 2;
/** How long a failed refresh keeps other refreshes of its key away. */
export const PAUSE = 1_000;

/** A request's share of a token. The store adds the rest, so a resent claim gets a new token. */
export const TOKEN_PREFIX_LENGTH = 22;

/** What a load leaves for those who wait, when it has no entry to leave. */
export const FAILED = 'failed';
export const ANSWERED = 'answered';

export type ClaimMode =
  | 'look' // only say which loads are running
  | 'watch' // take nothing, and say that this process waits
  | 'lock' // take the lock, or else say that this process waits
  | 'refresh' // take the lock unless it is paused, and never wait
  | 'unlocked' // count as a running load, without the lock
  | 'uncounted'; // load beside any number of others

export interface ClaimRequest {
  readonly id: string;
  readonly mode: ClaimMode;
  /** The write id that the caller read, or `''`. */
  readonly seen: string;
  readonly process: string;
  readonly tokenPrefix: string;
  /** Of the lock, or else of the mark that says that a process waits. */
  readonly lease: number;
  /** Loads that the caller saw running, each with whether it may take that load's value. */
  readonly awaited: readonly (readonly [token: string, takesValue: boolean])[];
}

/** A place in a ledger. Places in different epochs cannot be compared. */
export interface Mark {
  /** Names one ledger, from its start until it is lost or cleared. */
  readonly epoch: string;
  /** Higher after each eviction. */
  readonly position: number;
}

/**
 * A right to write an entry. It ends when the ledger notes the key after `mark`. Without the lock,
 * it also ends when the entry's write id is no longer `base`, since a later load has stored it.
 */
export interface Hold {
  readonly id: string;
  readonly token: string;
  readonly base: string;
  /** A renewal has none: an eviction changes the write id of an entry that exists. */
  readonly mark?: Mark;
}

export type Claim =
  /** `evictedAgo` is as in `Stamped`. */
  | { readonly status: 'won'; readonly hold: Hold; readonly evictedAgo: number }
  /** An awaited load has ended, and left an envelope, `FAILED` or `ANSWERED`. */
  | {
      readonly status: 'result';
      readonly token: string;
      readonly text: string;
      readonly running: Occupancy['running'];
    }
  /** A new entry has been written since the caller read. */
  | { readonly status: 'changed' }
  | { readonly status: 'unreachable' }
  | Occupancy;

/** `busy`: another load has the lock. `crowded`: none has, but `MAX_RUNNING` loads run. */
export interface Occupancy {
  readonly status: 'free' | 'busy' | 'crowded';
  /** The tokens of the running loads. */
  readonly running: readonly string[];
  /** How long to wait if no notice comes. */
  readonly retryIn: number;
}

/** The first four end the load, and free its lock. */
export interface Step {
  readonly action:
    | 'write' // store `text`, if the hold still stands
    | 'drop' // delete the entry, if the hold still stands
    | 'pause' // keep refreshes away for `PAUSE`
    | 'release'
    | 'unlock' // free the lock, and go on as a running load
    | 'renew'; // start the leases anew, but never one that has ended
  /** Unless it is stored, it is left for a moment under the token, if another process waits. */
  readonly text?: string;
  /** Milliseconds to the physical expiry of a write, or `Infinity`. Of a renewal, the lease. */
  readonly keepFor?: number;
}

export interface CommitRequest {
  readonly hold: Hold;
  readonly process: string;
  readonly step: Step;
}

export type HoldStatus = 'held' | 'fenced' | 'unreachable';

/** A name's stamp, and what its ledger says. Times are milliseconds before the reply. */
export interface Stamped {
  readonly stamp: string;
  /** The last place in the ledger at which the name was evicted, or may have been. */
  readonly since: Mark;
  /** How long ago that was. */
  readonly quietFor: number;
  /** The same, but `Infinity` if the ledger has never had a note that may be the name's. */
  readonly evictedAgo: number;
}

/** Has the names for which the store could say. */
export type Stamps = ReadonlyMap<string, Stamped>;

/** The protocol of loads. Replies are in the order of the requests, and no method rejects. */
export interface LoadStore {
  claim(requests: readonly ClaimRequest[]): Promise<Claim[]>;
  commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]>;
  /** Gives each name a stamp if it has none, and keeps it for at least that many milliseconds. */
  stamp(keepFor: ReadonlyMap<string, number>): Promise<Stamps>;
}
