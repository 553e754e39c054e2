import { describe, expect, it } from '@jest/globals';
import { CacheLoadTimeoutError, CacheWaitTimeoutError } from 'nestjs-cache-guard';
import { type Subject, firstValueFrom } from 'rxjs';
import { Store } from '../../lib/store/store.interface.js';
import { startApp } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { HOUR, startAging } from '../support/clock.js';
import { Database, Origin, range } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { QUICK, SHAPES, startShops } from '../support/shop.js';
import { onEachStore, server, startCache, useRedis } from '../support/stores.js';

useRedis();

const logical = { strategy: 'logical-expire' } as const;

onEachStore('maxConcurrentLoads', startAging, (start) => {
  const withOneSlot = () => start({ maxConcurrentLoads: 1, defaults: { ttl: HOUR } });

  /** An app whose only slot is taken until `free` is called. `read` notes its loads in `order`. */
  async function withSlotTaken() {
    const app = await withOneSlot();
    const query = gate();
    const blocker = app.cache.getOrLoad('blocker', query.pass);
    await query.reached;
    const order: string[] = [];
    const read = (key: string, policy = {}) =>
      app.cache.getOrLoad(key, async () => (order.push(key), 'loaded'), policy);
    return { ...app, order, read, free: () => (query.open(), blocker) };
  }

  it('runs that many loads at once and no more, and each key once', async () => {
    const { cache } = await start({ maxConcurrentLoads: 5, defaults: { ttl: HOUR } });
    let [running, peak] = [0, 0];
    const load = async (key: number) => {
      peak = Math.max(peak, ++running);
      await Promise.all([until(() => peak >= 5), sleep(2)]);
      running--;
      return key;
    };
    const keys = Array.from({ length: 400 }, (_, call) => call % 200);
    const values = keys.map((key) => cache.getOrLoad(`${key}`, () => load(key)));
    expect(await Promise.all(values)).toEqual(keys);
    expect([peak, cache.stats().loads]).toEqual([5, 200]);
  });

  it('gives a call that queues a value that is set meanwhile', async () => {
    const { cache, free } = await withSlotTaken();
    const queued = cache.getOrLoad('k', async () => 'loaded');
    await until(() => cache.stats().waits === 1);
    await cache.set('k', 'warmed');
    expect(await queued).toBe('warmed');
    await free();
  });

  it.each(['evict', 'expire'] as const)(
    '%s does not cost a queued call its place',
    async (operation) => {
      const { cache, free } = await withSlotTaken();
      await cache.set('first', 'old');
      await cache.expire('first');
      const order: string[] = [];
      const call = (key: string) => cache.getOrLoad(key, async () => order.push(key));
      const calls = [call('first'), call('second')];
      await until(() => cache.stats().waits === 2);

      await cache[operation]('first');
      await free();
      await Promise.all(calls);
      expect(order).toEqual(['first', 'second']);
    },
  );

  it('serves waiting callers in the order in which they came', async () => {
    const { read, order, free, waiting } = await withSlotTaken();
    const keys = ['d', 'a', 'e', 'c', 'b'];
    const calls = [];
    for (const key of keys) await waiting(calls.push(read(key)));
    await Promise.all([free(), ...calls]);
    expect(order).toEqual(keys);
  });

  it('does not hold up hits or stale values', async () => {
    const { cache, read, free } = await withSlotTaken();
    await times(2, (key) => cache.set(`${key}`, 'stored', logical));
    await cache.expire('1');
    expect(await times(2, (key) => read(`${key}`, logical))).toEqual(['stored', 'stored']);
    await free();
  });

  it('lets callers go before a refresh that came first', async () => {
    const { cache, read, order, free, waiting, stored } = await withSlotTaken();
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);
    const calls = [read('a'), read('b')];
    await waiting(2);

    await Promise.all([free(), ...calls, stored('stale', 'loaded')]);
    expect(order).toEqual(['a', 'b', 'stale']);
  });

  it('keeps a queued refresh when the notice of its own expiry comes late', async () => {
    const { cache, module, read, free, stored } = await withSlotTaken();
    const notices = module.get(Store).notices$ as Subject<unknown>;
    await cache.set('stale', 'old', logical);
    const notice = firstValueFrom(notices);
    await cache.expire('stale');
    await read('stale', logical);
    // Notices have a connection of their own, so a read's reply can overtake one.
    notices.next(await notice);

    await Promise.all([free(), stored('stale', 'loaded')]);
    expect(cache.stats().loads).toBe(2);
  });

  it('runs no queued refresh of a key that has got a new value', async () => {
    const { cache, read, order, free, catchUp } = await withSlotTaken();
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);

    await cache.set('stale', 'new', logical);
    await free();
    await catchUp();

    expect([await read('stale', logical), order]).toEqual(['new', []]);
  });

  it("does not put a caller at the back because its key's refresh is there", async () => {
    const { cache, read, order, free, waiting } = await withSlotTaken();
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);
    const calls = [read('stale'), read('later')];
    await waiting(2);

    await Promise.all([free(), ...calls]);
    expect(order).toEqual(['stale', 'later']);
  });

  it.each([0, 30])('gives stale, fallback or 503 after a waitTimeout of %d', async (timeout) => {
    const { cache, read, order, free } = await withSlotTaken();
    const policy = { waitTimeout: timeout, staleIfError: true };
    const withFallback = { ...policy, fallback: () => 'fallback' };
    await cache.set('stale', 'old', policy);
    await cache.expire('stale');

    expect(await read('stale', withFallback)).toBe('old');
    expect(await read('cold', withFallback)).toBe('fallback');
    const error = await rejection(read('cold', policy));
    expect(error).toBeInstanceOf(CacheWaitTimeoutError);
    expect([error.getStatus(), error.key]).toEqual([503, 'cold']);
    expect(error.message).toContain('load slot');

    await free();
    await read('next');
    expect(order).toEqual(['next']);
  });

  it('with a waitTimeout of 0, loads whenever a slot is free', async () => {
    const { cache } = await withOneSlot();
    for (let key = 0; key < 20; key++) {
      expect(await cache.getOrLoad(`${key}`, async () => key, { waitTimeout: 0 })).toBe(key);
    }
    expect(cache.stats().waits).toBe(0);
  });

  it('keeps the place of a caller when the first caller of its key gives up', async () => {
    const { read, order, free } = await withSlotTaken();
    const impatient = rejection(read('shared', { waitTimeout: 20 }));
    const calls = [read('shared'), read('later')];
    expect(await impatient).toBeInstanceOf(CacheWaitTimeoutError);
    await Promise.all([free(), ...calls]);
    expect(order).toEqual(['shared', 'later']);
  });

  it('gets its slot back from a load that fails, or runs past loadTimeout', async () => {
    const { cache } = await withOneSlot();
    const query = gate();
    const failed = rejection(cache.getOrLoad('failed', new Origin(new Error('Down')).load));
    const hung = rejection(cache.getOrLoad('hung', query.pass, { loadTimeout: 30 }));
    expect(await cache.getOrLoad('next', async () => 'loaded')).toBe('loaded');
    expect([(await failed).message, await hung]).toEqual([
      'Down',
      expect.any(CacheLoadTimeoutError),
    ]);

    // Its late end must not give the slot back a second time.
    query.open();
    const [first, second] = [gate(), gate()];
    const holder = cache.getOrLoad('first', first.pass);
    await first.reached;
    await rejection(cache.getOrLoad('second', second.pass, { waitTimeout: 0 }));
    first.open();
    await holder;
  });

  it('runs nested loads on the one slot, in depth and side by side', async () => {
    const { cache } = await withOneSlot();
    const leaves = gate();
    const tree = (key: string): Promise<number> =>
      cache.getOrLoad(key, async () => {
        if (key.length === 3) return leaves.pass().then(() => 1);
        const [left, right] = await times(2, (side) => tree(`${key}${side}`));
        return left! + right!;
      });
    const root = tree('r');
    await until(() => leaves.arrivals === 4);
    leaves.open();
    expect(await root).toBe(4);
  });

  it('runs a nested load whose key another caller has already queued', async () => {
    const { cache, waiting } = await withOneSlot();
    const [query, child] = [gate(), new Origin('child')];
    const parent = cache.getOrLoad('parent', async () => {
      await query.pass();
      return cache.getOrLoad('child', child.load, { waitTimeout: '10s' });
    });
    await query.reached;
    const other = cache.getOrLoad('child', child.load);
    await waiting(1);

    query.open();
    expect([await parent, await other, child.loads]).toEqual(['child', 'child', 1]);
  });

  it('keeps the slot for a nested load that outlives its parent', async () => {
    const { cache } = await withOneSlot();
    const query = gate();
    let child!: Promise<void>;
    await cache.getOrLoad('parent', async () => {
      child = cache.getOrLoad('child', query.pass);
      await query.reached;
    });
    const other = () => cache.getOrLoad('other', async () => 'loaded', { waitTimeout: 0 });
    expect(await rejection(other())).toBeInstanceOf(CacheWaitTimeoutError);
    query.open();
    await child;
    expect(await other()).toBe('loaded');
  });

  it("does not lend a load's slot to a refresh that it sets off", async () => {
    const { cache, stored } = await withOneSlot();
    const child = new Origin('new');
    await cache.set('child', 'old', logical);
    await cache.expire('child');
    const loadsMeanwhile = await cache.getOrLoad('parent', async () => {
      await cache.getOrLoad('child', child.load, logical);
      await cache.getOrLoad('sibling', async () => 'loaded');
      return child.loads;
    });
    expect(loadsMeanwhile).toBe(0);
    await stored('child', 'new');
  });
});

