import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Waits for a condition, and returns its value. The limit only turns a hang into a message. */
export async function until<T>(condition: () => T | Promise<T>, limit = 30_000) {
  const deadline = performance.now() + limit;
  for (;;) {
    const value = await condition();
    if (value) return value as NonNullable<T>;
    if (performance.now() > deadline) throw new Error(`Never came true: ${String(condition)}`);
    await sleep(5);
  }
}

/** Holds code at a line until the test opens it. */
export function gate<T = void>() {
  let open!: (value: T) => void;
  let fail!: (error: unknown) => void;
  let arrive!: () => void;
  const opened = new Promise<T>((resolve, reject) => ([open, fail] = [resolve, reject]));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  const self = {
    open,
    fail,
    /** Resolves when something first waits at the gate. */
    reached,
    arrivals: 0,
    pass: () => (self.arrivals++, arrive(), opened),
  };
  return self;
}

export function times<T>(count: number, call: (index: number) => T) {
  return Promise.all(Array.from({ length: count }, (_, index) => call(index)));
}

/** What a promise rejects with. It is an error if it resolves. */
export function rejection(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    (value) => Promise.reject(new Error(`Resolved with ${String(value)}`)),
    (error) => error,
  );
}

/** What has become of a call so far. */
export function track<T>(call: Promise<T>) {
  const state: { value?: T; error?: any } = {};
  call.then(
    (value) => (state.value = value),
    (error) => (state.error = error),
  );
  return state;
}
