import { afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Agent, get } from 'node:http';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { PATIENT, startApp, uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { startWorker, type Worker } from '../support/fleet.js';
import { RedisServer } from '../support/redis-server.js';
import type { Commands } from './fleet.worker.js';

type Remote = Worker<Commands>['call'];

const HELD = { held: true };
const logical = { strategy: 'logical-expire', ttl: '1h' } as const;
const keys = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, index) => `${prefix}${index}`);

let server: RedisServer;
let database: RedisServer;
let fleet: Remote[];
let [a, b, c]: [Remote, Remote, Remote] = [] as never;

const fork = () =>
  startWorker<Commands>(new URL('./fleet.worker.ts', import.meta.url), {
    DATABASE_URL: database.url,
  });

beforeAll(async () => {
  [server, database] = await Promise.all([RedisServer.start(), RedisServer.start()]);
  fleet = (await times(4, fork)).map((worker) => worker.call);
  [a, b, c] = fleet as [Remote, Remote, Remote];
}, 120_000);

afterEach(() => everyone((worker) => worker.close()).then(() => {}));

const everyone = <T>(work: (worker: Remote, index: number) => Promise<T>) =>
  Promise.all(fleet.map(work));
const setRow = (row: string) => database.admin.set('row', row);
const peak = async () => Number(await database.admin.get('peak'));
const total = async (counter: 'misses' | 'waits' | 'loads' | 'memoryHits' | 'renewals') =>
  (await everyone((worker) => worker.stats())).reduce((sum, stats) => sum + stats[counter], 0);
const waiting = (worker: Remote, count: number) =>
  until(async () => (await worker.stats()).waits >= count);

/** Every query that has begun, in order. */
async function queries() {
  const rows = await database.admin.lrange('queries', 0, -1);
  return rows.map((row) => JSON.parse(row) as { key: string; at: number });
}
const begun = (count: number) => until(async () => (await database.admin.llen('queries')) >= count);
const order = async () => (await queries()).map(({ key }) => key);
const gaps = async () =>
  (await queries()).flatMap(({ at }, index, all) => (index > 0 ? [at - all[index - 1]!.at] : []));

/** What Redis knows of each process that holds or wants a slot. */
async function slotRecords({ namespace }: CacheGuardOptions) {
  const records = await server.admin.hvals(`${namespace}:{slots}:fleet`);
  return records.map((text) => JSON.parse(text) as { urgent: number; expires: number });
}

/** A new app in each of the four processes, and one in this process to evict and look with. */
async function startFleet(given: Partial<CacheGuardOptions> = {}) {
  // With so long a lease, a busy machine cannot lose one.
  const lock = { lease: '60s' };
  const options = { ...PATIENT, redis: server.url, namespace: uniqueNamespace(), lock, ...given };
  await database.admin.flushall();
  await setRow('row');
  const urls = await everyone((worker) => worker.start(options));
  return { urls, options, cache: (await startApp(options)).cache };
}