it('a call that queued during an outage stores its value if Redis is back by its turn', async () => {
  const own = await RedisServer.start();
  const { cache } = await startCache({ redis: own.url, redisTimeout: '1s', maxConcurrentLoads: 1 });
  const slot = gate();
  const holder = cache.getOrLoad('holder', slot.pass);
  await slot.reached;
  await own.kill();
  const queued = cache.getOrLoad('k', async () => 'row');
  await until(() => cache.stats().waits === 1);
  await own.restart();
  await until(() => !cache.stats().degraded);

  slot.open();
  await holder;
  expect(await queued).toBe('row');
  expect(await cache.peek('k')).toMatchObject({ value: 'row' });
});

describe.each([undefined, 20])('maxLoadsInOutage, with maxConcurrentLoads: %p', (limit) => {
  /** Reads of the keys `lost:…` get no answer, while Redis answers all else. */
  async function start() {
    const [relay, db, held] = [await Relay.start(server), new Database(), gate()];
    const limits = { maxLoadsInOutage: 3, maxConcurrentLoads: limit };
    const app = await startApp({ redis: relay.url, ...limits, defaults: { ttl: '1h' } });
    await app.cache.getOrLoad('connected', async () => 1);
    relay.errorFor = (command) => (command.includes('lost:') ? 'ERR not this key' : undefined);
    db.during = held.pass;
    const read = (id: number, policy = {}) =>
      app.cache.getOrLoad(`lost:${id}`, () => db.select([id]), policy);
    return { ...app, db, held, read };
  }

  it('limits the reads that gave up on a Redis that is not down, and no others', async () => {
    const { cache, db, held, read, eventsOf } = await start();
    const calls = times(30, (id) => read(id));
    await until(() => eventsOf('wait').length + db.running === 30);
    expect(await cache.getOrLoad('other', async () => 'loaded')).toBe('loaded');
    held.open();
    await calls;
    expect([db.peak, db.queries.length, eventsOf('degraded')]).toEqual([3, 30, []]);
  });

  it('loses no place to calls that leave the queue', async () => {
    const { db, held, read } = await start();
    const first = times(3, (id) => read(id));
    await until(() => db.running === 3);
    const errors = await times(10, (id) => rejection(read(10 + id, { waitTimeout: 0 })));
    expect(errors).toMatchObject(Array(10).fill({ code: 'CACHE_WAIT_TIMEOUT' }));
    held.open();
    await first;

    const next = gate();
    db.during = next.pass;
    const calls = Promise.all(range(20, 3).map((id) => read(id)));
    await until(() => db.running === 3);
    next.open();
    await calls;
  });
});

