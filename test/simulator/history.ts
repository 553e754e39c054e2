import type { CacheEvent } from '../../lib/telemetry/telemetry.js';
import type { Process } from './harness/process.js';
import type { Scenario, WriteKind } from './scenario.js';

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
  /** Its tags, and a name for each list of leading arguments. */
  readonly tags: readonly string[];
  /** The run that it was made from. */
  readonly parent: RunRecord | undefined;
  readonly began: Stamp;
  ended: Stamp;
  answer?: Answer;
  /** Whether `outageTtl` may have given the answer. */
  mayBeFromOutage?: boolean;
  signal?: AbortSignal;
  abortedAt?: number;
}

/** One run of a method. It counts as ended at its `loadTimeout`. */
export interface RunRecord {
  readonly process: Process;
  readonly method: string;
  /** The calls whose arguments it got: one, or one for each id of a batch. */
  readonly calls: readonly CallRecord[];
  /** A merged batch that fails runs again in parts. They share a turn, and one `loadTimeout`. */
  readonly turn: object;
  readonly began: Stamp;
  readonly timesOutAt: number;
  /** The cached calls that it made. */
  readonly reads: CallRecord[];
  /** What it gave to `cacheTag`. */
  readonly tags: string[];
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
  /** Keys, tags, or the name of some leading arguments. */
  readonly names: readonly string[];
  readonly asked: Stamp;
  /** Whether an intent stands for it, so that any process may carry it out, and more than once. */
  readonly hasIntent: boolean;
  /** When the database changed. */
  began: Stamp;
  /** When it resolved or rejected. */
  ended: Stamp;
  /** When it was known to have reached the server: when it resolved, or was replayed. */
  delivered: Stamp;
  /** Whether its process has yet to make up for it: it failed, or a server has lost it. */
  isOwed: boolean;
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

/** The names of no leading arguments, and of the key's group as the first. */
export function leadingOf(key: string) {
  return ['calls', `calls ${groupOf(key).at(-1)}`];
}

/** Whether a write is of this key, or of one of these tags or leading arguments. */
export function isNamed({ kind, names }: WriteRecord, key: string, tags: readonly string[]) {
  return kind === 'clear' || names.some((name) => name === key || tags.includes(name));
}

/** The tags that only its load or its value could tell. */
export function lateTagsOf({ uses }: Scenario, { run, gives, resultTag }: Source) {
  return [...(run?.tags ?? []), ...(uses.resultTags && gives !== 'empty' ? [resultTag] : [])];
}

/** Whether a write may have concerned the key, whatever tags its entry had and whatever it read. */
export function mayConcern({ loads }: Scenario, { kind, names }: WriteRecord, key: string) {
  if (kind === 'clear' || loads.nested > 0) return true;
  if (kind === 'evictCalls') return leadingOf(key).includes(names[0]!);
  if (kind !== 'evictTags') return names.includes(key);
  return names.some((tag) => tag === groupOf(key) || !tag.startsWith('group-'));
}

/** Whether the call was made from inside a batch run, at any depth. */
export function isInsideBatch({ parent }: CallRecord): boolean {
  return parent?.calls.some((call) => call.kind === 'batch' || isInsideBatch(call)) ?? false;
}
