import type { Moment } from '../runtime/runtime.js';
import type { ClaimRequest } from '../store/load-store.interface.js';

/** After this many loads that failed, or that left it nothing, a flight stops waiting for others. */
const ENOUGH = 2;

/**
 * What a flight knows of the loads of its key in other processes.
 *
 * A call may take the result of any load that began after it did, even a fenced one. No clock can
 * tell that across processes, but the store's replies can:
 *
 *     call begins, claim sent: load T is not running ...... claim sent: load T is running
 */
export class OtherLoads {
  /** For each load that is running: calls that began before this moment began before it. */
  private readonly beganAfter = new Map<string, Moment>();
  private failures = 0;
  private useless = 0;
  /** When the last claim was sent whose reply listed the running loads. */
  lastAsked: Moment = 0;

  get isEmpty(): boolean {
    return this.beganAfter.size === 0;
  }

  get keepFailing(): boolean {
    return this.failures >= ENOUGH;
  }

  get leaveNothing(): boolean {
    return this.useless >= ENOUGH;
  }

  /** The loads whose result to ask for, for waiters of which the earliest began at `since`. */
  awaited(since: Moment): ClaimRequest['awaited'] {
    return Array.from(this.beganAfter, ([token, moment]) => [token, since < moment]);
  }

  /** Notes the loads that were running when the store was `asked`. The rest ended with no result. */
  update(running: readonly string[], asked: Moment, since: Moment): void {
    for (const [token, moment] of this.beganAfter) {
      if (running.includes(token)) continue;
      this.beganAfter.delete(token);
      if (since < moment) this.useless++;
    }
    this.add(running, asked);
  }

  /** Notes the loads that were running, from a reply that does not say how the rest ended. */
  add(running: readonly string[], asked: Moment): void {
    for (const token of running) {
      if (!this.beganAfter.has(token)) this.beganAfter.set(token, this.lastAsked);
    }
    this.lastAsked = asked;
  }

  /** Calls that began before this moment may take the load's result. */
  cutoffOf(token: string): Moment {
    return this.beganAfter.get(token) ?? 0;
  }

  ended(token: string, how: 'failed' | 'useless' | 'taken'): void {
    this.beganAfter.delete(token);
    if (how === 'failed') this.failures++;
    else this.useless = how === 'useless' ? this.useless + 1 : 0;
  }

  /** This process loads now, so what it has waited for no longer counts. */
  forget(): void {
    this.beganAfter.clear();
    this.failures = this.useless = this.lastAsked = 0;
  }
}
