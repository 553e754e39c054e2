import { Index } from '../runtime/objects.js';
import { Condition, onAbort, type Runtime } from '../runtime/runtime.js';

export const MAX_WAITERS = 50_000;

interface Waiter {
  readonly condition: Condition;
  /** Whether the lock may have been freed since it was last tried. */
  hasNews: boolean;
}

/** What was won, or how long to wait before the next try if no news comes. */
export type Attempt<T> = { won: T } | { retryIn: number };

/** A line for each busy lock. Only the first in it asks Redis, however many wait behind. */
export class WaitingLines {
  private readonly lines = new Index<Waiter>();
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
    const me: Waiter = { condition: new Condition(this.runtime), hasNews: false };
    const until = async (isMet: () => boolean, longest: number): Promise<void> => {
      await me.condition.until(() => isMet() || signal?.aborted === true, longest);
      signal?.throwIfAborted();
    };

    this.lines.add(name, me);
    this.size++;
    const stopListening = signal && onAbort(signal, me.condition.check);
    try {
      await until(() => this.firstIn(name) === me, timeout);
      while (this.firstIn(name) === me) {
        me.hasNews = false;
        const result = await attempt();
        if ('won' in result) return result.won;
        const timeLeft = deadline - this.runtime.now();
        if (timeLeft <= 0) break;
        await until(() => me.hasNews, Math.min(result.retryIn, timeLeft));
      }
      return undefined;
    } finally {
      stopListening?.();
      this.lines.delete(name, me);
      this.size--;
      this.firstIn(name)?.condition.check();
    }
  }

  /** Returns whether anyone waits. */
  wake(name: string): boolean {
    const first = this.firstIn(name);
    if (!first) return false;
    first.hasNews = true;
    first.condition.check();
    return true;
  }

  wakeAll(): void {
    for (const name of this.lines.byName.keys()) this.wake(name);
  }

  private firstIn(name: string): Waiter | undefined {
    const [first] = this.lines.get(name);
    return first;
  }
}
