import { performance } from 'node:perf_hooks';
import { groupBy } from '../../../runtime/objects.js';
import type { Connection } from './connection.js';

type Replay = () => Promise<unknown>;

/** Stands for a key, in the place of a `clear`. */
export const EVERY_KEY = '';
const LIMIT = 10_000;
const REPLAY_BATCH = 100;

/** The evictions that this process must still send after an outage. */
export class Backlog {
  /** Resolves to whether a sweep of that primary, begun after `droppedAt`, has finished. */
  sweep!: (address: string, droppedAt: number) => Promise<boolean>;
  /** By the Redis key that each acts on. */
  private readonly evictions = new Map<string, Replay>();
  /** The slots whose evictions were dropped for a sweep, and when that last was. */
  private readonly dropped = new Map<number, number>();

  constructor(private readonly connection: Connection) {}

  /** A clear counts as one, and so does a slot that waits for a sweep. */
  get size(): number {
    return this.evictions.size + this.dropped.size;
  }

  /** Whether Redis may hold, under this key, something that this process has evicted. */
  owes(key: string): boolean {
    const { evictions, dropped } = this;
    if (dropped.size > 0 && dropped.has(this.connection.slotOf(key))) return true;
    if (evictions.size === 0) return false;
    // A key's stamp goes with its entry.
    return evictions.has(EVERY_KEY) || evictions.has(key.replace(/:stamp$/, ':entry'));
  }

  add(key: string, replay: Replay): void {
    if (key === EVERY_KEY) this.evictions.clear();
    if (this.evictions.set(key, replay).size > LIMIT) this.dropForWorstShard();
  }

  /** Sends what it can, and leaves the rest for the next time. */
  async replay(isReachable: (key: string) => boolean): Promise<void> {
    const due = [...this.evictions].filter(([key]) => isReachable(key));
    for (let isMoving = true; isMoving && due.length > 0;) {
      const sent = due.splice(0, REPLAY_BATCH).map(([key, replay]) => this.send(key, replay));
      isMoving = (await Promise.all(sent)).includes(true);
    }
    const byShard = groupBy(this.dropped, ([slot]) => this.connection.ownerOf(slot));
    for (const [address, slots] of byShard) {
      const last = Math.max(...slots.map(([, droppedAt]) => droppedAt));
      if (!(await this.sweep(address, last).catch(() => false))) continue;
      // What was dropped during the sweep needs another.
      for (const [slot, at] of slots) if (this.dropped.get(slot) === at) this.dropped.delete(slot);
    }
  }

  private async send(key: string, replay: Replay): Promise<boolean> {
    const [{ status }] = await Promise.allSettled([replay()]);
    const isDone = status === 'fulfilled';
    // The key may have been evicted again meanwhile, and that is still to be sent.
    if (this.evictions.get(key) !== replay) return isDone;
    this.evictions.delete(key);
    // To the back, so that those that always fail do not keep the others from their turn.
    if (!isDone) this.evictions.set(key, replay);
    return isDone;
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
