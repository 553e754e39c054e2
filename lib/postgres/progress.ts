import type { RecordChange, Store } from '../store/store.interface.js';
import { ROOT } from './names.js';

/** Each database has a record of its progress. This record names the one that was moved last. */
export const LATEST = 'postgres';

/** How far the fleet has followed the outbox. If Redis loses it, everything is evicted. */
export interface Progress {
  readonly leader: string;
  /** Changes when changes may have been lost: after a restart, a failover or a restore. */
  readonly era: string;
  /** What this snapshot sees has been evicted, or is owed. */
  readonly snapshot: string;
  /** On the fleet's clock. The snapshot and `wal` were taken no earlier. */
  readonly at: number;
  /** The primary's position in its log. */
  readonly wal: string;
  /** Counts the comparisons of definitions, so that each part of them has its turn. */
  readonly turn: number;
  /** The poll's own transaction, whose notes have been evicted though the snapshot may not see them. */
  readonly mark: string;
  /** The sources whose eviction Redis has not taken. Their entries are not served. */
  readonly owed: readonly string[];
  /** Whether the leader stopped here, as no call has needed it lately. */
  readonly isResting: boolean;
}

/** Reads or moves a record. It lies beside `ROOT`, whose shard every entry needs anyway. */
export function progressRecord(store: Store, name: string, change?: RecordChange): Promise<string> {
  return store.record(name, change, ROOT);
}

export function parseProgress(record: string): Progress | undefined {
  try {
    const progress = JSON.parse(record) as Progress;
    const { snapshot, at, turn, wal, owed } = progress;
    const isValid = /^\d+:\d+:[\d,]* \d+$/.test(`${snapshot} ${wal}`) && Number.isFinite(at + turn);
    return isValid && Array.isArray(owed) ? progress : undefined;
  } catch {
    return undefined;
  }
}
