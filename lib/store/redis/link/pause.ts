import { performance } from 'node:perf_hooks';

const FIRST_PAUSE = 10_000;
const LONGEST_PAUSE = 600_000;
/** A value that holds up the connection may do so for a tenth of the time. */
const COST_FACTOR = 10;

/** A time in which something that harmed the connection is not tried. It doubles if repeated. */
export class Pause {
  private length = 0;
  private endsAt = -Infinity;

  get isOn(): boolean {
    return performance.now() < this.endsAt;
  }

  /** `cost` is how long the connection was held up. Returns the pause's length in seconds. */
  begin(cost = 0): number {
    const now = performance.now();
    const doubled = now - this.endsAt < LONGEST_PAUSE ? this.length * 2 : 0;
    this.length = Math.min(Math.max(FIRST_PAUSE, doubled, cost * COST_FACTOR), LONGEST_PAUSE);
    this.endsAt = now + this.length;
    return Math.round(this.length / 1_000);
  }
}
