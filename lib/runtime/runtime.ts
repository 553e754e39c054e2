import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers';

export type Cancel = () => void;

/** A place in the order of one process's events. Lower is earlier, and no two are equal. */
export type Moment = number;

/** When a command was sent or a notice came: in the order of events, and on the process's clock. */
export interface Asked {
  readonly moment: Moment;
  readonly time: number;
}

/** One process's clock, timers and randomness. The simulator supplies its own. */
export abstract class Runtime {
  private lastMoment: Moment = 0;

  /** Epoch milliseconds, on a clock that setting the host's date does not move. */
  abstract now(): number;
  abstract after(delay: number, action: () => void): Cancel;
  /** Runs `action` after the current tick and its promise callbacks. */
  abstract soon(action: () => void): void;
  /** Uniform in [0, 1). */
  abstract random(): number;
  /** 32 random hex digits. */
  abstract randomId(): string;

  /** Answers "which came first?" exactly, which a clock cannot: two readings may tie. */
  moment(): Moment {
    return ++this.lastMoment;
  }

  ask(): Asked {
    return { moment: this.moment(), time: this.now() };
  }

  /** Shortens a delay by a random share, so that processes do not act in step. */
  jittered(delay: number, share = 0.5): number {
    return Math.ceil(delay * (1 - this.random() * share));
  }
}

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
    let rest: Cancel | undefined;
    const fire = (): void => {
      this.timers.delete(timer);
      if (delay > LONGEST_TIMEOUT) rest = this.after(delay - LONGEST_TIMEOUT, action);
      else action();
    };
    const timer = setTimeout(fire, Math.min(Math.max(0, Math.ceil(delay)), LONGEST_TIMEOUT));
    this.timers.add(this.closed ? timer.unref() : timer);
    return () => {
      this.timers.delete(timer);
      clearTimeout(timer);
      rest?.();
    };
  }

  soon(action: () => void): void {
    realSetImmediate(action);
  }

  random(): number {
    return Math.random();
  }

  readonly randomId = randomId;

  /** From now on, no timeout keeps the process alive. */
  close(): void {
    this.closed = true;
    for (const timer of this.timers) timer.unref();
  }
}

/** Names one lock acquisition, one write or one process: 32 hex digits. */
export function randomId(): string {
  return randomUUID().replaceAll('-', '');
}

/** Lets one task sleep until some state has changed. Whoever changes that state calls `check`. */
export class Condition {
  private isMet: (() => boolean) | undefined;
  private wake: (() => void) | undefined;

  constructor(private readonly runtime: Runtime) {}

  until(isMet: () => boolean, timeout?: number): Promise<void> {
    return new Promise((resolve) => {
      if (isMet()) return resolve();
      this.isMet = isMet;
      this.wake = () => {
        this.isMet = this.wake = undefined;
        cancel?.();
        resolve();
      };
      const cancel = timeout === undefined ? undefined : this.runtime.after(timeout, this.wake);
    });
  }

  readonly check = (): void => {
    if (this.isMet?.()) this.wake!();
  };
}

const actionsOnAbort = new WeakMap<AbortSignal, Set<() => void>>();

/** Gives a signal one listener, however many calls wait on it: Node warns past ten. */
export function onAbort(signal: AbortSignal, action: () => void): Cancel {
  if (signal.aborted) action();
  const actions = actionsOnAbort.get(signal) ?? new Set();
  if (!actionsOnAbort.has(signal)) {
    actionsOnAbort.set(signal, actions);
    signal.addEventListener('abort', callEach.bind(null, actions), { once: true });
  }
  actions.add(action);
  return () => actions.delete(action);
}

function callEach(actions: Set<() => void>): void {
  for (const action of actions) action();
}
