export type Task = () => Promise<unknown>;

interface Replay {
  /** The Redis key that the task acts on. */
  readonly key: string;
  readonly task: Task;
}

const LIMIT = 10_000;
const REPLAY_BATCH = 100;

/** What this process must still send after an outage: evictions, and locks to free. */
export class Backlog {
  private readonly evictions = new Map<string, Replay>();
  private readonly releases = new Map<string, Replay>();
  /** Counted, so that a clear that is asked for during a replay is not forgotten. */
  private readonly clears = { asked: 0, done: 0 };

  constructor(private readonly clear: Task) {}

  get isEmpty(): boolean {
    return this.pendingEvictions + this.releases.size === 0;
  }

  /** A clear counts as one. */
  get pendingEvictions(): number {
    return this.evictions.size + Number(this.hasPendingClear);
  }

  /** Whether Redis may hold, under this key, something that this process has evicted. */
  hasPendingEviction(key: string): boolean {
    return this.hasPendingClear || (this.evictions.size > 0 && this.evictions.has(key));
  }

  addEviction(key: string, task: Task): void {
    this.evictions.set(key, { key, task });
    if (this.evictions.size > LIMIT) this.addClear();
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
    const { clears } = this;
    const { asked } = clears;
    if (this.hasPendingClear && (await succeeds(this.clear)))
      clears.done = Math.max(clears.done, asked);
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
        if (!(await succeeds(replay.task))) return false;
        // The key may have been evicted again meanwhile, and that is still to be sent.
        if (replays.get(name) === replay) replays.delete(name);
        return true;
      }),
    );
    if (!done.includes(true)) return;
  }
}

function succeeds(task: Task): Promise<boolean> {
  return task().then(
    () => true,
    () => false,
  );
}
