import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { Redis } from './library.js';

const HOST = '127.0.0.1';

/** A server of the benchmark's own, on a free loopback port, with nothing saved to disk. */
export async function startRedis() {
  const port = await freePort();
  const args = ['--port', port, '--bind', HOST, '--save', ''];
  const child = spawn(redisBinary(), args, { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  await new Promise((resolve, reject) => {
    let log = '';
    child.stdout.on('data', (text) => /Ready to accept/.test((log += text)) && resolve());
    child.on('error', reject).on('close', () => reject(new Error(`Redis exited:\n${log}`)));
  });
  const url = `redis://${HOST}:${port}`;
  const admin = new Redis(url);

  return {
    url,
    admin,
    version: /redis_version:(\S+)/.exec(await admin.info('server'))[1],
    flush: () => admin.flushall(),
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
    /** The CPU time that the server has used, in microseconds. */
    async cpu() {
      const times = (await admin.info('cpu')).matchAll(/^used_cpu_(?:sys|user):(\S+)/gm);
      return [...times].reduce((sum, [, seconds]) => sum + seconds * 1e6, 0);
    },
    /** What `work` gives, and the commands that the server ran meanwhile, inside scripts too. */
    async counting(work) {
      await admin.config('RESETSTAT');
      const result = await work();
      const stats = await admin.info('commandstats');
      const rows = [...stats.matchAll(/^cmdstat_(?!config|info)[\w|]+:calls=(\d+)/gm)];
      return [result, rows.reduce((sum, [, calls]) => sum + Number(calls), 0)];
    },
    stop() {
      admin.disconnect();
      child.kill('SIGKILL');
    },
  };
}

export async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}
