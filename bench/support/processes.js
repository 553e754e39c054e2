import { fork } from 'node:child_process';
import { once } from 'node:events';

const WORKER = new URL('worker.js', import.meta.url);

/**
 * Opens a contender in a process of its own, so that none shares a heap or compiled code with
 * another. `run(name, options)` runs one of the commands of worker.js, or of its own `script`.
 */
export async function startWorker(redis, contender) {
  const child = fork(contender.script ?? WORKER, {
    execArgv: [...process.execArgv, '--expose-gc'],
  });
  const exited = once(child, 'exit');
  const pending = new Map();
  let lastId = 0;
  child.on('message', ({ id, value }) => {
    pending.get(id).resolve(value);
    pending.delete(id);
  });
  child.on('exit', () => {
    for (const { reject } of pending.values()) reject(new Error(`${contender.name} crashed.`));
  });
  const run = (name, options) =>
    new Promise((resolve, reject) => {
      pending.set(++lastId, { resolve, reject });
      child.send({ id: lastId, name, options });
    });

  await run('open', { ...contender, url: redis.url });
  return { name: contender.name, run, stop: () => (child.connected && child.disconnect(), exited) };
}

/** Runs `work` on an empty Redis with one process for each contender, and then ends them. */
export async function withWorkers(redis, contenders, work) {
  await redis.flush();
  const workers = [];
  try {
    // One by one: a crowd of booting processes would trip the contenders that have timeouts.
    for (const contender of contenders) workers.push(await startWorker(redis, contender));
    return await work(workers);
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
  }
}

export function withFleet(redis, contender, work) {
  return withWorkers(redis, Array(4).fill(contender), work);
}
