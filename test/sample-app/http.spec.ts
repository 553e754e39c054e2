import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { CacheGuardService } from 'nestjs-cache-guard';
import type pg from 'pg';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { ProductService } from '../../sample-app/products/product.service.js';
import { gate, times, until } from '../support/async.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { startOneShard } from '../support/topologies.js';
import { holdReads, type Shop, startShop } from './shop.js';

let redis: RedisServer;
let databaseUrl: string;
let sql: pg.Client;
let a: Shop;
let b: Shop;

const openShop = () => startShop({ DATABASE_URL: databaseUrl, REDIS_URL: redis.url });

const either = (index: number) => (index % 2 ? a : b);

async function total(count: (stats: any) => number) {
  return count((await a.get('/stats')).body) + count((await b.get('/stats')).body);
}

async function queriesDuring(work: () => Promise<unknown>) {
  const before = await total(({ queries }) => queries);
  await work();
  return (await total(({ queries }) => queries)) - before;
}

beforeAll(async () => {
  redis = await RedisServer.start();
  const postgres = await PostgresServer.start();
  databaseUrl = postgres.url;
  sql = await postgres.client();

  await sql.query("CREATE TABLE products AS SELECT 'mine' AS owner");
  await redis.admin.set('product:1', 'mine');
  [a, b] = await Promise.all([openShop(), openShop()]);
}, 180_000);

