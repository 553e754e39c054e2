import { describe, expect, it } from '@jest/globals';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { Database, range, type Shape, type Shop, SHAPES, startShop } from './harness.js';

const OLD = { id: 1, price: 10 };
const NEW = { id: 1, price: 11 };
const UNAVAILABLE = { code: 'CACHE_UNAVAILABLE' };

/** Apps on one Redis and one database. `stop` and `resume` return when they all have noticed. */
async function startFleet(size: number, shape: Shape, policy: object, options = {}) {
  const [redis, db, namespace] = [await RedisServer.start(), new Database(), uniqueNamespace()];
  const shops: Shop[] = [];
  const add = async () => {
    const shop = await startShop(shape, policy, { redis: redis.url, namespace, ...options }, db);
    return (shops.push(shop), shop);
  };
  while (shops.length < size) await add();
  const all = (degraded: boolean) =>
    until(async () => {
      for (const { cache } of shops) await cache.peek('any');
      return shops.every(({ cache }) => cache.stats().degraded === degraded);
    });
  const stop = async () => (await redis.kill(), await all(true), void db.queries.splice(0));
  const resume = async () => (await redis.restart(), all(false));
  return { ...shops[0]!, shops: shops as [Shop, Shop], redis, add, stop, resume };
}

/** A dead server is noticed within this, and a busy machine is not taken for one. */
const QUICK = { redisTimeout: '600ms' };

describe.each(SHAPES)('outageTtl, on a method for %s', (shape) => {
  const start = (policy = {}, size = 1) =>
    startFleet(size, shape, { outageTtl: '5m', ...policy }, QUICK);

  it('serves what was loaded or read while Redis is frozen, and not once it is back', async () => {
    const { shops, db, redis } = await start({}, 2);
    for (const { find } of shops) await Promise.all([find(1), find(100)]);
    db.queries.length = 0;
    db.prices.set(1, 11);
    redis.freeze();

    for (const { find, counts, eventsOf, method } of shops) {
      expect([await find(1), await find(100)]).toEqual([OLD, null]);
      expect(counts().outageHits).toBe(2);
      expect(eventsOf('outage-hit')[0]).toEqual({
        type: 'outage-hit',
        key: 'product:1',
        scope: null,
        method,
      });
    }
    expect(db.queries).toEqual([]);
    redis.thaw();
    await until(() => shops.every(({ cache }) => !cache.stats().degraded));
    await redis.admin.flushall();
    expect(await shops[0].find(1)).toEqual(NEW);
    expect(shops[0].counts().outageHits).toBe(2);
  });

  it('loads a new key once in the outage, also for calls that come during that load', async () => {
    const { find, db, stop, counts } = await start();
    await stop();
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    const late = find(1);
    await until(() => counts().misses === 2);
    slow.open();
    expect([await first, await late, await find(1)]).toEqual([OLD, OLD, OLD]);
    expect(db.queries).toEqual([[1]]);
  });

  it('keeps the new value when a read of the old one is sent just before its commit', async () => {
    const { find, db, stop, cache } = await start({ staleIfError: true });
    await find(1);
    await cache.expire('product:1');
    db.prices.set(1, 11);
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    // The two values must not be of the same millisecond.
    await until(async () => (await cache.inspect('product:1')).age! > 2);
    slow.open();
    await Promise.all([first, find(1)]);
    await stop();
    expect([await find(1), db.queries]).toEqual([NEW, []]);
  });

  it('changes nothing while Redis answers reads but takes no writes', async () => {
    const { find, db, redis, counts } = await start();
    await redis.admin.config('SET', 'maxmemory', '1');
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    db.prices.set(1, 11);
    const late = find(1);
    await until(() => counts().misses === 2);
    slow.open();
    expect([await first, await late, counts().outageHits]).toEqual([OLD, NEW, 0]);
  });

  it('drops what this process evicts, by key or tag, also during a load', async () => {
    const { find, db, stop, cache } = await start({ tags: ['products'] });
    await find(1);
    await stop();
    db.prices.set(1, 11);
    await expect(cache.evict('product:1')).rejects.toMatchObject(UNAVAILABLE);
    const slow = gate();
    db.during = slow.pass;
    const overtaken = find(1);
    await slow.reached;
    db.prices.set(1, 12);
    await expect(cache.evictTags('products')).rejects.toMatchObject(UNAVAILABLE);
    const late = find(1);
    slow.open();
    expect([await overtaken, await late]).toEqual([NEW, { id: 1, price: 12 }]);
  });

  it('drops what another process had evicted before the outage', async () => {
    const { shops, find, db, stop } = await start({ memoryTtl: '1m' }, 2);
    await Promise.all([find(1), find(2)]);
    db.prices.set(1, 11).set(2, 22);
    await shops[1].cache.evict(['product:1', 'product:2']);
    // Notices come in order, so the first has come too.
    await until(async () => (await find(2))!.price === 22);
    await stop();
    expect(await find(1)).toEqual(NEW);
  });

  it.each([{ outageTtl: '50ms' }, { ttl: '50ms' }])('serves nothing past %j', async (policy) => {
    const { find, db, stop } = await start(policy);
    await find(1);
    db.prices.set(1, 11);
    await stop();
    await until(async () => (await find(1))!.price === 11, 10_000);
    expect(db.queries).toEqual([[1]]);
  });

  it("serves a stale value under 'logical-expire', and refreshes it in the outage", async () => {
    const { find, db, stop, eventsOf } = await start({ strategy: 'logical-expire', ttl: '50ms' });
    await find(1);
    db.prices.set(1, 11);
    await stop();
    await until(async () => (await find(1))!.price === 11);
    expect(eventsOf('miss')).toHaveLength(1);
    expect(eventsOf('load')[1]).toMatchObject({ background: true });
  });

  it('gives a stale value when the database fails too', async () => {
    const { find, db, stop, counts } = await start({ staleIfError: true, ttl: '50ms' });
    await find(1);
    db.during = () => Promise.reject(new Error('The database is down.'));
    await stop();
    await until(async () => (expect(await find(1)).toEqual(OLD), counts().staleHits > 0));
  });
});

