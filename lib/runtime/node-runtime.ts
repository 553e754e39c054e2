import { setImmediate } from 'node:timers';
import { randomId } from './random.js';
import { type Cancel, Runtime } from './runtime.js';

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT = 2 ** 31 - 1;

/** Taken now: under a test's fake timers the clock stands still, but calls must still be answered. */
const realSetImmediate = setImmediate;

/** The real runtime. Its clock and timeouts are the global ones, so fake timers move them. */
export class NodeRuntime extends Runtime {
  private readonly timers = new Set<NodeJS.Timeout>();
  private clock = performance;
  private origin = performance.timeOrigin;
  private closed = false;

  now(): number {
    const clock = performance;
    if (clock !== this.clock) [this.clock, this.origin] = [clock, clock.timeOrigin];
    return this.origin + clock.now();
  }

  after(delay: number, action: () => void): Cancel {
    let timer: NodeJS.Timeout;
    const start = (left: number): void => {
      timer = setTimeout(
        () => {
          this.timers.delete(timer);
          if (left > LONGEST_TIMEOUT) start(left - LONGEST_TIMEOUT);
          else action();
        },
        Math.min(left, LONGEST_TIMEOUT),
      );
      this.timers.add(this.closed ? timer.unref() : timer);
    };
    start(Math.max(0, Math.ceil(delay)));
    return () => {
      this.timers.delete(timer);
      clearTimeout(timer);
    };
  }

  soon(action: () => void): void {
    realSetImmediate(action);
  }

  random(): number {
    return Math.random();
  }

  randomId(): string {
    return randomId();
  }

  /** From now on, no timeout keeps the process alive. */
  close(): void {
    this.closed = true;
    for (const timer of this.timers) timer.unref();
  }
}
