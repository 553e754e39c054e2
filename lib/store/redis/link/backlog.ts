import { performance } from 'node:perf_hooks';
import { evictedWith } from '../keyspace.js';
import type { Connection } from './connection.js';

interface Replay {
  /** The Redis key that the task acts on. */
  readonly key: string;
  readonly task: () => Promise<unknown>;
}

/** Stands for a key, in the place of a `clear`. */
export const EVERY_KEY = '';
const LIMIT = 10_000;
const REPLAY_BATCH = 100;

/** What this process must still send after an outage: evictions, and locks to free. */
export class Backlog {
  /** Resolves to whether a sweep of that primary, begun after `droppedAt`, has finished. */
  sweep!: (address: string, droppedAt: number) => Promise<boolean>;
  private readonly evictions = new Map<string, Replay>();
  private readonly releases = new Map<string, Replay>();
  /** The slots whose evictions were dropped for a sweep, and when that last was. */
  private readonly dropped = new Map<number, number>();

  constructor(private readonly connection: Connection) {}

  get hasReleases(): boolean {
    return this.releases.size > 0;
  }

  /** A clear counts as one, and so does a slot that waits for a sweep. */
  get pendingEvictions(): number {
    return this.evictions.size + this.dropped.size;
  }

  /** Whether Redis may hold, under this key, something that this process has evicted. */
  owes(key: string): boolean {
    const { evictions, dropped } = this;
    if (dropped.size > 0 && dropped.has(this.connection.slotOf(key))) return true;
    return evictions.size > 0 && (evictions.has(EVERY_KEY) || evictions.has(evictedWith(key)));
  }

  addEviction(key: string, task: Replay['task']): void {
    if (key === EVERY_KEY) this.evictions.clear();
    this.evictions.set(key, { key, task });
    if (this.evictions.size > LIMIT) this.dropForWorstShard();
  }

  /** Past the limit a lock is left to its lease. */
  addRelease(key: string, token: string, task: Replay['task']): void {
    if (this.releases.size < LIMIT) this.releases.set(token, { key, task });
  }

  /** Sends what it can, and leaves the rest for the next time. */
  async replay(isReachable: (key: string) => boolean): Promise<void> {
    await replayAll(this.evictions, isReachable);
    await replayAll(this.releases, isReachable);
    const byShard = groupBy(this.dropped, ([slot]) => this.connection.ownerOf(slot));
    for (const [address, slots] of byShard) {
      const last = Math.max(...slots.map(([, droppedAt]) => droppedAt));
      if (!(await this.sweep(address, last).catch(() => false))) continue;
      // What was dropped during the sweep needs another.
      for (const [slot, at] of slots) if (this.dropped.get(slot) === at) this.dropped.delete(slot);
    }
  }

  /** Makes room at the cost of the primary that has the most evictions waiting, and of no other. */
  private dropForWorstShard(): void {
    const { connection } = this;
    const all = [...this.evictions.keys()].filter((key) => key !== EVERY_KEY);
    const byShard = groupBy(all, (key) => connection.ownerOf(connection.slotOf(key)));
    const [keys = []] = [...byShard.values()].sort((a, b) => b.length - a.length);
    const now = performance.now();
    for (const key of keys) {
      this.evictions.delete(key);
      this.dropped.set(connection.slotOf(key), now);
    }
  }
}

async function replayAll(
  replays: Map<string, Replay>,
  isReachable: (key: string) => boolean,
): Promise<void> {
  const due = [...replays].filter(([, { key }]) => isReachable(key));
  while (due.length > 0) {
    const done = await Promise.all(
      due.splice(0, REPLAY_BATCH).map(async ([name, replay]) => {
        const [{ status }] = await Promise.allSettled([replay.task()]);
        const isDone = status === 'fulfilled';
        // The key may have been evicted again meanwhile, and that is still to be sent.
        if (replays.get(name) !== replay) return isDone;
        replays.delete(name);
        // To the back, so that those that always fail do not keep the others from their turn.
        if (!isDone) replays.set(name, replay);
        return isDone;
      }),
    );
    if (!done.includes(true)) return;
  }
}

function groupBy<T>(items: Iterable<T>, nameOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const name = nameOf(item);
    if (!groups.get(name)?.push(item)) groups.set(name, [item]);
  }
  return groups;
}