describe('maxConcurrentLoads in a fleet', () => {
  it.each([
    ['each process asks for its own 500', (index: number) => keys(`${index}-`, 500)],
    ['every process asks for them all', () => keys('key', 2_000)],
  ])(
    'loads 2,000 cold keys once each and 20 at a time, when %s',
    async (_, keysOf) => {
      await startFleet({ maxConcurrentLoads: 20 });
      const values = await everyone((worker, index) =>
        worker.read(keysOf(index), { waitTimeout: Infinity }, { ms: 50 }),
      );

      expect(new Set(values.flat())).toEqual(new Set(['row']));
      const loaded = await order();
      expect([loaded.length, new Set(loaded).size]).toEqual([2_000, 2_000]);
      expect(await peak()).toBeLessThanOrEqual(20);
    },
    180_000,
  );

  it('uses every slot, wherever the callers are', async () => {
    await startFleet({ maxConcurrentLoads: 20 });
    const calls = everyone((worker, index) => worker.read(keys(`${index}-`, 6), {}, HELD));
    await begun(20);
    await until(async () => (await total('waits')) >= 4);
    expect(await peak()).toBe(20);

    await everyone((worker, index) => times(6, (key) => worker.finish(`${index}-${key}`)));
    await calls;
    expect(await peak()).toBe(20);
  });

  it('serves the processes in turn, however long the queue of one is', async () => {
    await startFleet({ maxConcurrentLoads: 1 });
    const calls = [a.read(['blocker'], {}, HELD)];
    await begun(1);
    for (const [worker, prefix, count] of [
      [a, 'a', 10],
      [b, 'b', 2],
      [c, 'c', 1],
    ] as const) {
      // Each load is longer than a turn, so the slot moves on after it.
      calls.push(worker.read(keys(prefix, count), {}, { ms: 60 }));
      await waiting(worker, count);
    }
    await Promise.all([a.finish('blocker'), ...calls]);

    const first = ['blocker', 'a0', 'b0', 'c0', 'a1', 'b1'];
    expect(await order()).toEqual([...first, ...keys('a', 10).slice(2)]);
  });

  it('lets a process keep its turn when another is loading the key that it had next', async () => {
    await startFleet({ maxConcurrentLoads: 2 });
    const calls = [c.read(['shared', 'blocker'], {}, HELD)];
    await begun(2);
    calls.push(a.read(['shared', 'a0']));
    await waiting(a, 2);
    calls.push(b.read(['b0']));
    await waiting(b, 1);

    await Promise.all([c.finish('blocker'), begun(4)]);
    await Promise.all([c.finish('shared'), ...calls]);
    expect((await order()).slice(2)).toEqual(['a0', 'b0']);
  });

  it("lets one process's callers go before another's refresh", async () => {
    const { cache } = await startFleet({ maxConcurrentLoads: 1 });
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    const blocker = a.read(['blocker'], {}, HELD);
    await begun(1);
    expect(await a.read(['stale'], logical)).toEqual(['old']);
    const calls = b.read(keys('b', 3));
    await waiting(b, 3);

    await Promise.all([a.finish('blocker'), blocker, calls, begun(5)]);
    expect(await order()).toEqual(['blocker', 'b0', 'b1', 'b2', 'stale']);
  });

  it('answers a queued caller as soon as another process has loaded its key', async () => {
    await startFleet({ maxConcurrentLoads: 1 });
    const first = a.read(['shared', 'blocker'], {}, HELD);
    await Promise.all([begun(1), waiting(a, 1)]);
    const second = b.read(['shared']);
    await waiting(b, 1);

    await a.finish('shared');
    expect(await second).toEqual(['row']);
    await Promise.all([a.finish('blocker'), first]);
    expect(await order()).toEqual(['shared', 'blocker']);
  });

  it.each([
    ['has failed', 'down'],
    ['was not stored', 'draft'],
  ])("keeps a caller's place when the load that it waited for %s", async (_, row) => {
    const { options } = await startFleet({ maxConcurrentLoads: 2 });
    await setRow(row);
    const useless = a.read(['shared'], {}, HELD).catch(() => {});
    await begun(1);
    await setRow('row');
    const calls = [b.read(['shared'])];
    await waiting(b, 1);
    calls.push(b.read(keys('b', 4), {}, HELD));
    await Promise.all([begun(2), waiting(b, 4)]);

    // The slot comes back before the lock does, so b1 may take it while the caller asks again.
    await Promise.all([a.finish('shared'), useless, begun(3)]);
    await until(async () => {
      const isQueuedAgain = (await slotRecords(options)).some(({ urgent }) => urgent === 3);
      return isQueuedAgain || (await order()).lastIndexOf('shared') > 0;
    });
    await Promise.all([b.finish('b0'), begun(4)]);
    const next = (await order()).slice(2, 4);
    await Promise.all([...['b1', 'b2', 'b3'].map((key) => b.finish(key)), ...calls]);
    expect(next).toContain('shared');
  });

  it('runs a nested load whose key is queued in another process', async () => {
    await startFleet({ maxConcurrentLoads: 1 });
    const parent = a.readNested('parent', 'child');
    await begun(1);
    const other = b.read(['child']);
    await waiting(b, 1);

    await a.finish('parent');
    expect([await parent, await other]).toEqual(['row', ['row']]);
    expect(await order()).toEqual(['parent', 'child']);
  });

  it('keeps the slots of loads that run for longer than a lease', async () => {
    await startFleet({ maxConcurrentLoads: 1, lock: { lease: '2s' } });
    const slow = a.read(['slow'], {}, HELD);
    await begun(1);
    await expect(b.read(['other'], { waitTimeout: '4s' })).rejects.toMatchObject({
      code: 'CACHE_WAIT_TIMEOUT',
    });
    await Promise.all([a.finish('slow'), slow]);
  });

  it('has the slots of a killed process back within a lease', async () => {
    const lease = 2_500;
    const [{ options }, victim] = await Promise.all([
      startFleet({ maxConcurrentLoads: 3, lock: { lease } }),
      fork(),
    ]);
    await victim.call.start(options);
    // It has a queue too, for which the fleet would otherwise go on setting slots aside.
    victim.call.read(keys('victim', 10), {}, HELD).catch(() => {});
    await begun(3);
    const calls = a.read(keys('a', 3), {}, HELD);
    await waiting(a, 3);

    await victim.kill();
    // A busy machine cannot stretch the expiry that Redis holds. Waiters ask five times a lease.
    const expiries = (await slotRecords(options)).map(({ expires }) => expires);
    expect(expiries).not.toEqual([]);
    const [seconds, micros] = (await server.admin.time()).map(Number);
    expect(Math.max(...expiries) - (seconds! * 1_000 + micros! / 1_000)).toBeLessThanOrEqual(
      lease - lease / 5,
    );

    await begun(6);
    await Promise.all([times(3, (key) => a.finish(`a${key}`)), calls]);
    await until(async () => (await slotRecords(options)).length === 0);
  });

  it('has the slots of a closed app back at once, with no wait for the lease', async () => {
    await startFleet({ maxConcurrentLoads: 1, lock: { lease: '1h' } });
    const running = a.read(['running'], {}, HELD);
    await begun(1);
    const queued = b.read(['queued']);
    await waiting(b, 1);

    await a.close();
    expect(await queued).toEqual(['row']);
    await a.finish('running');
    expect(await running).toEqual(['row']);
  });

  it('answers the callers that are queued in an app when it closes', async () => {
    await startFleet({ maxConcurrentLoads: 1 });
    const running = a.read(['running'], {}, HELD);
    await begun(1);
    const queued = b.read(keys('b', 3), { waitTimeout: '10s' });
    await waiting(b, 3);

    await b.close();
    expect(await queued).toEqual(['row', 'row', 'row']);
    await Promise.all([a.finish('running'), running]);
  });
});

