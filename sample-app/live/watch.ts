import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { PauseWatch } from './pause-watch.js';
import type { Servers } from './servers.js';
import { Trouble, troubleOf } from './trouble.js';

const CHECK_EVERY_MS = 500;

/**
 * Ends a run, whatever it is waiting for, once its figures would say nothing about the guards:
 * a server does not answer, a query fails, the process stands still, or the deadline passes.
 */
export class Watch {
  private readonly pauses = new PauseWatch();

  /** `stop` ends the run. Whoever else aborts it wants no report. */
  constructor(
    private readonly servers: Servers,
    private readonly stop: AbortController,
  ) {}

  /** Aborts when the run is over, for any reason. */
  get signal(): AbortSignal {
    return this.stop.signal;
  }

  /** Resolves when the run is over, with the trouble that ended it early. */
  async over(run: () => Promise<void>, deadlineMs: number): Promise<Trouble | undefined> {
    const end = (trouble?: Trouble): void => this.stop.abort(trouble);
    const fail = (error: unknown): void => end(troubleOf(error));
    const deadline = setTimeout(
      () => end(new Trouble('late', `${deadlineMs / 1000} s`)),
      deadlineMs,
    );
    const failures = this.servers.failures$.subscribe(fail);
    run().then(() => end(), fail);
    this.keepChecking().catch(fail);
    if (!this.signal.aborted) await once(this.signal, 'abort');
    clearTimeout(deadline);
    failures.unsubscribe();
    this.pauses.stop();

    const reason: unknown = this.signal.reason;
    if (!(reason instanceof Trouble)) return undefined;
    // A pause makes the servers seem late too, and an outage may first show as some other error.
    if (this.pauses.hasPaused()) return new Trouble('pause');
    return (reason.kind === 'error' && (await this.servers.check())) || reason;
  }

  /** Throws if the run is to end, by what is known already. */
  check(): void {
    this.signal.throwIfAborted();
    if (this.pauses.hasPaused()) throw new Trouble('pause');
    if (this.servers.isRedisDown) throw new Trouble('redis');
  }

  /** Asks the servers, and throws if the run is to end. */
  async checkServers(): Promise<void> {
    const trouble = await this.servers.check();
    if (trouble) throw trouble;
    this.check();
  }

  private async keepChecking(): Promise<never> {
    for (;;) {
      await sleep(CHECK_EVERY_MS, undefined, { signal: this.signal });
      await this.checkServers();
    }
  }
}