describe('two sample apps on one database and one Redis', () => {
  it('seed once, and have the hot products cached before the first request', async () => {
    const { rows } = await sql.query('SELECT count(*)::int FROM cache_guard_sample_products');
    expect(rows).toEqual([{ count: 500 }]);
    const visits = () =>
      times(3, async (index) => {
        expect((await either(index).get(`/sale/${index + 1}`)).body.id).toBe(index + 1);
      });
    expect(await queriesDuring(visits)).toBe(0);
  });

  it('give the same product on every route, on a miss and on a hit', async () => {
    const { body } = await a.get('/unguarded/10');
    expect(body).toEqual({
      id: 10,
      name: 'Product 10',
      category: 'games',
      priceCents: 1999,
      updatedAt: expect.stringMatching(/^\d{4}-.*Z$/),
    });
    for (const path of ['/products/10', '/products/10', '/sale/10', '/sale/10']) {
      expect(await b.get(path)).toEqual({ status: 200, body });
    }
  });

  it("load a cart's products together, and share its entries with the products' pages", async () => {
    const { body: first } = await a.get('/products/51');
    let cart: any;
    const fill = async () => (cart = (await b.get('/cart?ids=53,51,888888,52,53')).body);
    // One for the products, and one for the id that `knownIds` does not know.
    expect(await queriesDuring(fill)).toBe(2);
    expect(cart).toMatchObject({ products: [{ id: 53 }, first, { id: 52 }], totalCents: 18_597 });

    const visits = async () => {
      expect((await a.get('/products/53')).body).toEqual(cart.products[0]);
      expect((await a.get('/products/888888')).status).toBe(404);
      expect((await a.get('/cart?ids=53,51,52')).body).toEqual(cart);
    };
    expect(await queriesDuring(visits)).toBe(0);
  });

  it('answer 200 requests for a missing product with 404, from one query', async () => {
    const visits = async () => {
      const statuses = await times(40, async (index) => {
        const own = [];
        while (own.length < 5) own.push((await either(index).get('/products/999999')).status);
        return own;
      });
      expect(statuses.flat()).toEqual(Array(200).fill(404));
    };
    expect(await queriesDuring(visits)).toBe(1);
  });

  it('make a crowd wait for one query under mutex', async () => {
    const held = holdReads(a, b);
    const visits = async () => {
      const before = await total(({ cache }) => cache.misses);
      const answers = times(50, (index) => either(index).get('/products/20'));
      await until(async () => (await total(({ cache }) => cache.misses)) === before + 50);
      held.open();
      expect((await answers).map(({ body }) => body.id)).toEqual(Array(50).fill(20));
    };
    expect(await queriesDuring(visits)).toBe(1);
  });

  it('serve the expired product while one query refreshes it under logical-expire', async () => {
    const { body: old } = await a.get('/sale/21');
    const entries = a.app.get(CacheGuardService).of(ProductService, 'findOnSale');
    await entries.expire(21);
    const held = holdReads(a, b);
    const visits = async () => {
      const answers = await times(50, (index) => either(index).get('/sale/21'));
      expect(answers.map(({ body }) => body)).toEqual(Array(50).fill(old));
      held.open();
      await until(async () => (await entries.inspect(21)).state === 'fresh');
    };
    expect(await queriesDuring(visits)).toBe(1);
  });

  it('give each of many concurrent queries its own row', async () => {
    const ids = await times(100, async (n) => (await either(n).get(`/unguarded/${n + 1}`)).body.id);
    expect(ids).toEqual(Array.from({ length: 100 }, (_, n) => n + 1));
  });

  it('show a new price at once on every route, and keep other lists cached', async () => {
    const paths = ['/products/30', '/sale/30', '/cart?ids=30', '/products?category=games'];
    for (const path of [...paths, '/products?category=audio']) await b.get(path);

    // A game that is not in its list until it changes.
    const { status, body } = await a.send('PUT', '/products/30/price', { priceCents: 5 });

    expect([status, body.priceCents]).toEqual([200, 5]);
    expect((await b.get('/products/30')).body).toEqual(body);
    expect((await b.get('/cart?ids=30')).body).toEqual({ products: [body], totalCents: 5 });
    expect((await b.get('/sale/30')).body).toEqual(body);
    expect((await b.get('/products?category=games')).body[0]).toEqual(body);
    expect(await queriesDuring(() => b.get('/products?category=audio'))).toBe(0);
  });

  it('do not let a slow read put the old price back', async () => {
    const held = holdReads(b);
    const slow = b.get('/products/31');
    await held.reached;
    await a.send('PUT', '/products/31/price', { priceCents: 7 });
    held.open();
    await slow;
    for (const shop of [a, b]) expect((await shop.get('/products/31')).body.priceCents).toBe(7);
  });

  it('show a new product at once, though its 404 and its list were cached', async () => {
    const paths = ['/products/501', '/sale/501'];
    for (const path of paths) expect((await b.get(path)).status).toBe(404);
    await b.get('/products?category=phones');
    const product = { name: "O'Brien's 手机", category: 'phones', priceCents: 0 };

    const { status, body } = await a.send('POST', '/products', product);

    expect([status, body]).toMatchObject([201, { id: 501, ...product }]);
    for (const path of paths) expect(await b.get(path)).toEqual({ status: 200, body });
    expect((await b.get('/products?category=phones')).body[0]).toEqual(body);
  });

  it('answer 404 for the largest id, on every route', async () => {
    for (const route of ['products', 'sale', 'unguarded']) {
      expect((await a.get(`/${route}/2147483647`)).status).toBe(404);
    }
    expect((await a.send('PUT', '/products/2147483647/price', { priceCents: 1 })).status).toBe(404);
  });

  it('finish a write that is under way when one shuts down, eviction included', async () => {
    await b.get('/products/32');
    const leaving = await openShop();
    const repository = leaving.app.get(ProductRepository);
    const setPrice = repository.setPrice.bind(repository);
    const committed = gate();
    repository.setPrice = (...args) => setPrice(...args).finally(committed.pass);
    const write = leaving.send('PUT', '/products/32/price', { priceCents: 8 });
    await committed.reached;

    const closed = leaving.app.close();
    await until(async () => (await leaving.request('GET', '/stats')).status === 503);
    committed.open();

    expect((await write).status).toBe(200);
    await closed;
    expect((await b.get('/products/32')).body.priceCents).toBe(8);
  });

  it("keep an earlier run's writes, and touch no table or key but their own", async () => {
    await a.send('PUT', '/products/40/price', { priceCents: 9 });
    const later = await openShop();
    expect((await later.get('/unguarded/40')).body.priceCents).toBe(9);
    expect((await later.get('/unguarded/1000')).status).toBe(404);

    const tables = await sql.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
    expect(tables.rows.map(({ tablename }) => tablename).sort()).toEqual([
      'cache_guard_sample_products',
      'products',
    ]);
    expect((await sql.query('SELECT * FROM products')).rows).toEqual([{ owner: 'mine' }]);
    const keys = await redis.admin.keys('*');
    expect(keys.filter((key) => !key.startsWith('flash-sale:'))).toEqual(['product:1']);
  });
});