describe('a hot key in a fleet', () => {
  it('under refreshAhead has one refresh a cycle, and no caller waits', async () => {
    await startFleet();
    // A cycle of 300 ms, with so much freshness to spare that a busy machine cannot use it up.
    const policy = { ttl: 60_300, refreshAhead: 60_000, jitter: 0 };
    await a.read(['hot'], policy, { ms: 50 });
    const readers = everyone((worker) => worker.keepReading('hot', policy, { ms: 50 }));
    await begun(6);
    await everyone((worker) => worker.stopReading());

    expect((await readers).flat()).toEqual(Array(4).fill('row'));
    expect([await total('misses'), await total('waits'), await peak()]).toEqual([1, 0, 1]);
    // A second refresh in a cycle would overlap the first, or follow it at once.
    expect(Math.min(...(await gaps()))).toBeGreaterThan(200);
  });

  it('is not refreshed again by a process that still has the old entry', async () => {
    const { cache } = await startFleet();
    const inMemory = { ttl: 3_600_000, jitter: 0, memoryTtl: '1h' };
    const ahead = { ...inMemory, refreshAhead: 3_599_990 };
    await b.read(['hot'], inMemory);
    await setRow('new row');
    await until(async () => (await a.read(['hot'], { ...ahead, ttl: '2h' }))[0] === 'new row');
    expect(await cache.peek('hot')).toMatchObject({ value: 'new row' });

    expect(await b.read(['hot'], ahead)).toEqual(['row']);
    await until(async () => (await b.read(['hot'], inMemory))[0] === 'new row');
    expect(await total('loads')).toBe(2);
  });

  it('is refreshed and renewed while the memory tier serves it', async () => {
    const { cache } = await startFleet();
    const renew = { below: 60_100, maxAge: 60_400 };
    const policy = { ttl: 60_200, refreshAhead: 60_000, renew, jitter: 0, memoryTtl: '1h' };
    await a.read(['hot'], policy);
    await setRow('new row');
    const readers = everyone((worker) => worker.keepReading('hot', policy));
    await until(async () => (await cache.peek('hot'))?.value === 'new row');
    await everyone((worker) => worker.stopReading());
    await readers;

    await everyone((worker) =>
      until(async () => (await worker.read(['hot'], policy))[0] !== 'row'),
    );
    expect([await total('misses'), await peak()]).toEqual([1, 1]);
    expect(await total('renewals')).toBeGreaterThan(0);
    expect(await total('memoryHits')).toBeGreaterThan(0);
  });

  const renewing = { ...logical, renew: { below: '2h', maxAge: '1d' } };

  it('is renewed by one of the processes that try together', async () => {
    const { cache, options } = await startFleet();
    await cache.set('hot', 'old', { ...logical, jitter: 0, tags: ['products'] });
    await everyone((worker) => worker.beginRenewal('hot', renewing));
    const written = await everyone((worker) => worker.sendRenewal());
    expect(written.filter(Boolean)).toHaveLength(1);

    // A tag's token that expired first would turn the renewed entry into a miss.
    const timeLeft = (name: string) => server.admin.pttl(`${options.namespace}:${name}`);
    const [tag, entry] = [await timeLeft('{products}:tag'), await timeLeft('{hot}:entry')];
    expect(entry).toBeGreaterThan(2.5 * 3_600_000);
    expect(tag).toBeGreaterThan(2.5 * 3_600_000);
  });

  it.each([
    ['evict', undefined],
    ['expire', { value: 'old', stale: true }],
  ] as const)('does not come back when renewals race %s', async (operation, left) => {
    const { cache } = await startFleet();
    await cache.set('hot', 'old', logical);
    await everyone((worker) => worker.beginRenewal('hot', renewing));
    await cache[operation]('hot');

    expect(await everyone((worker) => worker.sendRenewal())).toEqual(Array(4).fill(false));
    expect(await cache.peek('hot')).toEqual(left);
  });
});

