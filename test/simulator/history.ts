import type { CacheEvent } from '../../lib/telemetry/cache-event.interface.js';
import type { Process } from './harness/process.js';
import type { WriteKind } from './scenario.js';

/** `order` says which of two things came first, even within one millisecond. */
export interface Stamp {
  readonly order: number;
  readonly time: number;
}

/** The end of what has not ended. */
export const NEVER: Stamp = { order: Infinity, time: Infinity };

/** What the database gives. Its types are some that plain JSON would lose. */
export interface Row {
  readonly key: string;
  /** The index of the load or the `set` that it came from. */
  readonly source: number;
  readonly version: string | undefined;
  readonly resultTag: string;
  readonly isStored: boolean;
  readonly madeAt: Date;
  readonly readers: Set<number>;
}

/** One call for one key. A call of a batch method has one for each id. */
export interface CallRecord {
  readonly id: string;
  readonly process: Process;
  readonly key: string;
  readonly kind: 'get' | 'batch' | 'reload';
  readonly version: string | undefined;
  readonly tags: readonly string[];
  /** The run that it was made from. */
  readonly parent: RunRecord | undefined;
  readonly began: Stamp;
  ended: Stamp;
  signal?: AbortSignal;
  abortedAt?: number;
}

/** One run of a method. It counts as ended at its `loadTimeout`. */
export interface RunRecord {
  readonly process: Process;
  readonly method: string;
  /** The calls whose arguments it got: one, or one for each id of a batch. */
  readonly calls: readonly CallRecord[];
  readonly began: Stamp;
  readonly timesOutAt: number;
  ended: Stamp;
  hasFailed: boolean;
}

/** Where an answer can come from: one key's part in a run, or a `set`. */
export interface Source {
  readonly index: number;
  readonly key: string;
  readonly gives: 'row' | 'unstored' | 'empty' | 'forbidden';
  readonly resultTag: string;
  readonly run?: RunRecord;
  readonly write?: WriteRecord;
}

export interface Load extends Source {
  readonly run: RunRecord;
  readonly call: CallRecord;
}

export interface WriteRecord {
  readonly process: Process;
  readonly kind: WriteKind;
  /** Keys, or tags. */
  readonly names: readonly string[];
  readonly began: Stamp;
  /** When it resolved or rejected. */
  ended: Stamp;
  /** When it was known to have reached the server: when it resolved, or was replayed. */
  delivered: Stamp;
  hasFailed: boolean;
}

/** A caller's use of a lock: the wait for it, and then the work under it. */
export interface LockRecord {
  readonly process: Process;
  readonly asked: Stamp;
  began: Stamp;
  ended: Stamp;
  signal?: AbortSignal;
}

/** What a call got. */
export type Answer =
  | { readonly type: 'row'; readonly row: Row }
  | { readonly type: 'empty' }
  | { readonly type: 'error' | 'fallback'; readonly error: unknown };

/** All that the application has done and seen. The checks know nothing else. */
export class History {
  readonly calls: CallRecord[] = [];
  readonly runs: RunRecord[] = [];
  readonly sources: Source[] = [];
  readonly loads: Load[] = [];
  readonly writes: WriteRecord[] = [];
  readonly locks: LockRecord[] = [];
  readonly events: { process: Process; event: CacheEvent; at: Stamp }[] = [];

  loadsOf(key: string) {
    return this.loads.filter((load) => load.key === key);
  }

  /** The events of a call's key in its process, since it began. */
  eventsOf({ process, key, began }: CallRecord) {
    return this.events
      .filter((it) => it.process === process && it.at.order > began.order)
      .map(({ event }) => event)
      .filter((event) => 'key' in event && event.key === key);
  }
}

/** When a run ended, timed out or died. */
export function endOf({ ended, timesOutAt }: RunRecord) {
  return Math.min(ended.time, timesOutAt);
}

export function groupOf(key: string) {
  return `group-${Number(key.slice(1)) % 2}`;
}

/** Whether a write may have concerned the key, whatever tags its entry had. */
export function mayConcern({ kind, names }: WriteRecord, key: string) {
  if (kind !== 'evictTags') return kind === 'clear' || names.includes(key);
  return names.some((tag) => tag === groupOf(key) || !tag.startsWith('group-'));
}

/** Whether the call was made from inside a batch run, at any depth. */
export function isInsideBatch({ parent }: CallRecord): boolean {
  return parent?.calls.some((call) => call.kind === 'batch' || isInsideBatch(call)) ?? false;
}
