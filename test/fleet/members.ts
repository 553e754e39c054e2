import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { startWorker, type Worker } from '../support/fleet.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import type { Commands } from './worker.js';

export type Member = Worker<Commands>;
type Count = 'loads' | 'waits' | 'fenced' | 'hits' | 'staleHits' | 'misses' | 'errors';

export const STRATEGIES = ['mutex', 'logical-expire'] as const;

/** So long that within a test no lease ends, and no renewal finds that a lock is gone. */
export const ENDLESS_LEASE = { lock: { lease: '10m' } };

export const startMember = () => startWorker<Commands>(new URL('./worker.ts', import.meta.url));

/** A server with two more users: `mute` may not publish, and `deaf` has no pub/sub at all. */
export const startServer = () =>
  RedisServer.start({
    config: ['user mute on >pw ~* &* +@all -publish', 'user deaf on >pw ~* &* +@all -@pubsub'],
  });

export const urlAs = (server: RedisServer, user: string) =>
  `redis://${user}:pw@${HOST}:${server.port}`;

export function fleetOptions(server: RedisServer, options: Partial<CacheGuardOptions> = {}) {
  return {
    ...PATIENT,
    redis: server.url,
    namespace: uniqueNamespace(),
    ...options,
    defaults: { ttl: '1h', ...options.defaults },
  };
}

export function each<T>(members: Member[], command: (call: Member['call']) => Promise<T>) {
  return Promise.all(members.map(({ call }) => command(call)));
}

/** Starts an app in each member, until the test ends. */
export async function boot(members: Member[], options: CacheGuardOptions, clockOff = 0) {
  onCleanUp(() => {
    for (const member of members) member.thaw();
    return Promise.all(members.map(({ call, exited }) => Promise.race([call.close(), exited])));
  });
  await each(members, (call) => call.boot(options, clockOff));
}

export async function total(members: Member[], count: Count) {
  const stats = await each(members, (call) => call.stats());
  return stats.reduce((sum, one) => sum + one[count], 0);
}

export function reaches(members: Member[], count: Count, least: number) {
  return until(async () => (await total(members, count)) >= least);
}

/** Starts a read whose load has read the row and stands still. */
export async function beginLoad(member: Member, key: string) {
  const before = await total([member], 'loads');
  await member.call.holdLoads();
  const answer = member.call.read(key);
  answer.catch(() => {});
  await reaches([member], 'loads', before + 1);
  return { answer };
}

export const loadLockOf = ({ namespace }: { namespace: string }, key: string) =>
  `${namespace}:{${key}}:load`;

/** Resolves when another process has found the lock busy, and left its mark beside it. */
export function isAwaited(server: RedisServer, lock: string) {
  if (lock.endsWith(':lock')) return until(() => server.admin.exists(`${lock}-queue`));
  const running = lock.replace(/load$/, 'running');
  return until(async () => (await server.admin.get(running))?.includes('+'));
}