it('the shop runs on a one-shard cluster given as a plain URL', async () => {
  // The boot reads three keys in one tick, a list has tags, and a write evicts several slots.
  const shop = await startShop({
    DATABASE_URL: databaseUrl,
    REDIS_URL: (await startOneShard()).url,
  });
  const paths = ['/sale/498', '/products/498', '/products?category=games'];
  const prices = async () => {
    const answers = await Promise.all(paths.map(shop.get));
    return answers.map(({ body }) => [body].flat()[0].priceCents);
  };
  await prices();
  await shop.send('PUT', '/products/498/price', { priceCents: 5 });
  expect(await prices()).toEqual([5, 5, 5]);

  await sql.query('UPDATE cache_guard_sample_products SET price_cents = 6');
  await until(async () => (await prices()).every((price) => price === 6));
});

describe('the shop on a bad day', () => {
  async function start() {
    const shop = await startShop({ DATABASE_URL: databaseUrl, MAX_CONCURRENT_LOADS: '1' });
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

describe('bad input gets 400, and costs no query', () => {
  async function refused(method: string, path: string, body?: unknown) {
    let answer: any;
    expect(await queriesDuring(async () => (answer = await a.send(method, path, body)))).toBe(0);
    expect(answer.status).toBe(400);
    return String(answer.body.message);
  }

  it.each(['abc', '0', '-1', '1.5', '1e3', '0x10', '01', '%201', '2147483648', '9'.repeat(400)])(
    'an id that is no whole number in range (%#)',
    async (id) => {
      for (const route of ['products', 'sale', 'unguarded']) {
        expect(await refused('GET', `/${route}/${id}`)).toContain('1 to 2147483647');
      }
      await refused('PUT', `/products/${id}/price`, { priceCents: 1 });
    },
  );

  it.each([-1, 1.5, '5', null, undefined, 2 ** 31])('a price of %p', async (priceCents) => {
    expect(await refused('PUT', '/products/1/price', { priceCents })).toContain('priceCents');
  });

  it.each([
    ['name', ' '],
    ['name', 'x'.repeat(101)],
    ['name', 'a\0b'],
    ['category', 'toys'],
    ['id', 7],
  ])('a product with a bad %s (%#)', async (field, value) => {
    const product = { name: 'Lens', category: 'cameras', priceCents: 1, [field]: value };
    expect(await refused('POST', '/products', product)).toContain(field);
  });

  it.each(['', '?ids=', '?ids=1,,2', '?ids=1,x', '?ids=1&ids=2', `?ids=1${',1'.repeat(100)}`])(
    'a cart that is no list of up to 100 ids (%#)',
    async (query) => {
      expect(await refused('GET', `/cart${query}`)).toContain('expected');
    },
  );

  it('no body, and a list without one known category', async () => {
    await refused('POST', '/products');
    for (const query of ['', '?category=toys', '?category=audio&category=games']) {
      expect(await refused('GET', `/products${query}`)).toContain('cameras');
    }
  });

  it.each([
    [{ scenario: 'constructor' }, 'changed-row, stampede, avalanche, flood'],
    [{ variant: 'guarded' }, 'unguarded, mutex, logical-expire'],
    [{ requests: 0 }, 'requests'],
    [{ requests: 3_001 }, 'at most 3000'],
    [{ scenario: 'avalanche', requests: 501 }, 'at most 500'],
  ])('a run with %j', async (fault, message) => {
    const plan = { scenario: 'stampede', variant: 'unguarded', requests: 1, ...fault };
    expect(await refused('POST', '/runs', plan)).toContain(message);
  });
});