describe.each(SHAPES)('maxLoadsInOutage, on a method for %s', (shape) => {
  it.each([{ maxConcurrentLoads: 6 }, {}])('holds only while Redis is away: %j', async (limit) => {
    const options = { ...QUICK, ...limit, maxLoadsInOutage: 2 };
    const { find, db, stop, resume, counts } = await startFleet(1, shape, {}, options);
    await stop();
    const slow = gate();
    db.during = slow.pass;
    // Calls with different signals share no batch.
    const calls = range(100, 6).map((id) => find(id, new AbortController().signal));
    await until(() => counts().waits === 4 && db.running === 2);

    await resume();
    await until(() => db.running === 6);
    slow.open();
    expect(await Promise.all(calls)).toEqual(Array(6).fill(null));
  });
});

describe.each(SHAPES)('softTimeout in a fleet, on a method for %s', (shape) => {
  it("gives the stale value while another process's load hangs, and adds no load", async () => {
    const { shops, db, find, cache } = await startFleet(2, shape, { softTimeout: '20ms' });
    await find(1);
    await cache.expire('product:1');
    const slow = gate();
    db.during = slow.pass;
    db.prices.set(1, 11);
    expect(await find(1)).toEqual(OLD);
    await slow.reached;
    expect(await shops[1].find(1)).toEqual(OLD);
    slow.open();
    await until(async () => (await shops[1].find(1))!.price === 11);
    expect(db.queries).toEqual([[1], [1]]);
  });
});