describe('a fleet whose database fails', () => {
  it('serves every call the stale value, and tries once a second', async () => {
    const { cache } = await startFleet();
    await cache.set('hot', 'old', logical);
    await cache.expire('hot');
    await setRow('down');
    const readers = everyone((worker) => worker.keepReading('hot', logical));
    await begun(4);
    await everyone((worker) => worker.stopReading());

    expect((await readers).flat()).toEqual(Array(4).fill('old'));
    expect(await total('misses')).toBe(0);
    expect(Math.min(...(await gaps()))).toBeGreaterThanOrEqual(1_000);

    await setRow('new');
    await until(async () => (await b.read(['hot'], logical))[0] === 'new');
  });

  it('under staleIfError gives every process its stale value after one failure', async () => {
    const { cache } = await startFleet();
    const policy = { ttl: '1h', staleIfError: true };
    await cache.set('hot', 'old', policy);
    await cache.expire('hot');
    await setRow('down');
    const values = everyone((worker) => worker.read(Array(50).fill('hot'), policy, HELD));
    await until(async () => (await total('waits')) === 199);
    await Promise.race(fleet.map((worker) => worker.finish('hot')));
    expect(new Set((await values).flat())).toEqual(new Set(['old']));
    expect(await total('loads')).toBe(1);
  });
});

describe('a missing product in a fleet', () => {
  it('costs one query for 1,000 requests, each of which gets 404', async () => {
    const { urls } = await startFleet();
    await database.admin.del('row');
    const agent = new Agent({ keepAlive: true, maxSockets: 25 });
    onCleanUp(() => agent.destroy());
    const request = (url: string) =>
      new Promise<string>((resolve, reject) => {
        get(`${url}/products/7`, { agent }, (response) => {
          let body = '';
          response.on('data', (chunk) => (body += chunk));
          response.on('end', () => resolve(`${response.statusCode} ${JSON.parse(body).message}`));
        }).on('error', reject);
      });

    const answers = await times(1_000, (index) => request(urls[index % 4]!));
    expect(new Set(answers)).toEqual(new Set(['404 No product 7']));
    expect(await order()).toEqual(['7']);
  });
});

describe('a result that is not stored, in a fleet', () => {
  /** A first load leaves a pass marker. Then every process has a load in flight at once. */
  async function loadingSideBySide(row: string) {
    const app = await startFleet();
    await setRow('draft');
    // A marker outlasts its load by two seconds.
    await a.read(['key'], {}, { ms: 1_000 });
    await setRow(row);
    const calls = everyone((worker) => worker.read(['key'], {}, HELD));
    await begun(5);
    const finish = async () => {
      await everyone((worker) => worker.finish('key'));
      return (await calls).flat();
    };
    return { ...app, finish };
  }

  it('is loaded by the processes side by side', async () => {
    const { finish } = await loadingSideBySide('draft 2');
    expect([await peak(), await total('waits')]).toEqual([4, 0]);
    expect(await finish()).toEqual(Array(4).fill('draft 2'));
  });

  it('frees all the processes that waited for it', async () => {
    await startFleet();
    await setRow('draft');
    const first = a.read(['key'], {}, { ...HELD, ms: 1_000 });
    await begun(1);
    const others = fleet.slice(1);
    const calls = others.map((worker) => worker.read(['key'], {}, HELD));
    await until(async () => (await total('waits')) === 3);

    await Promise.all([a.finish('key'), first, begun(4)]);
    expect(await peak()).toBe(3);
    await Promise.all([...others.map((worker) => worker.finish('key')), ...calls]);
  });

  it('is cached again, for everyone, as soon as it can be', async () => {
    const { finish } = await loadingSideBySide('final');
    await finish();
    await setRow('changed');
    expect((await everyone((worker) => worker.read(['key']))).flat()).toEqual(
      Array(4).fill('final'),
    );
  });

  it('lets an eviction win over the loads that run without the lock', async () => {
    const { cache, finish } = await loadingSideBySide('old row');
    await setRow('draft 2');
    await cache.evict('key');
    // This leaves a new marker, which the old loads must not take for theirs.
    await cache.getOrLoad('key', async () => 'draft 2', { ttl: 0 });
    const late = b.read(['key']);

    expect(await finish()).toEqual(Array(4).fill('old row'));
    expect(await late).toEqual(['draft 2']);
    expect(await cache.peek('key')).toBeUndefined();
  });
});
