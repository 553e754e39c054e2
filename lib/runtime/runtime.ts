export type Cancel = () => void;

/** A place in the order of one process's events. Lower is earlier, and no two are equal. */
export type Moment = number;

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

  /** Shortens a delay by a random share, so that processes do not act in step. */
  jittered(delay: number, share = 0.5): number {
    return Math.ceil(delay * (1 - this.random() * share));
  }
}
