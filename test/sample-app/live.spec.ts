import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { CacheGuardService } from 'nestjs-cache-guard';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Crowd, summarize, type Visit } from '../../sample-app/live/crowd.js';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { ProductService } from '../../sample-app/products/product.service.js';
import { times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { holdReads, type Shop, startShop } from './shop.js';

describe("the live page's runs", () => {
  let postgres: PostgresServer;
  let shop: Shop;

  beforeAll(async () => {
    const redis = await RedisServer.start();
    postgres = await PostgresServer.start();
    const servers = { DATABASE_URL: postgres.url, REDIS_URL: redis.url };
    shop = await startShop({ ...servers, MAX_CONCURRENT_LOADS: '2' });
  });

  /** A run's last sample. */
  async function fire(scenario: string, variant: string, requests: number) {
    const response = await shop.request('POST', '/runs', { scenario, variant, requests });
    return JSON.parse((await response.text()).trim().split('\n').at(-1)!);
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

  it('stream a stampede on its own route, with totals and no empty line', async () => {
    const response = await shop.request('POST', '/stampede', { guard: 'mutex', requests: 30 });
    const lines = (await response.text()).slice(0, -1).split('\n');
    const samples = lines.map((line) => JSON.parse(line));

    expect(samples.at(-1)).toEqual({
      ms: expect.any(Number),
      queries: 1,
      expiredAt: expect.any(Number),
      total: { answered: 30, failed: 0, p50: expect.any(Number), p99: expect.any(Number) },
      recent: { answered: 0, failed: 0, p50: null, p99: null },
    });
    expect(samples.reduce((sum, { recent }) => sum + recent.answered, 0)).toBe(30);
  });

  it('count a failed request as answered too, on the stampede route', async () => {
    const find = jest.spyOn(shop.app.get(ProductRepository), 'find').mockRejectedValue(new Error());
    onCleanUp(() => find.mockRestore());
    const response = await shop.request('POST', '/stampede', { guard: 'unguarded', requests: 2 });
    const last = JSON.parse((await response.text()).trim().split('\n').at(-1)!);
    expect(last).toMatchObject({ expiredAt: null, total: { answered: 2, failed: 2 } });
  });

  it.each([
    ['unguarded', 6],
    ['guarded', 2],
  ])('find the peak of an avalanche that is %s, though it was cached', async (variant, peak) => {
    await times(6, (index) => shop.get(`/products/${index + 1}`));
    const sql = await postgres.client();
    await sql.query('BEGIN; LOCK cache_guard_sample_products');
    const before = (await shop.get('/stats')).body;

    const run = fire('avalanche', variant, 6);
    await until(async () => {
      const { queries, cache } = (await shop.get('/stats')).body;
      const arrived = Math.max(queries - before.queries, cache.misses - before.cache.misses);
      return arrived === 6 && queries - before.queries >= peak;
    });
    await sql.query('COMMIT');

    expect(await run).toMatchObject({ queries: 6, peak, answered: 6, failed: 0 });
  });

  it('batch the ids of an avalanche that queue', async () => {
    const sql = await postgres.client();
    await sql.query('BEGIN; LOCK cache_guard_sample_products');
    const misses = async () => (await shop.get('/stats')).body.cache.misses;
    const before = await misses();

    const run = fire('avalanche', 'batched', 20);
    await until(async () => (await misses()) === before + 20);
    await sql.query('COMMIT');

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
    expect(Buffer.from((await first.read()).value).toString()).toMatch(/^\n+$/);
    expect((await shop.send('POST', '/runs', plan)).status).toBe(409);

    await first.cancel();

    jest.mocked(shop.app.get(ProductRepository).find).mockRestore();
    await until(async () => (await fire('avalanche', 'unguarded', 1)).done);
  });

  it('count no request as answered while the database is down', async () => {
    await postgres.kill();
    onCleanUp(() => postgres.restart());
    const sample = await fire('avalanche', 'guarded', 5);
    expect(sample).toMatchObject({ answered: 0, failed: 5, p99: null, reasons: ['HTTP 500'] });
  });
});

describe('the shop on a bad day', () => {
  let DATABASE_URL: string;
  beforeAll(async () => {
    DATABASE_URL = (await PostgresServer.start()).url;
  });

  async function start() {
    const shop = await startShop({ DATABASE_URL, MAX_CONCURRENT_LOADS: '1' });
    const entries = shop.app.get(CacheGuardService).of(ProductService, 'findOne');
    return { ...shop, entries };
  }

  it('runs no query for a visitor who left the queue', async () => {
    const shop = await start();
    const held = holdReads(shop);
    const first = shop.get('/products/1');
    await held.reached;
    const findOne = jest.spyOn(shop.app.get(ProductService), 'findOne');
    const visitor = new AbortController();
    shop.request('GET', '/products/2', undefined, visitor.signal).catch(() => {});
    await until(() => findOne.mock.results.length > 0);

    visitor.abort();

    await expect(findOne.mock.results[0]!.value).rejects.toThrow('Request Timeout');
    held.open();
    await first;
    await shop.get('/products/3');
    expect(jest.mocked(shop.app.get(ProductRepository).find).mock.calls).toEqual([[1], [3]]);
  });

  it('serves an expired product when the database hangs', async () => {
    const shop = await start();
    const cached = await shop.get('/products/1');
    await shop.entries.expire(1);
    holdReads(shop);
    expect(await shop.get('/products/1')).toEqual(cached);
  });

  it('stops asking a database that keeps failing', async () => {
    const shop = await start();
    const find = jest.spyOn(shop.app.get(ProductRepository), 'find').mockRejectedValue(new Error());
    const statuses = await times(25, async (n) => (await shop.get(`/products/${n + 1}`)).status);
    expect(statuses.sort()).toEqual([...Array(20).fill(500), ...Array(5).fill(503)]);
    expect(find).toHaveBeenCalledTimes(20);
  });
});

describe('a crowd', () => {
  /** The address of a server that gives every request this answer, or none. */
  async function answering(status?: number, code?: string) {
    const server = createServer((_request, response) => {
      if (status) response.writeHead(status).end(JSON.stringify({ statusCode: status, code }));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onCleanUp(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }

  it.each([
    [404, undefined, { outcome: 'answered' }],
    [503, 'CACHE_LOAD_REFUSED', { outcome: 'refused' }],
    [503, 'CACHE_WAIT_TIMEOUT', { outcome: 'failed', reason: 'CACHE_WAIT_TIMEOUT' }],
    [503, undefined, { outcome: 'failed', reason: 'HTTP 503' }],
    [200, undefined, { outcome: 'failed', reason: 'HTTP 200' }],
  ])('that expects 404 takes %i with the code %s as %j', async (status, code, visit) => {
    expect(await new Crowd().visit(await answering(status, code), 404)).toMatchObject(visit);
  });

  it('gives up on a server that never answers', async () => {
    const visit = await new Crowd({ timeout: 20 }).visit(await answering());
    expect(visit).toEqual({ outcome: 'failed', reason: 'no answer in time' });
  });

  it('takes percentiles by nearest rank, of the answered requests alone', () => {
    const visits: Visit[] = Array.from({ length: 200 }, (_, n) => ({
      outcome: 'answered',
      ms: 200 - n,
    }));
    visits.push({ outcome: 'refused' }, { outcome: 'failed', reason: 'HTTP 500' });
    expect(summarize(visits)).toEqual({ answered: 200, refused: 1, failed: 1, p50: 100, p99: 198 });
    expect(summarize([])).toEqual({ answered: 0, refused: 0, failed: 0, p50: null, p99: null });
  });
});
