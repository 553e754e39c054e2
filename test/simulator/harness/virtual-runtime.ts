import { AsyncResource } from 'node:async_hooks';
import { Runtime } from '../../../lib/runtime/runtime.js';
import type { Random } from './random.js';
import type { Owner, Scheduler } from './scheduler.js';

/** The date at which every simulation begins. */
export const EPOCH = Date.UTC(2030, 0, 1);

/** One process's clock, timers and randomness, on virtual time. */
export class VirtualRuntime extends Runtime implements Owner {
  resumesAt = 0;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly source: Random,
  ) {
    super();
  }

  now() {
    return EPOCH + this.scheduler.now;
  }

  after(delay: number, action: () => void) {
    return this.schedule(Math.max(1, Math.ceil(delay)), action);
  }

  soon(action: () => void) {
    this.schedule(0, action);
  }

  random() {
    return this.source.next();
  }

  randomId() {
    return this.source.id();
  }

  sleep(delay: number) {
    return new Promise<void>((resolve) => this.after(delay, resolve));
  }

  /** As with Node's timers, the action runs in the async context of the code that asked for it. */
  private schedule(delay: number, action: () => void) {
    const context = new AsyncResource('VirtualTimer');
    return this.scheduler.at(
      this.scheduler.now + delay,
      () => context.runInAsyncScope(action),
      this,
    );
  }
}
