/** Each database has a record of its progress. This record names the one that was moved last. */
export const LATEST = 'postgres';

/** A snapshot of the database, taken no earlier than `at` on the fleet's clock. */
interface Position {
  readonly snapshot: string;
  readonly at: number;
}

/** How far the fleet has followed the outbox. If Redis loses it, everything is evicted. */
export interface Progress {
  /** Tells apart the caches that follow one database. */
  readonly fleet: string;
  readonly leader: string;
  /** Changes when transaction ids may repeat: after a restart, a failover or a restore. */
  readonly era: string;
  /** The catalog's fingerprint. */
  readonly schema: string;
  /** What this snapshot sees has been evicted. */
  readonly done: Position;
  /** Where the next step ends. */
  readonly next: Position;
}

export function parseProgress(record: string): Progress | undefined {
  try {
    const progress = JSON.parse(record) as Progress;
    const isPosition = ({ snapshot, at }: Position): boolean =>
      /^\d+:\d+:[\d,]*$/.test(snapshot) && Number.isFinite(at);
    const isValid = [progress.done, progress.next].every(isPosition);
    return isValid && typeof progress.fleet === 'string' ? progress : undefined;
  } catch {
    return undefined;
  }
}