describe.each(SHAPES)('maxLoadsInOutage, on a method for %s', (shape) => {
  it.each([{ maxConcurrentLoads: 6 }, {}])('holds only while Redis is away: %j', async (limit) => {
    const options = { ...QUICK, ...limit, maxLoadsInOutage: 2 };
    const { find, db, stop, resume, counts } = await startShops(1, shape, {}, options);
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

it('drops refreshes past 1,000 waiting ones, of the scope that has filled the queue, and serves their stale values', async () => {
  const app = await startAging({ redis: 'in-process', maxConcurrentLoads: 1 });
  const { cache, eventsOf } = app;
  const policyOf = (key: string) => ({ ...logical, scope: key === 'late' ? 'b' : 'a' });
  const keys = [...range(0, 1_009).map(String), 'late'];
  await Promise.all(keys.map((key) => cache.set(key, 'old', policyOf(key))));
  app.skip(HOUR);
  const slot = gate();
  const holder = cache.getOrLoad('holder', slot.pass);
  await slot.reached;

  const order: string[] = [];
  const read = (key: string) =>
    cache.getOrLoad(key, async () => (order.push(key), 'new'), policyOf(key));
  expect(new Set(await Promise.all(keys.map(read)))).toEqual(new Set(['old']));

  expect(eventsOf('error').map(({ phase }) => phase)).toEqual(Array(10).fill('refresh'));
  slot.open();
  await holder;
  await until(() => order.length === 1_000);
  expect(order.slice(0, 2)).toEqual(['0', 'late']);
});
