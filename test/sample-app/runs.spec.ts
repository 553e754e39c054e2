import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Database } from '../../sample-app/database/database.js';
import { TABLE } from '../../sample-app/products/product.js';
import { CHANGED_ROW } from '../../sample-app/live/scenarios.js';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { gate, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { holdReads, shortenScenarios, type Shop, startShop } from './shop.js';

describe("the live page's runs", () => {
  let postgres: PostgresServer;
  let shop: Shop;

  beforeAll(async () => {
    shortenScenarios();
    const redis = await RedisServer.start();
    postgres = await PostgresServer.start();
    const servers = { DATABASE_URL: postgres.url, REDIS_URL: redis.url };
    shop = await startShop({ ...servers, MAX_CONCURRENT_LOADS: '2' });
  });

  const misses = async () => (await shop.get('/stats')).body.cache.misses;

  /** A run's last sample. */
  async function fire(scenario: string, variant: string, requests: number) {
    return (await shop.fire({ scenario, variant, requests })).at(-1);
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

  it('drop the queries that still wait for a connection when their client leaves', async () => {
    const held = holdQueries();
    const client = new AbortController();
    const plan = { scenario: 'avalanche', variant: 'unguarded', requests: 5 };
    const find = jest.spyOn(shop.app.get(ProductRepository), 'find');
    onCleanUp(() => find.mockRestore());
    await shop.request('POST', '/runs', plan, client.signal);
    await until(() => held.arrivals === 5);

    client.abort();

    await until(() => find.mock.calls.slice(1).every(([, signal]) => signal!.aborted));
    held.open();
    const ends = await Promise.allSettled(find.mock.results.slice(1).map(({ value }) => value));
    expect(ends.map(({ status }) => status)).toEqual(Array(5).fill('rejected'));
  });

  it('show one write to both caches, and take a still newer price as new', async () => {
    const { priceCents } = (await shop.get('/unguarded/7')).body;
    // Long enough for both writes to be seen.
    const replaced = jest.replaceProperty(CHANGED_ROW, 'arrivalMs', 1_500);
    onCleanUp(() => replaced.restore());
    const sql = await postgres.client();
    const undo = `UPDATE ${TABLE} SET price_cents = $1 WHERE id = 7 AND price_cents > $1`;

    const run = shop.fire({ scenario: 'changed-row', requests: 30 });
    await until(async () => (await sql.query(undo, [priceCents])).rowCount);

    const both = { done: true, change: { from: priceCents, to: priceCents + 100 } };
    const [byTtl, followed] = (await run).slice(-2);
    expect(byTtl).toMatchObject({ ...both, isFresh: false, freshAfter: null });
    expect(followed).toMatchObject({ ...both, isFresh: true, price: priceCents });
    expect(byTtl.stale).toBeGreaterThan(followed.stale);
    expect(followed.freshAfter).toBeGreaterThan(0);
  });

  it('do not time a new price with requests that are far apart', async () => {
    const replaced = jest.replaceProperty(CHANGED_ROW, 'arrivalMs', 1_200);
    onCleanUp(() => replaced.restore());
    expect(await fire('changed-row', 'followed', 1)).toMatchObject({
      isFresh: true,
      freshAfter: null,
    });
  });

  it('wait for a breaker to close, and do not count its refusals against the guard', async () => {
    const find = jest.spyOn(shop.app.get(ProductRepository), 'find').mockRejectedValue(new Error());
    await times(20, (index) => shop.get(`/products/${index + 101}`));
    find.mockRestore();
    expect((await shop.get('/products/100')).body.code).toBe('CACHE_LOAD_REFUSED');

    const lines = await shop.fire({ scenario: 'avalanche', variant: 'guarded', requests: 5 });
    expect(lines).toContainEqual({ variant: 'guarded', phase: 'refusing' });
    expect(lines.at(-1)).toMatchObject({ answered: 5, refused: 0 });
  });
});
