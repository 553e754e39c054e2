import { describe, expect, it, jest } from '@jest/globals';
import { ForbiddenException } from '@nestjs/common';
import { CacheLoadRefusedError, CacheLoadTimeoutError } from 'nestjs-cache-guard';
import { gate } from '../support/async.js';
import {
  advance,
  range,
  settle,
  type Shop,
  SHAPES,
  startShop,
  track,
  useFakeClock,
} from './harness.js';

useFakeClock();

const DOWN = new Error('The database is down.');
const fail = () => Promise.reject(DOWN);
const OLD = { id: 1, price: 10 };
const NEW = { id: 1, price: 11 };

/** Id 1 has an expired entry, with the old price. */
async function expire(shop: Shop) {
  await shop.find(1);
  jest.advanceTimersByTime(61_000);
  shop.db.prices.set(1, 11);
  shop.db.queries.length = 0;
  return shop;
}

describe.each(SHAPES)('softTimeout, on a method for %s', (shape) => {
  async function start(options = {}, policy = {}) {
    const shop = await expire(await startShop(shape, { softTimeout: '200ms', ...policy }, options));
    const slow = gate();
    shop.db.during = slow.pass;
    return { ...shop, slow };
  }

  it('gives each call the stale value after that long, and stores the one load', async () => {
    const { find, slow, db, counts, eventsOf, logs } = await start();
    const first = track(find(1));
    await advance(100);
    const second = track(find(1));
    await advance(99);
    expect(first).toEqual({});
    await advance(1);
    expect([first, second]).toEqual([{ value: OLD }, {}]);
    await advance(100);
    expect(second).toEqual({ value: OLD });

    slow.open();
    await settle();
    expect(await find(1)).toEqual(NEW);
    expect(db.queries).toEqual([[1]]);
    expect(counts()).toMatchObject({ staleHits: 2, errors: 0 });
    expect(eventsOf('stale')).toHaveLength(2);
    expect(logs).toEqual([
      { level: 'warn', message: expect.stringContaining('softTimeout (200 ms)') },
    ]);
  });

  it('gives the new value if the load is in time', async () => {
    const { find, slow, counts } = await start();
    const call = track(find(1));
    await advance(199);
    slow.open();
    await advance(1_000);
    expect([call, counts().staleHits, counts().loads]).toEqual([{ value: NEW }, 0, 2]);
  });

  it('keeps a load that only queues, though its caller has its answer', async () => {
    const { find, slow, db } = await start({ maxConcurrentLoads: 1 });
    void find(2);
    await settle();
    const call = track(find(1));
    await advance(200);
    expect(call).toEqual({ value: OLD });
    slow.open();
    await settle();
    expect(db.queries).toEqual([[2], [1]]);
    expect(await find(1)).toEqual(NEW);
  });

  it('waits on if there is no stale value, or it is evicted meanwhile', async () => {
    const { find, slow, cache } = await start();
    const calls = [track(find(1)), track(find(2))];
    await advance(100);
    await cache.evict('product:1');
    await advance(1_000);
    expect(calls).toEqual([{}, {}]);
    slow.open();
    await settle();
    expect(calls).toMatchObject([{ value: NEW }, { value: { id: 2 } }]);
  });

  it('gives no value that is past staleTtl by then', async () => {
    const { find } = await start({}, { staleTtl: '1100ms' });
    const call = track(find(1));
    await advance(1_000);
    expect(call).toEqual({});
  });

  it('reports a load that fails after its callers have gone', async () => {
    const { find, slow, logs, counts } = await start();
    void find(1);
    await advance(200);
    slow.fail(DOWN);
    await settle();
    expect(counts().errors).toBe(1);
    expect(logs.at(-1)!.message).toContain(DOWN.message);
  });

  it('masks a quick failure too, unless staleIfError is false', async () => {
    const masking = await start();
    masking.db.during = fail;
    expect(await masking.find(1)).toEqual(OLD);
    const strict = await start({}, { staleIfError: false });
    strict.db.during = fail;
    await expect(strict.find(1)).rejects.toBe(DOWN);
  });
});

