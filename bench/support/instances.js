import { fork } from 'node:child_process';
import { once } from 'node:events';
import { range } from './measure.js';

const HOST = new URL('instance-host.js', import.meta.url);
const PROCESSES = 4;

/** Milliseconds on the system's monotonic clock, which all the processes share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

function startHost() {
  const child = fork(HOST);
  const exited = once(child, 'exit');
  const pending = new Map();
  let lastId = 0;
  child.on('message', ({ id, value }) => (pending.get(id).resolve(value), pending.delete(id)));
  child.on('exit', () => {
    for (const { reject } of pending.values()) reject(new Error('A process of instances crashed.'));
  });
  const run = (name, options) =>
    new Promise((resolve, reject) => {
      pending.set(++lastId, { resolve, reject });
      child.send({ id: lastId, name, options });
    });
  return { run, stop: () => (child.connected && child.disconnect(), exited) };
}

/**
 * Runs `work` on `count` Nest applications, spread over a few processes. Each has its own
 * connections, as in a process of its own. `work` gets the processes (see instance-host.js) and
 * `all`, which runs a command in each and joins their lists.
 */
export async function withInstances(count, options, work) {
  const hosts = range(Math.min(count, PROCESSES)).map(startHost);
  const all = async (name, input) =>
    (await Promise.all(hosts.map((host) => host.run(name, input)))).flat();
  try {
    const numbersOf = (index) => range(count).filter((number) => number % hosts.length === index);
    await Promise.all(
      hosts.map((host, at) => host.run('open', { numbers: numbersOf(at), options })),
    );
    await all('connected');
    return await work({ hosts, all });
  } finally {
    await Promise.all(hosts.map((host) => host.stop()));
  }
}
