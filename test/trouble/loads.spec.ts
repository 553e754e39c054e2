import { beforeAll, describe, expect, jest, test } from '@jest/globals';
import { setImmediate } from 'node:timers/promises';
import { Settings } from '../../lib/options/settings.js';
import { Store } from '../../lib/store/store.interface.js';
import { type App, startApp } from '../support/app.js';
import { rejection, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { countOf, HeldDatabase, pollEvery, startFleet, STEADY, watchClaims } from './helpers.js';

const FLEET = 6;

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

describe.each(['evict', 'evictTags'] as const)('when %s overtakes every load', (operation) => {
  test('two run at once, and a call takes one of the next two', async () => {
    const apps = pollEvery(20, await startFleet(server, FLEET));
    const watches = apps.map(watchClaims);
    const database = new HeldDatabase();
    const rounds: Promise<number[]>[] = [];

    /** Updates and evicts, and then asks in every application. No running load can answer that. */
    async function evictAndAsk() {
      database.row++;
      await apps[0].cache[operation]('a');
      rounds.push(
        Promise.all(apps.map(({ cache }) => cache.getOrLoad('a', database.load, { tags: 'a' }))),
      );
      await until(() => countOf(apps, 'miss') === rounds.length * FLEET);
    }

    for (const loads of [1, 2]) {
      await evictAndAsk();
      await until(() => database.began === loads && countOf(apps, 'wait') >= FLEET - 1);
    }
    for (let row = 3; row <= 8; row++) {
      await evictAndAsk();
      for (const watch of watches) watch.forget();
      await until(() => watches.every(({ seen }) => seen.size >= 2));
      database.running.shift()!.finish();
      // Load n begins after round n and reads row n. The one that has just ended is `row - 2`.
      if (row > 5) await rounds[row - 4];
      await until(() => database.began === row);
    }
    for (const load of database.running) load.finish();

    const answers = await Promise.all(rounds);
    expect(answers.filter((rows, index) => Math.min(...rows) <= index)).toEqual([]);
    expect([database.began, database.mostAtOnce]).toEqual([8, 2]);
  });
});

test('a call that began just before one load ended may take the next, though it is fenced', async () => {
  const [loader, waiter] = pollEvery(3_600_000, await startFleet(server, 2)) as [App, App];
  const database = new HeldDatabase();
  const watch = watchClaims(waiter);
  const load = () => loader.cache.getOrLoad('a', database.load);
  const wait = () => waiter.cache.getOrLoad('a', () => Promise.reject(new Error('One too many')));
  const failure = rejection(load());
  await until(() => database.began === 1);
  const calls = [wait()];
  await until(() => watch.seen.size === 1);

  // The only reply between the second call's start and the next load's is the first load's result.
  const { loads } = waiter.module.get(Store);
  const { claim } = loads;
  loads.claim = async (requests) => {
    loads.claim = claim;
    database.running.shift()!.fail();
    await failure;
    const replies = await claim(requests);
    void load();
    await until(() => database.began === 2);
    return replies;
  };
  calls.push(wait());
  await until(() => watch.seen.size === 2);
  // The eviction goes unheard, or the waiter would begin a load of its own.
  await server.admin.del(
    await server.admin.keys(`${loader.module.get(Settings).namespace}:{a}:[el]*`),
  );
  database.running.shift()!.finish();
  expect(await Promise.all(calls)).toEqual([0, 0]);
});

describe('when a load fails', () => {
  /** One call in each application, of which one loads and the others wait. */
  async function stampede(apps: App[], database: HeldDatabase, policy = {}) {
    const calls = apps.map(({ cache }) => cache.getOrLoad('a', database.load, policy));
    void Promise.allSettled(calls);
    await until(() => database.began === 1 && countOf(apps, 'wait') === FLEET - 1);
    return calls;
  }

  test('the whole fleet has its stale value after that one failure', async () => {
    const apps = await startFleet(server, FLEET);
    const [database, policy] = [new HeldDatabase(), { staleIfError: true }];
    await apps[0].cache.set('a', 'stale', policy);
    await apps[0].cache.expire('a');
    const calls = await stampede(apps, database, policy);

    database.running.shift()!.fail();
    expect(await Promise.all(calls)).toEqual(Array(FLEET).fill('stale'));
  });

  test('the rest load side by side after two, and each has its own error', async () => {
    const apps = await startFleet(server, FLEET);
    const watches = apps.map(watchClaims);
    const database = new HeldDatabase();
    const calls = await stampede(apps, database);

    database.running.shift()!.fail();
    await until(() => database.running.length === 1);
    await until(() => watches.filter(({ seen }) => seen.size === 2).length === FLEET - 2);
    expect(database.mostAtOnce).toBe(1);
    database.running.shift()!.fail();
    await until(() => database.running.length === FLEET - 2);
    for (const load of database.running) load.fail();
    for (const call of calls) expect((await rejection(call)).message).toBe('The database is down.');
  });
});

test('without Redis, no call fails for waiting through a load that it could not take', async () => {
  const doomed = await RedisServer.start();
  const { cache, eventsOf } = await startApp({ ...STEADY, redis: doomed.url, redisTimeout: 250 });
  await doomed.kill();
  await until(async () => (await cache.peek('a'), cache.stats().degraded));
  jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick'] });
  onCleanUp(() => jest.useRealTimers());

  const load = () => new Promise((resolve) => setTimeout(resolve, 750, 'row'));
  const calls: Promise<unknown>[] = [];
  for (let time = 0; time < 4_000; time += 50) {
    if (time < 2_000 && time % 100 === 0) {
      calls.push(cache.getOrLoad('a', load, { waitTimeout: '1s' }).catch(String));
    }
    for (let tick = 0; tick < 5; tick++) await setImmediate();
    jest.advanceTimersByTime(50);
  }
  expect(await Promise.all(calls)).toEqual(Array(20).fill('row'));
  expect(eventsOf('load').length).toBeLessThanOrEqual(4);
});

test('a load that blocks the event loop past its lease is stored', async () => {
  const [{ cache }, other] = await startFleet(server, 2, { lock: { lease: 100 } });
  await cache.getOrLoad('a', async () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 250);
    return 'slow';
  });
  expect(await other!.cache.peek('a')).toEqual({ value: 'slow', stale: false });
});
