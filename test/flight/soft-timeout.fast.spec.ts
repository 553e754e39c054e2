import { describe, expect, it, jest } from '@jest/globals';
import { gate, track } from '../support/async.js';
import { advance, settle, useFakeClock } from '../support/clock.js';
import { SHAPES, type Shop, startShop } from '../support/shop.js';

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
