import { beforeEach, describe, expect, it } from '@jest/globals';
import { ForbiddenException, NotFoundException } from '@nestjs/common';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { STRATEGIES, uniqueNamespace } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { type Row, range, rows, sorted } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { type Policy, keyOf, startBatches } from '../support/shop.js';
import { CLUSTER, STORES, cluster, useRedis } from '../support/stores.js';

useRedis({ withCluster: true });

type Options = Partial<CacheGuardOptions>;

const DOWN = new Error('The database is down.');

describe.each([...STORES, CLUSTER])('A batch method on %s', (name, redis) => {
  const common = name === 'Cluster' ? { namespace: 'shared' } : {};
  if (name === 'Cluster') beforeEach(() => cluster.keepOnlyLedgers());
  const open = (policy: Policy = {}, options: Options = {}) =>
    startBatches({ redis: redis(), ...common, ...options }, policy);

  describe.each(name === 'Redis' ? STRATEGIES : (['mutex'] as const))('under %s', (strategy) => {
    const start = (policy: Policy = {}, options?: Options) =>
      open({ strategy, ...policy }, options);

    it('gives rows or a Map in the order of the ids, and loads only those that miss', async () => {
      const { products, db, cache } = await start();
      expect(await products.findMany([])).toEqual([]);
      expect(await products.byId([])).toEqual(new Map());
      expect(await products.findMany([3, -1, 1, 3])).toEqual(rows([3, 1]));
      const found = await products.byId([1, 2, -1, '3']);
      expect([[...found.keys()], [...found.values()]]).toEqual([[1, 2, '3'], rows([1, 2, 3])]);
      expect(await products.findMany(['4', 4, 2])).toEqual(rows([4, 2]));
      expect(db.queries).toEqual([[-1, 1, 3], [2], ['4']]);
      expect(cache.stats()).toMatchObject({ loads: 3, misses: 5, hits: 4 });
    });

    it('shares entries, and running loads, with a findOne', async () => {
      const { products, db, eventsOf } = await start();
      await products.findOne(1);
      const held = db.holdNext();
      const many = products.findMany([1, 2, -1]);
      await held.reached;
      const singles = Promise.all([products.findOne(2), products.findOne(-1)]);
      await until(() => eventsOf('wait').length === 2);
      held.open();
      expect([await many, await singles]).toEqual([rows([1, 2]), [...rows([2]), null]]);
      expect(await products.findOne(-1)).toBeNull();
      expect(db.queries).toEqual([[1], [-1, 2]]);
    });

    it('takes a cached NotFoundException for a missing row', async () => {
      const { products, db, cache } = await start();
      const missing = () => Promise.reject(new NotFoundException());
      await rejection(cache.getOrLoad(keyOf(1), missing, { ttl: '1h' }));
      expect(await products.findMany([1, 2])).toEqual(rows([2]));
      expect(db.queries).toEqual([[2]]);
    });

    it('gives the calls of one tick one run for each maxBatch ids, on a slot each', async () => {
      const { products, db, eventsOf } = await start({ maxBatch: 4 }, { maxConcurrentLoads: 1 });
      let [running, peak] = [0, 0];
      db.after = async (found) => {
        peak = Math.max(peak, ++running);
        await new Promise(setImmediate);
        return (running--, found);
      };
      const answers = await times(20, (index) => products.findMany([(index % 10) + 1]));
      expect(answers.flat()).toEqual(rows([...range(1, 10), ...range(1, 10)]));
      expect(answers[0]![0]).not.toBe(answers[10]![0]);
      expect(sorted(db.queries.flat())).toEqual(range(1, 10));
      expect([eventsOf('load').map(({ batchSize }) => batchSize), peak]).toEqual([[4, 4, 2], 1]);
    });

    it('fills a run with the ids of other ticks that queue for a slot', async () => {
      const shop = await start({ maxBatch: 3 }, { maxConcurrentLoads: 1 });
      const { products, db, cache, eventsOf } = shop;
      const held = db.holdNext();
      const answers = [products.findMany([1])];
      await held.reached;
      for (const ids of [[2], [3], [4, 5], [6]]) {
        answers.push(products.findMany(ids));
        await until(() => eventsOf('wait').some(({ key }) => key === keyOf(ids[0]!)));
      }
      // An id is claimed only once its run has a slot.
      const entries = await times(2, (index) => cache.inspect(keyOf(index + 1)));
      expect(entries.map(({ loading }) => loading)).toEqual([true, false]);
      held.open();
      expect((await Promise.all(answers)).flat()).toEqual(rows(range(1, 6)));
      expect(sorted(db.queries.map(({ length }) => length))).toEqual([1, 2, 3]);
    });

    it.each([
      ['evict', 2],
      ['evictTags', 2],
      ['expire', 2],
      ['set', undefined],
    ] as const)('stores all ids but the one that %s overtakes', async (operation, reloaded) => {
      const tags = (id: number) => [keyOf(id)];
      const { products, db, cache } = await start({ tags });
      const held = db.holdNext();
      const early = products.findMany([1, 2, 3]);
      await held.reached;
      db.price = 2;
      if (operation !== 'set') await cache[operation](keyOf(2));
      else await cache.set(keyOf(2), rows([2], 2)[0], { ttl: '1h', tags: tags(2) });
      held.open();
      await early;
      expect((await products.findMany([1, 2, 3])).map(({ price }) => price)).toEqual([1, 2, 1]);
      expect(db.queries.slice(1)).toEqual(reloaded ? [[reloaded]] : []);
    });

    it('gives a call that began after an eviction a new load of that id alone', async () => {
      const { products, db, cache } = await start();
      const held = db.holdNext();
      const early = products.findMany([1, 2]);
      await held.reached;
      db.price = 2;
      await cache.evict(keyOf(2));
      const late = products.findMany([1, 2]);
      await until(() => db.queries.length === 2);
      held.open();
      expect([await early, await late]).toEqual([rows([1, 2]), [...rows([1]), ...rows([2], 2)]]);
      expect(db.queries).toEqual([[1, 2], [2]]);
    });

    it("does not give a run's NotFoundException to a findOne that waits for it", async () => {
      const { products, db, eventsOf } = await start();
      const held = db.holdNext();
      const many = rejection(products.findMany([1, -1]));
      await held.reached;
      const one = products.findOne(1);
      await until(() => eventsOf('wait').length === 1);
      held.fail(new NotFoundException());
      expect([await many, await one]).toEqual([expect.any(NotFoundException), ...rows([1])]);
    });

    it.each([DOWN, new NotFoundException(), new ForbiddenException()])(
      'caches nothing of a run that throws %p',
      async (error) => {
        const { products, db } = await start();
        db.failWith(error);
        const errors = await times(2, (index) => rejection(products.findMany([index + 1, 3])));
        expect(errors).toEqual([error, error]);
        db.after = (found) => found;
        expect(await products.findMany([1, 2, 3])).toEqual(rows([1, 2, 3]));
        expect(db.queries.at(-1)).toEqual([1, 2, 3]);
      },
    );

    it('lets nested calls load the ids that are busy, even on one slot', async () => {
      const { products, db, cache } = await start({}, { maxConcurrentLoads: 1 });
      // Each row has the one before it as its parent.
      db.after = async (found: Row[]) => {
        const ids = found.map(({ id }) => id - 1).filter((id) => id > 0);
        expect(await products.findMany(ids)).toEqual(rows(ids));
        return found;
      };
      expect(await products.findMany([3, 4])).toEqual(rows([3, 4]));
      expect((await cache.peek(keyOf(1)))?.value).toEqual(rows([1])[0]);
    });
  });

  describe('with expired entries', () => {
    async function startExpired(policy: Policy) {
      const shop = await open(policy);
      await shop.products.findMany([1, 2, 3]);
      await shop.cache.expire([keyOf(1), keyOf(2)]);
      shop.db.price = 2;
      const prices = async (ids = [1, 2, 3]) =>
        (await shop.products.findMany(ids)).map(({ price }) => price);
      return { ...shop, prices };
    }

    it('mutex waits for one run', async () => {
      const { prices, db } = await startExpired({});
      expect(await prices()).toEqual([2, 2, 1]);
      expect(db.queries.slice(1)).toEqual([[1, 2]]);
    });

    it('logical-expire serves them, and refreshes them in one run', async () => {
      const { prices, db, eventsOf } = await startExpired({ strategy: 'logical-expire' });
      const held = db.holdNext();
      expect(await times(2, (index) => prices([index + 1, 3]))).toEqual([
        [1, 1],
        [1, 1],
      ]);
      await held.reached;
      held.open();
      await until(async () => String(await prices()) === '2,2,1');
      expect(db.queries.slice(1)).toEqual([[1, 2]]);
      expect(eventsOf('load')[1]).toMatchObject({ background: true, batchSize: 2 });
    });

    it('logical-expire drops a row that its refresh no longer finds', async () => {
      const { prices, db } = await startExpired({ strategy: 'logical-expire' });
      db.after = (found: Row[]) => found.filter(({ id }) => id !== 1);
      await until(async () => String(await prices()) === '2,1');
      expect(db.queries).toHaveLength(2);
    });

    it('staleIfError serves them when the run fails, and fallback answers for the rest', async () => {
      const fallback = (error: unknown, id: number) =>
        error === DOWN && id === 4 ? { id, price: 0 } : null;
      const { prices, db, cache } = await startExpired({ staleIfError: true, fallback });
      db.failWith(DOWN);
      expect(await prices([1, 2, 3, 4, 5])).toEqual([1, 1, 1, 0]);
      expect(await cache.peek(keyOf(4))).toBeUndefined();
    });

    it('an error that isAnswer picks out is not masked', async () => {
      const policy = { staleIfError: true, isAnswer: (error: unknown) => error === DOWN };
      const { prices, db } = await startExpired(policy);
      db.failWith(DOWN);
      expect(await rejection(prices())).toBe(DOWN);
    });
  });

  describe('options', () => {
    it('ttl gets one row, and emptyTtl is for the ids that were left out', async () => {
      const ttl = ({ id }: Row) => (id === 1 ? 0 : '1h');
      const { products, db } = await open({ ttl, emptyTtl: 0 });
      await products.findMany([1, 2, -1]);
      expect(await products.findMany([1, 2, -1])).toEqual(rows([1, 2]));
      expect(db.queries[1]).toEqual([-1, 1]);
    });

    it('key and tags get one id and the other arguments, which keep runs apart', async () => {
      const { products, db, cache } = await open({
        key: (id, { locale }) => `${locale}:${id}`,
        tags: (id, { locale }) => [locale, keyOf(id)],
      });
      db.after = (found: Row[], { locale }) => found.map((row) => ({ ...row, locale }));
      const query = { locale: '' };
      const ask = () =>
        times(4, async (index) => {
          query.locale = index % 2 ? 'de' : 'en';
          return (await products.findMany([index + 1], query))[0];
        });
      expect(await ask()).toMatchObject(['en', 'de', 'en', 'de'].map((locale) => ({ locale })));
      await cache.evictTags(['de', keyOf(1)]);
      await ask();
      expect(db.queries.map(String).sort()).toEqual(['1', '1,3', '2,4', '2,4']);
    });

    it('scopes share neither entries nor runs, and a run has the context of its scope', async () => {
      const tenant = new AsyncLocalStorage<string>();
      const { products, db } = await open({}, { scope: () => tenant.getStore() });
      db.after = (found: Row[]) => found.map((row) => ({ ...row, of: tenant.getStore() }));
      const ask = (index: number) => tenant.run('ab'[index % 2]!, () => products.findMany([1, 2]));
      const owners = [...'aabbaabb'].map((of) => ({ of }));
      expect((await times(4, ask)).flat()).toMatchObject(owners);
      expect((await times(4, ask)).flat()).toMatchObject(owners);
      expect(db.queries).toHaveLength(2);
    });

    it('refreshAhead refreshes in one run', async () => {
      const { products, db, eventsOf } = await open({ refreshAhead: 3_599_999, jitter: 0 });
      await products.findMany([1, 2, 3]);
      // An entry is due when it is a millisecond old.
      await sleep(20);
      await products.findMany([1, 2, 3]);
      await until(() => eventsOf('load').length === 2);
      expect(db.queries[1]).toEqual([1, 2, 3]);
      expect(eventsOf('load')[1]).toMatchObject({ background: true });
    });

    it('renew extends each entry with no run', async () => {
      const { products, db, eventsOf } = await open({ renew: { below: '1h', maxAge: '9h' } });
      await products.findMany([1, 2, 3]);
      await products.findMany([1, 2, 3]);
      await until(() => eventsOf('renew').length === 3);
      expect(db.queries).toHaveLength(1);
    });

    it('loadTimeout aborts the run, and frees its ids', async () => {
      const { products, db, cache } = await open({ loadTimeout: 20 });
      let signal: AbortSignal | undefined;
      db.after = () => ((signal = cache.loadSignal), gate().pass());
      expect(await rejection(products.findMany([1, 2]))).toMatchObject({
        code: 'CACHE_LOAD_TIMEOUT',
      });
      expect(signal?.aborted).toBe(true);
      db.after = (found) => found;
      expect(await products.findMany([1, 2])).toEqual(rows([1, 2]));
    });

    it('waitTimeout ends the wait for a busy id, and the others are loaded', async () => {
      const { products, db, cache } = await open({ waitTimeout: 0 });
      const held = db.holdNext();
      const first = products.findMany([1]);
      await held.reached;
      expect(await rejection(products.findMany([1, 2]))).toMatchObject({
        code: 'CACHE_WAIT_TIMEOUT',
        key: keyOf(1),
      });
      await until(() => cache.peek(keyOf(2)));
      held.open();
      expect(await first).toEqual(rows([1]));
    });

    it('memoryTtl and immutable share one frozen row, until it is evicted', async () => {
      const { products, cache, db } = await open({ memoryTtl: '1h', immutable: true });
      await until(async () => (await products.findMany([1, 2]), cache.stats().memoryHits > 1));
      const [one, same] = (await times(2, () => products.findMany([1]))).flat();
      expect([one === same, Object.isFrozen(one)]).toEqual([true, true]);
      await cache.evict(keyOf(2));
      await products.findMany([1, 2]);
      expect(db.queries).toEqual([[1, 2], [2]]);
    });

    it('types keeps entities, and a row of an unlisted class spoils no other', async () => {
      class Product {
        readonly seen = new Date(0);
        constructor(readonly id: number) {}
      }
      class Unlisted extends Product {}
      const { products, db, logs } = await open({ types: [Product] });
      db.after = (found: Row[]) => found.map(({ id }) => new (id === 2 ? Unlisted : Product)(id));
      const expected = [new Product(1), new Unlisted(2), new Product(3)];
      expect(await products.findMany([1, 2, 3])).toStrictEqual(expected);
      expect(await products.findMany([1, 2, 3])).toStrictEqual(expected);
      expect(db.queries).toEqual([[1, 2, 3], [2]]);
      expect(logs.filter(({ message }) => message.includes('Unlisted'))).toHaveLength(1);
    });

    it('resultTags gets one row, and evicts only the rows that named the tag', async () => {
      const { products, db, cache } = await open({ resultTags: ({ id }) => [`odd:${id % 2}`] });
      await products.findMany([1, 2, 3, -1]);
      await cache.evictTags('odd:1');
      expect(await products.findMany([1, 2, 3, -1])).toEqual(rows([1, 2, 3]));
      expect(db.queries.slice(1)).toEqual([[1, 3]]);
    });
  });

  it('getOrLoadMany loads the missing keys, and shares entries with getOrLoad', async () => {
    const { cache } = await open();
    const single = { ttl: '1h', tags: (key: string) => [key], scope: 'tenant' };
    const policy = { ...single, maxBatch: 2 };
    const asked: string[][] = [];
    const load = async (missing: string[], { signal }: { signal: AbortSignal }) => {
      asked.push(missing);
      expect(signal.aborted).toBe(false);
      return new Map(missing.filter((key) => key !== 'none').map((key) => [key, key.length - 1]));
    };
    await cache.getOrLoad('b', async () => 7, single);
    const keys = ['c', 'none', 'b', 'aa', 'c'];
    const expected = Object.entries({ c: 0, b: 7, aa: 1 });
    expect([...(await cache.getOrLoadMany(keys, load, policy))]).toEqual(expected);
    await cache.evictTags('aa');
    expect([...(await cache.getOrLoadMany(keys, load, policy))]).toEqual(expected);
    expect(asked.map(({ length }) => length).sort()).toEqual([1, 1, 2]);
    expect(asked.flat().sort()).toEqual(['aa', 'aa', 'c', 'none']);
    expect(await cache.getOrLoad('none', async () => 7, single)).toBeNull();
  });
});

