import type { Runtime } from './runtime.js';

/** Lets one task sleep until some state has changed. Whoever changes that state calls `check`. */
export class Condition {
  private sleeper?: { isMet: () => boolean; wake: () => void };

  constructor(private readonly runtime: Runtime) {}

  until(isMet: () => boolean, timeout?: number): Promise<void> {
    return new Promise((resolve) => {
      if (isMet()) return resolve();
      const wake = (): void => {
        this.sleeper = undefined;
        cancel?.();
        resolve();
      };
      const cancel = timeout === undefined ? undefined : this.runtime.after(timeout, wake);
      this.sleeper = { isMet, wake };
    });
  }

  check(): void {
    if (this.sleeper?.isMet()) this.sleeper.wake();
  }
}
