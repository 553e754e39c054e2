import { Condition, onAbort, type Runtime } from '../runtime/runtime.js';

export const MAX_WAITERS = 50_000;

interface Line {
  readonly waiters: Set<Condition>;
  /** Whether the lock may have been freed since it was last tried. */
  hasNews: boolean;
}

/** What was won, or how long to wait before the next try if no news comes. */
export type Attempt<T> = { won: T } | { retryIn: number };

/** A line for each busy lock. Only the first in it asks Redis, however many wait behind. */
export class WaitingLines {
  private readonly lines = new Map<string, Line>();
  private size = 0;

  constructor(private readonly runtime: Runtime) {}

  get isFull(): boolean {
    return this.size >= MAX_WAITERS;
  }

  /** Tries in turn until `attempt` wins. Returns nothing if the time ran out. */
  async wait<T>(
    name: string,
    { timeout, signal }: { timeout: number; signal: AbortSignal | undefined },
    attempt: () => Promise<Attempt<T>>,
  ): Promise<T | undefined> {
    const deadline = this.runtime.now() + timeout;
    const me = new Condition(this.runtime);
    const line = this.enter(name, me);
    const until = async (isMet: () => boolean, longest: number): Promise<void> => {
      await me.until(() => isMet() || signal?.aborted === true, longest);
      signal?.throwIfAborted();
    };

    const stopListening = signal && onAbort(signal, me.check);
    try {
      await until(() => firstOf(line) === me, timeout);
      while (firstOf(line) === me) {
        line.hasNews = false;
        const result = await attempt();
        if ('won' in result) return result.won;
        const timeLeft = deadline - this.runtime.now();
        if (timeLeft <= 0) break;
        await until(() => line.hasNews, Math.min(result.retryIn, timeLeft));
      }
      return undefined;
    } finally {
      stopListening?.();
      this.leave(name, line, me);
    }
  }

  /** Returns whether anyone waits. */
  wake(name: string): boolean {
    const line = this.lines.get(name);
    if (!line) return false;
    line.hasNews = true;
    firstOf(line)?.check();
    return true;
  }

  wakeAll(): void {
    for (const name of this.lines.keys()) this.wake(name);
  }

  private enter(name: string, waiter: Condition): Line {
    const line = this.lines.get(name) ?? { waiters: new Set(), hasNews: false };
    this.lines.set(name, line);
    line.waiters.add(waiter);
    this.size++;
    return line;
  }

  private leave(name: string, line: Line, waiter: Condition): void {
    line.waiters.delete(waiter);
    this.size--;
    if (line.waiters.size === 0) this.lines.delete(name);
    else firstOf(line)?.check();
  }
}

function firstOf({ waiters }: Line): Condition | undefined {
  return waiters.values().next().value;
}
