import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Database } from '../../sample-app/database/database.js';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { gate, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { holdReads, type Shop, startShop } from './shop.js';

describe("the live page's runs", () => {
  let shop: Shop;

  beforeAll(async () => {
    const redis = await RedisServer.start();
    const postgres = await PostgresServer.start();
    const servers = { DATABASE_URL: postgres.url, REDIS_URL: redis.url };
    shop = await startShop({ ...servers, MAX_CONCURRENT_LOADS: '2' });
  });

  const misses = async () => (await shop.get('/stats')).body.cache.misses;

  /** A run's last sample. */
  async function fire(scenario: string, variant: string, requests: number) {
    const response = await shop.request('POST', '/runs', { scenario, variant, requests });
    return JSON.parse((await response.text()).trim().split('\n').at(-1)!);
  }

  /** Holds the queries of a run's crowd until the gate opens. */
  function holdQueries() {
    const held = gate();
    const { pool } = shop.app.get(Database) as any;
    const connect = pool.connect.bind(pool);
    // The first is the run's own look at whether loads are taken.
    const spy = jest.spyOn(pool, 'connect').mockImplementationOnce(connect);
    spy.mockImplementation(() => held.pass().then(() => connect()));
    onCleanUp(() => (held.open(), spy.mockRestore()));
    return held;
  }

  it.each(['mutex', 'logical-expire'])(
    'count the one query of a stampede under %s, and none of other traffic',
    async (variant) => {
      let ended = false;
      const run = fire('stampede', variant, 30).finally(() => (ended = true));
      while (!ended) expect((await shop.get('/unguarded/1')).status).toBe(200);
      expect(await run).toMatchObject({ done: true, queries: 1, peak: 1, answered: 30, failed: 0 });
    },
  );

  it.each([
    ['unguarded', 6],
    ['guarded', 2],
  ])('find the peak of an avalanche that is %s, though it was cached', async (variant, peak) => {
    await times(6, (index) => shop.get(`/products/${index + 1}`));
    const held = holdQueries();
    const before = await misses();

    const run = fire('avalanche', variant, 6);
    await until(async () => held.arrivals === 6 || (await misses()) === before + 7);
    await until(() => held.arrivals >= peak);
    held.open();

    expect(await run).toMatchObject({ queries: 6, peak, answered: 6, failed: 0 });
  });

  it('batch the ids of an avalanche that queue', async () => {
    const held = holdQueries();
    const before = await misses();

    const run = fire('avalanche', 'batched', 20);
    await until(async () => (await misses()) === before + 21);
    held.open();

    expect(await run).toMatchObject({ answered: 20, failed: 0 });
    // One on each slot, and one for the queue, which the last id may be too late for.
    expect((await run).queries).toBeLessThanOrEqual(4);
  });

  it('take a 404 as the answer in a flood, and count no query for a refusal', async () => {
    const unguarded = await fire('flood', 'unguarded', 5);
    expect(unguarded).toMatchObject({ queries: 5, answered: 5, refused: 0, failed: 0 });

    const { queries, answered, refused, failed, ms } = await fire('flood', 'knownIds', 100);
    expect([answered, refused, failed]).toEqual([queries, 100 - queries, 0]);
    // Ten for each second that it touched, and the few that pass the filter by chance.
    expect(queries).toBeLessThanOrEqual(10 * Math.ceil(ms / 1000 + 1) + 5);
  });

  it('go one at a time, are never silent, and end when their client leaves', async () => {
    const held = holdReads(shop);
    const plan = { scenario: 'stampede', variant: 'mutex', requests: 3 };
    // The run is held at its first visit: only the client's leaving can end it.
    const first = (await shop.request('POST', '/runs', plan)).body!.getReader();
    await held.reached;
    await until(async () => /^\n+$/.test(Buffer.from((await first.read()).value).toString()));
    expect((await shop.send('POST', '/runs', plan)).status).toBe(409);

    await first.cancel();

    jest.mocked(shop.app.get(ProductRepository).find).mockRestore();
    await until(async () => (await fire('avalanche', 'unguarded', 1)).done);
  });

  it('wait for a breaker to close, and do not count its refusals against the guard', async () => {
    const find = jest.spyOn(shop.app.get(ProductRepository), 'find').mockRejectedValue(new Error());
    await times(20, (index) => shop.get(`/products/${index + 101}`));
    find.mockRestore();
    expect((await shop.get('/products/100')).body.code).toBe('CACHE_LOAD_REFUSED');

    expect(await fire('avalanche', 'guarded', 5)).toMatchObject({ answered: 5, refused: 0 });
  });
});
