import type { Runtime } from '../runtime/runtime.js';

/** `unknown`: the load says nothing of the origin, as when its caller aborted it. */
type Report = (status: 'value' | 'answer' | 'failure' | 'unknown') => void;

/** Stops one method's loads after `failures` in a row, and lets one try after each `openFor`. */
export class Breaker {
  private failures = 0;
  /** `Infinity` while a trial runs. */
  private openUntil = 0;
  private timesOpened = 0;

  constructor(
    private readonly options: { readonly failures: number; readonly openFor: number },
    private readonly runtime: Runtime,
    private readonly onChange: (isOpen: boolean) => void,
  ) {}

  /** Whether no load may start now. */
  get isOpen(): boolean {
    return this.isTripped && this.runtime.now() < this.openUntil;
  }

  /** Returns what the load must call when it ends, or nothing if it may not start. */
  begin(): Report | undefined {
    if (this.isOpen) return undefined;
    const { isTripped: isTrial, timesOpened } = this;
    if (isTrial) this.openUntil = Infinity;
    return (status) => {
      // A load from before the breaker opened says nothing of the time since.
      if (timesOpened !== this.timesOpened) return;
      if (status !== 'unknown') this.failures = status === 'failure' ? this.failures + 1 : 0;
      this.openUntil = status === 'failure' ? this.runtime.now() + this.options.openFor : 0;
      if (isTrial === this.isTripped) return;
      if (this.isTripped) this.timesOpened++;
      this.onChange(this.isTripped);
    };
  }

  private get isTripped(): boolean {
    return this.failures >= this.options.failures;
  }
}
