import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onCleanUp } from './cleanup.js';
import { compiled, V8_FLAGS } from './compiled.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

type Remote<Commands> = {
  [Name in keyof Commands]: Commands[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

/**
 * Runs a worker file (see `serve`) as a real child process, which is killed when the test ends.
 * `Commands` is the type of what it serves. `call.name(...)` runs one of its commands; an error comes back as its name, message and code.
 */
export async function startWorker<Commands>(file: URL, env: NodeJS.ProcessEnv = {}) {
  const child = fork(compiled(file), {
    cwd: ROOT,
    execArgv: ['--expose-gc', ...V8_FLAGS],
    env: { ...process.env, ...env },
    serialization: 'advanced',
  });
  const exited = once(child, 'exit').then(([code]) => code as number | null);
  const kill = () => (child.kill('SIGKILL'), exited);
  onCleanUp(kill);

  const pending = new Map<number, { resolve(value: any): void; reject(error: Error): void }>();
  const reply = (id: number) =>
    new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
  child.on('message', ({ id, value, error }: any) => {
    if (error) pending.get(id)?.reject(Object.assign(new Error(), error));
    else pending.get(id)?.resolve(value);
    pending.delete(id);
  });
  child.on('error', () => {});
  child.on('close', (code, signal) => {
    for (const { reject } of pending.values())
      reject(new Error(`The worker ended: ${code ?? signal}`));
  });

  let lastId = 0;
  await reply(lastId);
  const call = new Proxy({} as Remote<Commands>, {
    get:
      (_, name) =>
      (...args: unknown[]) => {
        child.send({ id: ++lastId, name, args });
        return reply(lastId);
      },
  });
  return {
    call,
    /** Resolves to the exit code. */
    exited,
    kill,
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    /** Closes the channel, after which only what the worker left open keeps it alive. */
    letGo: () => (child.disconnect(), exited),
  };
}

export type Worker<Commands> = Awaited<ReturnType<typeof startWorker<Commands>>>;
