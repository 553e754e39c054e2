import { describe, expect, it } from '@jest/globals';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { Database } from '../support/database.js';
import { QUICK, type Shop, startShops } from '../support/shop.js';

const OLD = { id: 1, price: 10 };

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
    const { shops, db, redis, cache, add } = await startShops(2, 'one id', policy);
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
    const { find, db, logs, add } = await startShops(1, 'one id', failing);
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
    const { shops, db, cache } = await startShops(2, 'one id', policy);
    await guards(shops[0]);
    db.prices.set(9, 90);
    await cache.evict('product:9');
    await guards(shops[1]);
    await until(async () => !(await isRefused(shops[1], 9)), 10_000);
    expect(db.queries).toContainEqual([9]);
  });

  it("is built anew after another process's clear", async () => {
    const { shops, db, cache } = await startShops(2, 'one id', policy);
    await guards(shops[1]);
    db.prices.set(9, 90);
    await cache.clear();
    await until(async () => (await isRefused(shops[1]), db.listings > 1), 10_000);
    expect(await shops[1].find(9)).toEqual({ id: 9, price: 90 });
  });

  it('keeps its filter while Redis is away, and refreshes it afterwards', async () => {
    const knownIds = { ...policy.knownIds, refreshEvery: '1ms' };
    const { shops, db, stop, resume, find, cache } = await startShops(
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
    const { shops, db, stop } = await startShops(1, 'one id', policy, QUICK);
    await stop();
    await guards(shops[0]);
    expect(db.listings).toBe(1);
  });
});

describe('the metrics', () => {
  it('count outage hits, refusals and builds of the filter', async () => {
    const prometheus = new PrometheusExporter({ preventServerStart: true });
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [prometheus] }));
    onCleanUp(() => metrics.disable());
    const policy = { outageTtl: '1m', knownIds: { all: () => [1], unknownPerSecond: 0 } };
    const { find, stop } = await startShops(1, 'one id', policy, QUICK);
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
