import { AsyncLocalStorage } from 'node:async_hooks';

interface Frame {
  readonly subject: object;
  readonly parent: Frame | undefined;
  running: boolean;
}

/** Knows which loads and `withLock` blocks the running code is inside. */
export class CallContext {
  private readonly storage = new AsyncLocalStorage<Frame>();
  private running = 0;

  /** Whether nothing is running, which is quicker to ask than `find`. */
  get isIdle(): boolean {
    return this.running === 0;
  }

  /** Runs `work` inside `subject`. When `detached`, it is inside nothing else. */
  async run<T>(subject: object, work: () => T | Promise<T>, detached = false): Promise<T> {
    const frame: Frame = {
      subject,
      parent: detached ? undefined : this.innermost(),
      running: true,
    };
    this.running++;
    try {
      return await this.storage.run(frame, work);
    } finally {
      frame.running = false;
      // On Node 20 an enabled storage slows every promise in the process.
      if (--this.running === 0) this.storage.disable();
    }
  }

  /** The innermost enclosing subject of a class that passes `test`. */
  find<T extends object>(
    type: abstract new (...args: never[]) => T,
    test?: (subject: T) => boolean,
  ): T | undefined {
    for (let frame = this.innermost(); frame; frame = frame.parent) {
      const { subject, running } = frame;
      if (running && subject instanceof type && (test?.(subject) ?? true)) return subject;
    }
    return undefined;
  }

  private innermost(): Frame | undefined {
    if (this.running === 0) return undefined;
    let frame = this.storage.getStore();
    // Work that was started and not awaited outlives its frame.
    while (frame && !frame.running) frame = frame.parent;
    return frame;
  }
}
