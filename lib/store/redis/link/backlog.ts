import { performance } from 'node:perf_hooks';
import type { Connection } from './connection.js';
import { evictedWith } from '../keyspace.js';

export type Task = () => Promise<unknown>;

interface Replay {
  /** The Redis key that the task acts on. */
  readonly key: string;
  readonly task: Task;
}

interface Sweeps {
  /** Empties the namespace. */
  clear(): Promise<unknown>;
  /** Resolves to whether a sweep of that primary, begun after `droppedAt`, has finished. */
  sweep(shard: string, droppedAt: number): Promise<boolean>;
}

const LIMIT = 10_000;
const REPLAY_BATCH = 100;

/** What this process must still send after an outage: evictions, and locks to free. */
export class Backlog {
  private readonly evictions = new Map<string, Replay>();
  private readonly releases = new Map<string, Replay>();
  /** The slots whose evictions were dropped for a sweep, and when that last was. */
  private readonly dropped = new Map<number, number>();
  /** Counted, so that a clear that is asked for during a replay is not forgotten. */
  private readonly clears = { asked: 0, done: 0 };

  constructor(
    private readonly connection: Connection,
    private readonly sweeps: Sweeps,
  ) {}

  get isEmpty(): boolean {
    return this.pendingEvictions + this.releases.size === 0;
  }

  /** A clear counts as one, and so does a slot that waits for a sweep. */
  get pendingEvictions(): number {
    return this.evictions.size + this.dropped.size + Number(this.hasPendingClear);
  }

  /** Whether Redis may hold, under this key, something that this process has evicted. */
  hasPendingEviction(key: string): boolean {
    if (this.hasPendingClear || (this.evictions.size > 0 && this.evictions.has(evictedWith(key))))
      return true;
    return this.dropped.size > 0 && this.dropped.has(this.connection.slotOf(key));
  }

  addEviction(key: string, task: Task): void {
    this.evictions.set(key, { key, task });
    if (this.evictions.size > LIMIT) this.dropForWorstShard();
  }

  addClear(): void {
    this.clears.asked++;
    this.evictions.clear();
  }

  /** Past the limit a lock is left to its lease. */
  addRelease(key: string, token: string, task: Task): void {
    if (this.releases.size < LIMIT) this.releases.set(token, { key, task });
  }

  /** Sends what it can, and leaves the rest for the next time. */
  async replay(isReachable: (key: string) => boolean): Promise<void> {
    await replayAll(this.evictions, isReachable);
    await replayAll(this.releases, isReachable);
    await this.sweepDropped();
    const { clears } = this;
    const { asked } = clears;
    if (this.hasPendingClear && (await succeeds(() => this.sweeps.clear())))
      clears.done = Math.max(clears.done, asked);
  }

  /** Makes room at the cost of the primary that has the most evictions waiting, and of no other. */
  private dropForWorstShard(): void {
    const byShard = groupBy(this.evictions.keys(), (key) => this.connection.shardOf(key));
    const [keys = []] = [...byShard.values()].sort((a, b) => b.length - a.length);
    const now = performance.now();
    for (const key of keys) {
      this.evictions.delete(key);
      this.dropped.set(this.connection.slotOf(key), now);
    }
  }

  private async sweepDropped(): Promise<void> {
    const byShard = groupBy(this.dropped, ([slot]) => this.connection.ownerOf(slot));
    for (const [shard, slots] of byShard) {
      const last = Math.max(...slots.map(([, droppedAt]) => droppedAt));
      if (!(await this.sweeps.sweep(shard, last).catch(() => false))) continue;
      // What was dropped during the sweep needs another.
      for (const [slot, at] of slots) if (this.dropped.get(slot) === at) this.dropped.delete(slot);
    }
  }

  private get hasPendingClear(): boolean {
    return this.clears.asked > this.clears.done;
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
        const isDone = await succeeds(replay.task);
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

function succeeds(task: Task): Promise<boolean> {
  return task().then(
    () => true,
    () => false,
  );
}
