// A Redis that restarts from a snapshot, or fails over to a replica that lagged, has lost
// evictions, and nothing in its data shows which. So each shard keeps a record that counts its
// evictions, and each process remembers the highest count that it has seen.
//
// A record lives in terms. A new term begins when the record is made, when it is found on another
// server than the one that wrote it, and when a process finds that evictions were lost.

/** How long a server that no one has vouched for waits for a process that knew the last one. */
export const WITNESS_WAIT = 2_000;

/** A shard's record, as its server has it. */
export interface ShardRecord {
  /** The server's `run_id`, or `''` if it does not tell. */
  readonly server: string;
  readonly term: string;
  /** Milliseconds since the term began. */
  readonly age: number;
  /** `moved`: it came from another server. `lost`: it waits for a sweep, and is then `swept`. */
  readonly state: 'trusted' | 'moved' | 'lost' | 'swept';
  readonly count: number;
  /** The term in which it left another server, or `''`, and the count that it arrived with. */
  readonly previous: string;
  readonly inherited: number;
}

/** What a process last saw of a record. */
export interface Witnessed {
  readonly server: string;
  readonly term: string;
  readonly count: number;
  /** Milliseconds since it learnt of that count. */
  readonly age: number;
}

/**
 * What a process does next. It may use the shard's data only after `believe`.
 * - `vouch`: make the record `trusted`.
 * - `wait`: ask again soon.
 * - `doubt`: begin a term that is `lost`.
 * - `sweep`: delete the shard's data, and make the record `swept`.
 */
export type Verdict = 'believe' | 'vouch' | 'wait' | 'doubt' | 'sweep';

/** `witnessed` must be from before the record was read. */
export function judgeShard(record: ShardRecord, witnessed: Witnessed | undefined): Verdict {
  if (witnessed && hasLost(record, witnessed)) return 'doubt';
  if (record.state === 'lost') return 'sweep';
  if (record.state !== 'moved') return 'believe';
  if (witnessed?.term === record.previous) return 'vouch';
  return record.age < WITNESS_WAIT ? 'wait' : 'doubt';
}

/** This holds even after another process has vouched, as that one may have seen less. */
function hasLost(record: ShardRecord, witnessed: Witnessed): boolean {
  if (witnessed.term === record.term) return record.count < witnessed.count;
  if (witnessed.term === record.previous) return record.inherited < witnessed.count;
  // A sweep makes up for every eviction before its term.
  const isSwept = record.state === 'lost' || record.state === 'swept';
  if (isSwept && record.age <= witnessed.age) return false;
  // On the same server, a record that began anew was only deleted, as under `maxmemory`.
  return witnessed.server !== record.server || record.previous !== '';
}