describe.each([STORES[0]!, CLUSTER])('Two apps with a batch method on %s', (name, source) => {
  const common = name === 'Cluster' ? { namespace: 'shared' } : {};
  if (name === 'Cluster') beforeEach(() => cluster.keepOnlyLedgers());

  function startTwo(policy?: Policy) {
    const namespace = uniqueNamespace();
    const start = () => startBatches({ redis: source(), namespace, ...common }, policy);
    return Promise.all([start(), start()]);
  }

  it('loads what it has won before it waits for the ids that another app loads', async () => {
    const [a, b] = await startTwo();
    const held = a.db.holdNext();
    const first = a.products.findMany([1, 2]);
    await held.reached;
    const second = b.products.findMany([4, 2, 3, 1]);
    await until(() => a.cache.peek(keyOf(3)));
    held.open();
    expect([await first, await second]).toEqual([rows([1, 2]), rows([4, 2, 3, 1])]);
    expect(b.db.queries).toEqual([[3, 4]]);
  });

  it('takes over the ids of a run that failed in another app', async () => {
    const [a, b] = await startTwo();
    const held = a.db.holdNext();
    const first = a.products.findMany(range(1, 300)).catch(() => 'failed');
    await held.reached;
    const second = b.products.findMany(range(1, 300));
    await until(() => b.eventsOf('wait').length === 300);
    held.fail(new Error('The database is down.'));
    expect([await first, await second]).toEqual(['failed', rows(range(1, 300))]);
    expect(sorted(b.db.queries.flat())).toEqual(range(1, 300));
  });

  it('does not store a nested load of an id that another app holds', async () => {
    const [a, b] = await startTwo();
    const held = a.db.holdNext();
    const first = a.products.findMany([1]);
    await held.reached;
    b.db.after = async (found: Row[]) =>
      found[0]!.id === 1 ? found : (await b.products.findMany([1]), found);
    await b.products.findMany([2]);
    expect([b.db.queries, await b.cache.peek(keyOf(1))]).toEqual([[[2], [1]], undefined]);
    held.open();
    await first;
  });

  it('loads 1,200 ids in runs of 500', async () => {
    const [{ products, db }] = await startTwo({ tags: (id) => ['products', keyOf(id)] });
    expect(await products.findMany(range(1, 1_200))).toEqual(rows(range(1, 1_200)));
    expect(await products.findMany(range(1, 1_200))).toEqual(rows(range(1, 1_200)));
    expect(sorted(db.queries.map(({ length }) => length))).toEqual([200, 500, 500]);
  });
});

