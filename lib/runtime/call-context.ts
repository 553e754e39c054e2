import { AsyncLocalStorage, executionAsyncId, executionAsyncResource } from 'node:async_hooks';

interface Frame {
  /** The application's context. Another application does not see the frame. */
  readonly owner: object;
  /** None once it has ended: a timer or a socket that was made inside keeps the frame alive. */
  subjects: readonly object[];
  readonly parent: Frame | undefined;
}

interface Shared {
  readonly storage: AsyncLocalStorage<{ readonly frame?: Frame; readonly note?: unknown }>;
  users: number;
}

// One for the process: `cacheTag` and `evictAfter` are plain functions that know no application,
// and may come from the other of the ESM and CommonJS builds.
const SHARED = Symbol.for('nestjs-cache-guard:context');
const shared = ((globalThis as { [SHARED]?: Shared })[SHARED] ??= {
  storage: new AsyncLocalStorage(),
  users: 0,
});
const { storage } = shared;

function countUsers(change: 1 | -1): void {
  // On Node 20 an enabled storage slows every promise in the process.
  if ((shared.users += change) === 0) storage.disable();
}

/**
 * One more value in the async context, for the follower of PostgreSQL. A storage of its own would
 * slow promises by as much again. It is carried while `countUsers` has counted a user.
 */
export const contextNote = {
  countUsers,
  get: (): unknown => storage.getStore()?.note,
  run: <T>(note: unknown, work: () => T): T =>
    storage.run({ frame: storage.getStore()?.frame, note }, work),
  enter,
};

function enter(note: unknown): void {
  const store = { frame: storage.getStore()?.frame, note };
  storage.enterWith(store);
  if (executionAsyncId() !== 0) return;
  // Before Node 24, every `await` from when the storage was off goes on in one shared resource.
  // The note must be gone from there before other code wakes.
  const resource = executionAsyncResource() as Record<symbol, unknown>;
  const key = Object.getOwnPropertySymbols(resource).find((it) => resource[it] === store);
  if (key) process.nextTick(() => (resource[key] = undefined));
}

/** Knows which loads, writes and `withLock` blocks the running code is inside. */
export class CallContext {
  private running = 0;

  /** Runs `work` inside the subjects. When `detached`, it is inside nothing else. */
  async run<T>(subjects: object[], work: () => T | PromiseLike<T>, detached = false): Promise<T> {
    const parent = detached ? undefined : innermost();
    const frame: Frame = { owner: this, subjects, parent };
    this.running++;
    countUsers(1);
    try {
      // Some ORMs' queries start only when `then` is called, so that is done inside.
      return await storage.run({ frame, note: contextNote.get() }, () => Promise.resolve(work()));
    } finally {
      frame.subjects = [];
      this.running--;
      countUsers(-1);
    }
  }

  /** The innermost enclosing subject of a class that passes `test`. */
  find<T extends object>(
    type: abstract new (...args: never[]) => T,
    test?: (subject: T) => boolean,
  ): T | undefined {
    if (this.running === 0) return undefined;
    const isSought = (subject: object): boolean =>
      subject instanceof type && (test?.(subject) ?? true);
    return findEnclosing(isSought, this) as T | undefined;
  }
}

/** The innermost enclosing subject that passes `test`, of one application or of any. */
export function findEnclosing(
  test: (subject: object) => boolean,
  owner?: object,
): object | undefined {
  for (let frame = innermost(); frame; frame = frame.parent) {
    if (owner && frame.owner !== owner) continue;
    for (const subject of frame.subjects) if (test(subject)) return subject;
  }
  return undefined;
}

function innermost(): Frame | undefined {
  let frame = shared.users === 0 ? undefined : storage.getStore()?.frame;
  // Work that was started and not awaited outlives its frame.
  while (frame?.subjects.length === 0) frame = frame.parent;
  return frame;
}