describe.each(SHAPES)('breaker, on a method for %s', (shape) => {
  const breaker = { failures: 2, openFor: '10s' };
  const REFUSED = { code: 'CACHE_LOAD_REFUSED', reason: 'breaker' };

  async function trip({ db, find }: Shop) {
    db.during = fail;
    for (const id of [4, 5]) await find(id).catch(() => {});
    db.queries.length = 0;
  }

  it('opens after failures in a row, lets one load try for each openFor, and closes', async () => {
    const shop = await startShop(shape, { breaker });
    const { find, db, eventsOf, counts, method, logs } = shop;
    await trip(shop);
    await expect(find(1)).rejects.toBeInstanceOf(CacheLoadRefusedError);

    for (const trials of [1, 2]) {
      await advance(9_999, 10_000);
      await expect(find(1)).rejects.toMatchObject({ ...REFUSED, key: 'product:1' });
      await advance(1);
      const slow = gate();
      db.during = slow.pass;
      const trial = track(find(1));
      await settle();
      await expect(find(2)).rejects.toMatchObject(REFUSED);
      slow.fail(DOWN);
      await settle();
      expect([trial.error, db.queries.length]).toEqual([DOWN, trials]);
    }

    db.during = () => {};
    await advance(10_000, 10_000);
    expect([await find(1), await find(2)]).toMatchObject([{ id: 1 }, { id: 2 }]);
    expect(eventsOf('breaker')).toEqual(
      ['open', 'closed'].map((state) => ({ type: 'breaker', method, state })),
    );
    expect(counts().refusals).toBe(5);
    expect(eventsOf('refused')).toHaveLength(5);
    expect(logs.map(({ message }) => message)).toEqual([
      `${method} keeps failing, so its breaker is open.`,
      `${method} works, so its breaker is closed.`,
    ]);
  });

  it('lets one load try when many calls come at once, and counts each refused call', async () => {
    const shop = await startShop(shape, { breaker });
    await trip(shop);
    await advance(10_000, 10_000);
    const signals = range(0, 10).map(() => new AbortController().signal);
    const calls = range(0, 20).map((index) =>
      track(shop.find(100 + (index % 10), signals[index % 10])),
    );
    await settle();
    expect(shop.db.queries).toHaveLength(1);
    expect(calls.filter(({ error }) => error.reason === 'breaker')).toHaveLength(18);
    expect(shop.counts().refusals).toBe(18);
  });

  it('counts neither failures with a success between them, nor answers, nor aborts', async () => {
    const { find, db, eventsOf } = await startShop(shape, { breaker });
    const controller = new AbortController();
    const abort = () => (controller.abort(), fail());
    const forbid = () => Promise.reject(new ForbiddenException());
    for (const [id, during] of [fail, () => {}, fail, forbid, forbid, fail, abort].entries()) {
      db.during = during;
      await find(100 + id, controller.signal).catch(() => {});
    }
    expect([db.queries.length, eventsOf('breaker')]).toEqual([7, []]);
  });

  it('counts a load that hangs, and refuses what queued behind it', async () => {
    const policy = { breaker: { ...breaker, failures: 1 }, loadTimeout: '1s' };
    const { find, db } = await startShop(shape, policy, { maxConcurrentLoads: 1 });
    db.during = gate().pass;
    const first = track(find(1));
    await settle();
    const second = track(find(2));
    await advance(1_000);
    expect(first.error).toBeInstanceOf(CacheLoadTimeoutError);
    expect([second.error, db.queries]).toMatchObject([REFUSED, [[1]]]);
  });

  it('counts a load that hangs on after its caller has aborted, and fails its other calls', async () => {
    const signalOf = (_id: unknown, signal?: AbortSignal) => signal;
    const policy = { breaker: { ...breaker, failures: 1 }, loadTimeout: '1s', signalOf };
    const { find, db, eventsOf } = await startShop(shape, policy);
    db.during = gate().pass;
    const client = new AbortController();
    const [, other] = [track(find(1, client.signal)), track(find(1))];
    await settle();
    client.abort();
    await advance(1_000);
    expect(eventsOf('breaker')).toMatchObject([{ state: 'open' }]);
    expect(other.error).toBeInstanceOf(CacheLoadTimeoutError);
  });

  it('leaves hits alone, and gives the stale value or else the fallback', async () => {
    const fallback = (error: any, id: number) => ({ id, price: error.reason });
    const shop = await expire(await startShop(shape, { breaker, staleIfError: true, fallback }));
    await shop.find(2);
    await trip(shop);
    const rows = await Promise.all([1, 2, 3].map((id) => shop.find(id)));
    expect(rows.map((row) => row!.price)).toEqual([10, 10, 'breaker']);
    expect(shop.db.queries).toEqual([]);
  });

  it('stops background refreshes, and is closed by one', async () => {
    const shop = await expire(await startShop(shape, { breaker, strategy: 'logical-expire' }));
    await trip(shop);
    shop.db.during = () => {};
    expect(await shop.find(1)).toEqual(OLD);
    await advance(10_000);
    expect(shop.db.queries).toEqual([]);

    expect(await shop.find(1)).toEqual(OLD);
    await settle();
    expect(await shop.find(1)).toEqual(NEW);
    expect(shop.eventsOf('breaker').at(-1)).toMatchObject({ state: 'closed' });
  });

  it('is not opened again by loads that began before it last opened', async () => {
    const shop = await startShop(shape, { breaker });
    const hanging = gate();
    shop.db.during = hanging.pass;
    for (const id of [100, 101]) await (track(shop.find(id)), settle());
    await trip(shop);
    shop.db.during = () => {};
    await advance(10_000);
    await shop.find(1);
    hanging.fail(DOWN);
    await settle();
    expect(await shop.find(2)).toMatchObject({ id: 2 });
  });

  it('is one for each method', async () => {
    const shop = await startShop(shape, { breaker });
    await trip(shop);
    shop.db.during = () => {};
    const other = shape === 'one id' ? shop.products.findMany([1]) : shop.products.findOne(1);
    expect([await other].flat()).toEqual([OLD]);
  });
});
