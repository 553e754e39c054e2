import { AsyncLocalStorage } from 'node:async_hooks';

interface Frame {
  /** The application's context. Another application does not see the frame. */
  readonly owner: object;
  readonly subjects: readonly object[];
  readonly parent: Frame | undefined;
  running: boolean;
}

interface Frames {
  readonly storage: AsyncLocalStorage<Frame>;
  running: number;
}

// One for the process: `cacheTag` and `evictAfter` are plain functions that know no application,
// and may come from the other of the ESM and CommonJS builds.
const FRAMES = Symbol.for('nestjs-cache-guard:frames');
const frames = ((globalThis as { [FRAMES]?: Frames })[FRAMES] ??= {
  storage: new AsyncLocalStorage(),
  running: 0,
});

/** Knows which loads, writes and `withLock` blocks the running code is inside. */
export class CallContext {
  private running = 0;

  /** Whether nothing is running, which is quicker to ask than `find`. */
  get isIdle(): boolean {
    return this.running === 0;
  }

  /** Runs `work` inside the subjects. When `detached`, it is inside nothing else. */
  async run<T>(subjects: object[], work: () => T | PromiseLike<T>, detached = false): Promise<T> {
    const parent = detached ? undefined : innermost();
    const frame: Frame = { owner: this, subjects, parent, running: true };
    this.running++;
    frames.running++;
    try {
      // Some ORMs' queries start only when `then` is called, so that is done inside.
      return await frames.storage.run(frame, () => Promise.resolve(work()));
    } finally {
      frame.running = false;
      this.running--;
      // On Node 20 an enabled storage slows every promise in the process.
      if (--frames.running === 0) frames.storage.disable();
    }
  }

  /** The innermost enclosing subject of a class that passes `test`. */
  find<T extends object>(
    type: abstract new (...args: never[]) => T,
    test?: (subject: T) => boolean,
  ): T | undefined {
    const fits = (subject: object, owner: object): boolean =>
      owner === this && subject instanceof type && (test?.(subject) ?? true);
    return this.isIdle ? undefined : (findEnclosing(fits) as T | undefined);
  }
}

/** The innermost enclosing subject that passes `test`, of any application. */
export function findEnclosing(
  test: (subject: object, owner: object) => boolean,
): object | undefined {
  for (let frame = innermost(); frame; frame = frame.parent) {
    if (!frame.running) continue;
    for (const subject of frame.subjects) if (test(subject, frame.owner)) return subject;
  }
  return undefined;
}

function innermost(): Frame | undefined {
  let frame = frames.running === 0 ? undefined : frames.storage.getStore();
  // Work that was started and not awaited outlives its frame.
  while (frame && !frame.running) frame = frame.parent;
  return frame;
}
