import { expect } from '@jest/globals';
import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { CacheGuardOptions, CachePolicy } from 'nestjs-cache-guard';
import { type App, startApp, uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { startWorker } from '../support/fleet.js';
import type { RedisServer } from '../support/redis-server.js';
import type { Commands, Options, Source } from './worker.js';

/** Longer than the default, so that only a test's own fault is taken for an outage. */
export const TIMEOUT = 600;
export const UNAVAILABLE = { code: 'CACHE_UNAVAILABLE' };

export function start(redis: CacheGuardOptions['redis'], options: Options = {}) {
  return startApp({ redis, redisTimeout: TIMEOUT, defaults: { ttl: '10m' }, ...options });
}

/** Reads a key whose load gives `value`. */
export const read = <T>({ cache }: App, key: string, value: T, policy?: CachePolicy) =>
  cache.getOrLoad(key, async () => value, policy as never) as Promise<T>;

export const changes = ({ events }: App) =>
  events.map(({ type }) => type).filter((type) => type === 'degraded' || type === 'recovered');

export const recovered = ({ cache }: App) => until(() => !cache.stats().degraded);

/** Whether it settles within a few turns of the event loop, which no wait for a timer does. */
export async function isInstant(work: Promise<unknown>) {
  let settled = false;
  const settle = () => (settled = true);
  work.then(settle, settle);
  for (let turn = 0; turn < 5 && !settled; turn++) await nextTurn();
  return settled;
}

export async function expectCaching(app: App, key: string = randomUUID()) {
  expect(await read(app, key, 'stored')).toBe('stored');
  expect(await read(app, key, 'loaded again')).toBe('stored');
}

/** Uses every feature that reaches Redis, from two apps on one namespace with a limit on loads. */
export async function expectEveryFeature(a: App, b: App, keys = ['product'], clears = true) {
  for (const key of keys) await expectEntryFeatures(a, b, key);

  const locks = await Promise.all(keys.map((key) => a.locks.tryAcquire(key)));
  // On a Cluster, a `clear` takes two commands for each of 16,384 slots.
  await (clears ? a.cache.clear() : a.cache.evict(keys));
  for (const [index, key] of keys.entries()) {
    expect(await locks[index]!.isHeld()).toBe(true);
    expect(await b.locks.tryAcquire(key)).toBeNull();
    await locks[index]!.release();
    expect(await read(b, key, 'cleared')).toBe('cleared');
  }
  await a.cache.evict(keys);
  expect([...changes(a), ...changes(b)]).toEqual([]);
}

async function expectEntryFeatures(a: App, b: App, key: string) {
  const tags = [`${key} tag`, 'products'];
  const get = (app: App, value: string, policy?: CachePolicy) =>
    read(app, key, value, { tags, ...policy });

  // The load goes on until the other app has found the lock taken.
  const waits = b.eventsOf('wait').length;
  let waiter: Promise<string> | undefined;
  const load = async () => {
    waiter = get(b, 'a second load');
    await until(() => b.eventsOf('wait').length > waits);
    return 'first';
  };
  expect(await a.cache.getOrLoad(key, load, { tags })).toBe('first');
  expect(await waiter).toBe('first');

  await a.cache.evict(key);
  expect(await get(b, 'evicted')).toBe('evicted');
  await a.cache.evictTags(tags[0]!);
  expect(await get(b, 'tag evicted')).toBe('tag evicted');
  await a.cache.set(key, 'set', { tags, staleTtl: Infinity, strategy: 'logical-expire' });
  await a.cache.expire(key);
  const refresh = () => get(b, 'refreshed', { strategy: 'logical-expire' });
  expect(await refresh()).toBe('set');
  await until(async () => (await refresh()) === 'refreshed');
  const renewals = b.eventsOf('renew').length;
  await get(b, 'unused', { renew: { below: '20m', maxAge: '1h' }, ttl: '30m' });
  await until(() => b.eventsOf('renew').length > renewals);
}

/** Two apps for `expectEveryFeature`. No fault is planned, so they are patient. */
export function startPair(redis: () => CacheGuardOptions['redis'], options: Options = {}) {
  const shared = { namespace: uniqueNamespace(), maxConcurrentLoads: 4, redisTimeout: '10s' };
  const one = () => start(redis(), { ...shared, ...options });
  return Promise.all([one(), one()]);
}

/** Reads all the time, until the key is stored again. */
export async function expectNeverOld(
  app: App,
  key = 'key',
  policy: CachePolicy = { tags: ['tag'] },
) {
  await until(async () => {
    expect(await read(app, key, 'new', policy)).toBe('new');
    return !app.cache.stats().degraded && (await app.cache.peek(key));
  });
}

export async function expectKept(app: App, key = 'key') {
  await until(() => app.cache.peek(key));
  expect(await read(app, key, 'new')).toBe('old');
}

export async function expectNotices(app: App, other: App, key: string) {
  const inMemory = { memoryTtl: '10m' };
  await read(app, key, 'old', inMemory);
  await other.cache.evict(key);
  await until(async () => (await read(app, key, 'new', inMemory)) === 'new', 10_000);
}

export const overlaps = (spans: [bigint, bigint][]) =>
  spans
    .toSorted(([a], [b]) => Number(a - b))
    .filter(([began], index, sorted) => index > 0 && began < sorted[index - 1]![1]).length;

export const forkWorker = () => startWorker<Commands>(new URL('./worker.ts', import.meta.url));

/** One process runs an app through each state. The faults stay until it has exited. */
export async function closingProcess() {
  const { call, letGo } = await forkWorker();
  return {
    call,
    async closeAfter(source: Source, fault: () => unknown, options: Options = {}) {
      const all = { namespace: uniqueNamespace(), redisTimeout: TIMEOUT, maxConcurrentLoads: 4 };
      await call.start(source, { ...all, ...options });
      await call.leaveWork();
      await call.startCalls();
      await fault();
      const status = await call.close();
      expect(await call.stopCalls()).toEqual([]);
      // Well within the 30 s that the load left running may take.
      await until(async () => (await call.handles()).length === 0, 15_000);
      return status;
    },
    degraded: () => until(async () => (await call.state()).degraded),
    expectExit: async () => expect(await letGo()).toBe(0),
  };
}

/** Child processes that serve a whole file. Each test starts its own apps in them. */
export async function forkFleet(size = 3) {
  const workers = (await times(size, forkWorker)).map(({ call }) => ({ call }));
  const each = <T>(ask: (worker: (typeof workers)[number], index: number) => Promise<T>) =>
    Promise.all(workers.map(ask));
  const states = () => each(({ call }) => call.state());

  const fleet = {
    each,
    states,
    /** The processes take the sources in turn. */
    async start(sources: Source[], options: Options = {}) {
      const all = { namespace: uniqueNamespace(), redisTimeout: TIMEOUT, ...options };
      await each(({ call }, index) => call.start(sources[index % sources.length]!, all));
      onCleanUp(() => each(({ call }) => call.close()));
      await each(({ call }) => call.startCalls());
      await fleet.keepsAnswering();
    },
    async keepsAnswering() {
      const before = await states();
      await until(async () => (await states()).every((s, i) => s.calls > before[i]!.calls + 30));
    },
    degraded: () => until(async () => (await states()).every(({ degraded }) => degraded)),
    recovered: () => until(async () => (await states()).every(({ degraded }) => !degraded)),
    stampede: async (key: string = randomUUID()) =>
      (await each(({ call }) => call.stampede(key))).flat(),
    /** No steady call has failed or hung, and a cold key is one load again. */
    async expectWell(coldKey?: string) {
      await fleet.keepsAnswering();
      await fleet.recovered();
      expect((await each(({ call }) => call.stopCalls())).flat()).toEqual([]);
      expect(await fleet.stampede(coldKey)).toHaveLength(1);
    },
  };
  return fleet;
}

export type Fleet = Awaited<ReturnType<typeof forkFleet>>;

/** How often each server is sent a script's text, in a burst of one script that it lacks. */
export async function sourcesSent({ locks }: App, servers: RedisServer[]) {
  for (const { admin } of servers) {
    await Promise.all([admin.script('FLUSH'), admin.config('RESETSTAT')]);
  }
  const held = await times(300, () => locks.tryAcquire(randomUUID(), { lease: '10m' }));
  expect(held).not.toContain(null);
  const stats = await Promise.all(servers.map(({ admin }) => admin.info('commandstats')));
  return stats.map((text) => Number(/cmdstat_eval:calls=(\d+)/.exec(text)?.[1]));
}
