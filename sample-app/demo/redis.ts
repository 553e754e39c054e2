import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { freePort, HOST } from '../servers/address.js';
import { redisBinary } from '../servers/redis-binary.js';
import { adopt } from './children.js';

export interface DemoRedis {
  url: string;
  origin: string;
  /** Only for a server that the demo started. */
  kill?: () => Promise<void>;
}

/** The Redis that was named, or one of the demo's own. A machine that has none installs it. */
export async function findRedis(): Promise<DemoRedis | undefined> {
  const { REDIS_URL } = process.env;
  if (REDIS_URL === 'in-process') return undefined;
  if (REDIS_URL) return { url: REDIS_URL, origin: 'the Redis at REDIS_URL' };
  return start(redisBinary());
}

async function start(binary: string): Promise<DemoRedis> {
  const port = await freePort();
  // It saves nothing, and does not load a dump.rdb that happens to lie here.
  const noFiles = ['--save', '', '--dbfilename', `${randomUUID()}.rdb`];
  const server = adopt(spawn(binary, ['--bind', HOST, '--port', String(port), ...noFiles]));
  const redis: DemoRedis = {
    url: `redis://${HOST}:${port}`,
    origin: `a ${binary} started for this run`,
    kill: async () => void (server.kill('SIGKILL') && (await once(server, 'close'))),
  };
  return new Promise((resolve, reject) => {
    let log = '';
    server.stdout?.on('data', (chunk) => {
      log += String(chunk);
      if (/ready to accept connections/i.test(log)) resolve(redis);
    });
    server.stderr?.on('data', (chunk) => (log += String(chunk)));
    server.on('error', reject).on('close', () => reject(new Error(`${binary} ended:\n${log}`)));
  });
}