describe('A batch method while Redis is away', () => {
  it.each(['kill', 'freeze'] as const)('still shares runs after a %s', async (fault) => {
    const server = await RedisServer.start();
    const options = { redis: server.url, redisTimeout: 600, maxConcurrentLoads: 1 };
    const { products, db, cache } = await startBatches(options, { maxBatch: 10 });
    await until(() => !cache.stats().degraded);
    await server[fault]();

    for (const round of [1, 2]) {
      const answers = await times(40, (index) => products.findMany([(index % 20) + 1, -1]));
      expect(answers.flat()).toEqual(rows([...range(1, 20), ...range(1, 20)]));
      // One of them confirms that -1 has no row.
      expect(db.queries).toHaveLength(4 * round);
    }

    await (fault === 'kill' ? server.restart() : server.thaw());
    await until(async () => (await products.findMany([1, 2]), cache.stats().hits > 0));
  });

  // Last, as the shard stays dead.
  it('answers and stores the ids of the shards that are left', async () => {
    await cluster.keepOnlyLedgers();
    const { products, db, cache } = await startBatches({
      redis: cluster.client(),
      namespace: 'shared',
      redisTimeout: 600,
    });
    await cluster.primaries[0]!.kill();
    const lost = range(1, 30).filter((id) => cluster.primaryOf(keyOf(id)) === 0);

    await until(async () => {
      expect(await products.findMany(range(1, 30))).toEqual(rows(range(1, 30)));
      return String(db.queries.at(-1)) === String(lost);
    });
    expect(cache.stats().hits).toBeGreaterThanOrEqual(30 - lost.length);
  });
});
