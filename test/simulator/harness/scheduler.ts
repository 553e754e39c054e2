import type { Cancel } from '../../../lib/runtime/runtime.js';

/** What a step belongs to. Its steps wait until `resumesAt`, and are dropped if that is `Infinity`. */
export interface Owner {
  readonly resumesAt: number;
}

interface Step {
  time: number;
  /** When it was due at first, so that steps that were held back stay in order. */
  readonly due: number;
  readonly owner: Owner | undefined;
  readonly action: () => void;
}

/** More steps than this at one time are a loop that would never let the clock move. */
const MAX_STEPS_AT_ONCE = 100_000;

/** Virtual time, in milliseconds from 0. It runs one step at a time, with all its promise callbacks. */
export class Scheduler {
  now = 0;
  /** The next step is the last. */
  private readonly steps: Step[] = [];

  get isIdle() {
    return this.steps.length === 0;
  }

  at(time: number, action: () => void, owner?: Owner): Cancel {
    const step = { time, due: time, owner, action };
    this.insert(step);
    return () => {
      const index = this.steps.lastIndexOf(step);
      if (index >= 0) this.steps.splice(index, 1);
    };
  }

  /** Runs steps until `isDone`, until none is left, or until the next is after `limit`. */
  run(limit: number, isDone = () => false) {
    return new Promise<void>((resolve, reject) => {
      let stepsAtOnce = 0;
      const runNext = () => {
        try {
          const step = isDone() ? undefined : this.take(limit);
          if (!step) return resolve();
          stepsAtOnce = step.time > this.now ? 0 : stepsAtOnce + 1;
          if (stepsAtOnce > MAX_STEPS_AT_ONCE) throw new Error('The clock has stopped moving.');
          this.now = step.time;
          step.action();
          afterPromises();
        } catch (error) {
          reject(error);
        }
      };
      // A tick that a promise callback asks for runs when no promise callback is left.
      const askForTick = () => process.nextTick(runNext);
      const afterPromises = () => void Promise.resolve().then(askForTick);
      afterPromises();
    });
  }

  private take(limit: number) {
    while ((this.steps.at(-1)?.time ?? Infinity) <= limit && !this.isIdle) {
      const step = this.steps.pop()!;
      const resumesAt = step.owner?.resumesAt ?? 0;
      if (resumesAt <= step.time) return step;
      step.time = resumesAt;
      if (resumesAt < Infinity) this.insert(step);
    }
    return undefined;
  }

  private insert(step: Step) {
    const { steps } = this;
    let index = steps.length;
    for (; index > 0 && !isBefore(step, steps[index - 1]!); index--)
      steps[index] = steps[index - 1]!;
    steps[index] = step;
  }
}

function isBefore(step: Step, other: Step) {
  return step.time < other.time || (step.time === other.time && step.due < other.due);
}