describe('knownIds in a fleet', () => {
  function all(this: { db: Database }) {
    return this.db.ids();
  }
  const policy = { knownIds: { all, unknownPerSecond: 0 } };
  let nextUnknown = 1_000;
  const isRefused = ({ find }: Shop, id = nextUnknown++) =>
    find(id).then(
      () => false,
      (error) => error.reason === 'unknown-id',
    );
  const guards = (shop: Shop) => until(() => isRefused(shop));

  it('runs `all` once, under a key that no eviction can name', async () => {
    const { shops, db, redis, cache, add } = await startFleet(2, 'one id', policy);
    await Promise.all(shops.map(guards));
    const [stored] = await redis.admin.keys('*known-ids*:entry');
    await cache.evict(/{(.*)}/.exec(stored!)![1]!);
    await guards(await add());
    expect(db.listings).toBe(1);
  });

  it('runs an `all` that fails once, and each process says why', async () => {
    const failing = {
      knownIds: {
        all(this: { db: Database }) {
          throw new Error(`Failure ${this.db.ids().length}.`);
        },
      },
    };
    const { find, db, logs, add } = await startFleet(1, 'one id', failing);
    await find(100);
    await until(() => logs.length > 0);
    const second = await add();
    await second.find(101);
    await until(() => second.logs.length > 0);
    expect([db.listings, second.logs[0]!.message]).toEqual([
      1,
      expect.stringContaining('Failure 5.'),
    ]);
  });

  it("learns from another process's eviction, even before its own first miss", async () => {
    const { shops, db, cache } = await startFleet(2, 'one id', policy);
    await guards(shops[0]);
    db.prices.set(9, 90);
    await cache.evict('product:9');
    await guards(shops[1]);
    await until(async () => !(await isRefused(shops[1], 9)), 10_000);
    expect(db.queries).toContainEqual([9]);
  });

  it("is built anew after another process's clear", async () => {
    const { shops, db, cache } = await startFleet(2, 'one id', policy);
    await guards(shops[1]);
    db.prices.set(9, 90);
    await cache.clear();
    await until(async () => (await isRefused(shops[1]), db.listings > 1), 10_000);
    expect(await shops[1].find(9)).toEqual({ id: 9, price: 90 });
  });

  it('keeps its filter while Redis is away, and refreshes it afterwards', async () => {
    const knownIds = { ...policy.knownIds, refreshEvery: '1ms' };
    const { shops, db, stop, resume, find, cache } = await startFleet(
      1,
      'one id',
      { knownIds },
      QUICK,
    );
    await guards(shops[0]);
    await stop();
    const filterMisses = () => cache.stats().methods['Products.findOne.knownIds']!.misses;
    // A fetch that began before the outage was noticed may still end.
    for (let call = 0; call < 20; call++) await isRefused(shops[0]);
    const before = filterMisses();
    db.prices.set(9, 90);
    for (let call = 0; call < 200; call++) expect(await isRefused(shops[0], 9)).toBe(true);
    expect([await find(1), filterMisses()]).toEqual([OLD, before]);

    await resume();
    await until(async () => !(await isRefused(shops[0], 9)));
  });

  it('builds its own first filter while Redis is away', async () => {
    const { shops, db, stop } = await startFleet(1, 'one id', policy, QUICK);
    await stop();
    await guards(shops[0]);
    expect(db.listings).toBe(1);
  });
});

describe('the metrics of bad days', () => {
  it('count outage hits, refusals and builds of the filter', async () => {
    const prometheus = new PrometheusExporter({ preventServerStart: true });
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [prometheus] }));
    onCleanUp(() => metrics.disable());
    const policy = { outageTtl: '1m', knownIds: { all: () => [1], unknownPerSecond: 0 } };
    const { find, stop } = await startFleet(1, 'one id', policy, QUICK);
    await find(1);
    let id = 100;
    await until(() => find(id++).catch(() => true));
    await stop();
    await find(1);

    const text = new PrometheusSerializer().serialize((await prometheus.collect()).resourceMetrics);
    for (const [name, method] of [
      ['outage_hits', ''],
      ['refusals', ''],
      ['loads', '.knownIds'],
    ]) {
      const labels = `{cache_guard_method="Products.findOne${method}"[^}]*}`;
      expect(text).toMatch(new RegExp(`^cache_guard_${name}_total${labels} 1$`, 'm'));
    }
  });
});
