import { promiseHooks } from 'node:v8';
import type { Runtime } from '../runtime/runtime.js';
import type { Sources } from '../validity/sources.js';
import type { ValidityFace } from '../validity/validity.interface.js';

/**
 * Finds the loads that a query answers without having run in them. A DataLoader, or Prisma's
 * `findUnique`, sends one query for many callers, in the async context of the first. So a result is
 * handed over in a turn of the event loop of its own: any load that goes on in that turn was
 * waiting for it.
 */
export class WakeUps {
  private isHandingOver = false;

  constructor(
    private readonly validity: ValidityFace,
    private readonly runtime: Runtime,
  ) {}

  handOver(deliver: () => void, onWoken: (sources: Sources) => void): void {
    const { runtime, validity } = this;
    let stop: (() => void) | undefined;
    runtime.soon(() => {
      const now = runtime.moment();
      const seen = new Set<Sources>();
      this.isHandingOver = true;
      stop = promiseHooks.onBefore(() => {
        const { sources } = validity;
        if (!sources || sources.began > now || seen.has(sources)) return;
        seen.add(sources);
        onWoken(sources);
      }) as () => void;
      deliver();
    });
    // Node runs all promise callbacks that the first immediate leads to before the second.
    runtime.soon(() => {
      this.isHandingOver = false;
      stop?.();
    });
  }

  /** Runs what wakes a load for another reason than a result, such as a freed connection. */
  apart(action: () => void): void {
    if (this.isHandingOver) this.runtime.soon(action);
    else action();
  }
}
