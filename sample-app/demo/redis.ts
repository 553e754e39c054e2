import { spawn, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { adopt } from './children.js';

const HOST = '127.0.0.1';

export interface DemoRedis {
  url: string;
  origin: string;
  /** Only for a server that the demo started. */
  kill?: () => Promise<void>;
}

/**
 * The Redis that was named, or one of the demo's own. It never tries a default port: what listens
 * there is someone else's.
 */
export async function findRedis(): Promise<DemoRedis | undefined> {
  const { REDIS_URL, REDIS_SERVER } = process.env;
  if (REDIS_URL === 'in-process') return undefined;
  if (REDIS_URL) return { url: REDIS_URL, origin: 'the Redis at REDIS_URL' };
  if (REDIS_SERVER && !runs(REDIS_SERVER)) {
    throw new Error(`REDIS_SERVER is ${REDIS_SERVER}, which does not run. Correct it or unset it.`);
  }
  const binary = REDIS_SERVER || ['redis-server', 'valkey-server'].find(runs);
  if (!binary) return undefined;
  return start(binary);
}

function runs(binary: string): boolean {
  return spawnSync(binary, ['--version']).status === 0;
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

async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
