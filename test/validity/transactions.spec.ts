import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { type CacheGuardOptions, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import type pg from 'pg';
import { PATIENT, startApp, uniqueNamespace } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { type Worker, startWorker } from '../support/fleet.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { server, useRedis } from '../support/stores.js';
import type { Commands as ClsCommands } from './cls-worker.js';
import type { Commands, Recipe } from './orm-worker.js';

useRedis();

type Hook = () => Promise<void>;

const context = new AsyncLocalStorage<{ tenant?: any; afterCommit?: Hook[] }>();
const afterCommit = () => context.getStore()?.afterCommit;
const currentTenant = () => context.getStore()?.tenant;
const asTenant = <T>(tenant: unknown, work: () => Promise<T>) => context.run({ tenant }, work);

let postgres: PostgresServer;
let client: pg.Client;
const query = async (sql: string, values?: unknown[]) => (await client.query(sql, values)).rows;

/** There is one connection, so a test queries from outside a transaction only while none is open. */
function transaction<T>(work: () => Promise<T>) {
  const hooks: Hook[] = [];
  return context.run({ tenant: currentTenant(), afterCommit: hooks }, async () => {
    await query('BEGIN');
    try {
      const result = await work();
      await query('COMMIT');
      // As in some ORMs, hooks run outside the request's context.
      await context.run({}, () => Promise.all(hooks.map((hook) => hook())));
      return result;
    } catch (error) {
      await query('ROLLBACK');
      throw error;
    }
  });
}

@Injectable()
class Prices {
  queries = 0;
  afterQuery = async () => {};

  @HotCache({ key: 'price', tags: ['prices'] })
  async find(): Promise<number> {
    this.queries++;
    const tenant = currentTenant() ?? 'a';
    const [row] = await query('SELECT price FROM prices WHERE tenant = $1', [tenant]);
    await this.afterQuery();
    return row.price;
  }

  @HotCacheEvict({ key: 'price' })
  async update(price: number) {
    const values = [price, currentTenant() ?? 'a'];
    await query('UPDATE prices SET price = $1 WHERE tenant = $2', values);
  }

  @HotCacheEvict({ tags: ['prices'] })
  async doubleAll() {
    await query('UPDATE prices SET price = price * 2');
  }
}

async function start(options: Partial<CacheGuardOptions> = {}) {
  const app = await startApp(
    {
      redis: server.url,
      defaults: { ttl: '1h', bypass: () => afterCommit() !== undefined },
      deferEvict: (evict) => (afterCommit() ? void afterCommit()!.push(evict) : evict()),
      ...options,
    },
    { providers: [Prices] },
  );
  return { ...app, prices: app.module.get(Prices) };
}

beforeAll(async () => {
  postgres = await PostgresServer.start();
  client = await postgres.client();
  await query('CREATE TABLE prices (tenant text PRIMARY KEY, price integer)');
});

beforeEach(async () => {
  await query('DELETE FROM prices');
  await query("INSERT INTO prices VALUES ('a', 10), ('b', 200)");
});

describe('a transaction', () => {
  const updateAndRollBack = (prices: Prices) =>
    rejection(
      transaction(async () => {
        await prices.update(11);
        throw await prices.find();
      }),
    );

  it('reads its own write past the cache, and a rollback leaves the entry as it was', async () => {
    const { prices, eventsOf } = await start();
    await prices.find();

    expect(await updateAndRollBack(prices)).toBe(11);

    expect(await prices.find()).toBe(10);
    expect(prices.queries).toBe(2);
    expect(eventsOf('evict')).toEqual([]);
    expect(eventsOf('bypass')).toMatchObject([{ method: 'Prices.find', reason: 'bypass' }]);
  });

  it('stores nothing of what it read on a cold key', async () => {
    const { prices } = await start();

    await updateAndRollBack(prices);

    expect(await prices.find()).toBe(10);
  });

  it('without bypass, would leave a row in the cache that was never committed', async () => {
    const { prices } = await start({ defaults: { ttl: '1h' } });

    await updateAndRollBack(prices);

    expect(await prices.find()).toBe(11);
  });

  it('evicts when it commits, and until then others get the committed row', async () => {
    const { prices, eventsOf } = await start();
    await prices.find();
    const commit = gate();
    const writing = transaction(() => prices.update(11).then(commit.pass));
    await commit.reached;

    expect(await prices.find()).toBe(10);
    expect(eventsOf('evict')).toEqual([]);
    commit.open();
    await writing;

    expect(await prices.find()).toBe(11);
  });

  it('beats a load that read the row before it, and does not join that load', async () => {
    const { prices } = await start();
    const slow = gate();
    prices.afterQuery = slow.pass;
    const early = prices.find();
    await slow.reached;
    prices.afterQuery = async () => {};

    expect(await transaction(() => prices.update(11).then(() => prices.find()))).toBe(11);
    slow.open();

    expect(await early).toBe(10);
    expect(await prices.find()).toBe(11);
  });

  it('sees nothing with peek, and its set only evicts', async () => {
    const { prices, cache } = await start();
    await prices.find();

    await transaction(async () => {
      expect(await cache.peek('price')).toBeUndefined();
      await cache.set('price', 11);
    });

    expect(await cache.peek('price')).toBeUndefined();
  });

  it('may pass an argument that cannot be keyed, as bypass is asked first', async () => {
    @Injectable()
    class Repository {
      @HotCache({ bypass: (manager?: () => string) => manager !== undefined })
      async find(manager?: () => string) {
        return manager?.();
      }
    }
    const options = { redis: 'in-process', defaults: { ttl: '1h' } };
    const { module } = await startApp(options, { providers: [Repository] });

    expect(await module.get(Repository).find(() => 'row')).toBe('row');
  });
});

describe('tenants', () => {
  const scoped = () => start({ scope: currentTenant });
  const findBoth = (prices: Prices) =>
    Promise.all(['a', 'b'].map((tenant) => asTenant(tenant, () => prices.find())));

  it('each get their own entry and their own load, under one key', async () => {
    const { prices } = await scoped();

    const answers = await times(20, () => findBoth(prices));

    expect(answers).toEqual(Array(20).fill([10, 200]));
    expect(await findBoth(prices)).toEqual([10, 200]);
    expect(prices.queries).toBe(2);
  });

  it('evict only their own entry, even from a hook that runs outside their context', async () => {
    const { prices } = await scoped();
    await findBoth(prices);

    await asTenant('b', () => transaction(() => prices.update(201)));

    expect(await findBoth(prices)).toEqual([10, 201]);
    expect(prices.queries).toBe(3);
  });

  it('are refreshed in the background in their own context', async () => {
    const { prices, cache } = await start({
      scope: currentTenant,
      defaults: { ttl: '1h', strategy: 'logical-expire' },
    });
    await cache.set('price', 0, { scope: 'b', tags: 'prices' });
    await cache.expire('price', { scope: 'b' });

    expect(await asTenant('b', () => prices.find())).toBe(0);

    await until(async () => (await cache.peek('price', { scope: 'b' }))?.value === 200);
  });

  it('are all reached by tags and by clear, with no context', async () => {
    const { prices, cache } = await scoped();
    await findBoth(prices);

    await prices.doubleAll();
    expect(await findBoth(prices)).toEqual([20, 400]);
    await cache.clear();
    await findBoth(prices);

    expect(prices.queries).toBe(6);
  });

  it("cannot reach one another's entries, or the shared ones, by their names", async () => {
    const { cache } = await scoped();
    const places = [
      ['a', 'b:c'],
      ['a:b', 'c'],
      [null, 'a:b:c'],
      [null, '~["a","b:c"]'],
      ['null', 'a:b:c'],
      ['', 'a:b:c'],
    ] as const;

    for (const [index, [scope, key]] of places.entries()) await cache.set(key, index, { scope });

    for (const [index, [scope, key]] of places.entries()) {
      expect((await asTenant(scope, () => cache.peek(key)))?.value).toBe(index);
    }
  });

  it('may have numbers for names, but not NaN', async () => {
    const { cache } = await scoped();
    await cache.set('key', 'seven', { scope: '7' });
    const read = (tenant: unknown) => asTenant(tenant, () => cache.getOrLoad('key', async () => 0));

    expect([await read(7), await read(7n)]).toEqual(['seven', 'seven']);
    for (const tenant of [NaN, { id: 7 }, Promise.resolve('7')]) {
      await expect(read(tenant)).rejects.toThrow(/`scope\(\)` must be a string/);
    }
  });

  describe('when the context is lost', () => {
    it('reads run uncached, with one warning', async () => {
      const { prices, logs, eventsOf } = await scoped();

      await prices.find();
      await prices.find();

      expect(prices.queries).toBe(2);
      expect(eventsOf('bypass')).toMatchObject(Array(2).fill({ reason: 'lost-scope' }));
      expect(logs).toEqual([{ level: 'warn', message: expect.stringMatching(/ran uncached/) }]);
    });

    it('operations on keys reject, unless they are given the scope', async () => {
      const { prices, cache } = await scoped();
      await findBoth(prices);
      const lost = /`scope` gave undefined/;

      await expect(cache.evict('price')).rejects.toThrow(lost);
      await expect(cache.expire('price')).rejects.toThrow(lost);
      await expect(cache.set('price', 1)).rejects.toThrow(lost);
      await expect(cache.peek('price')).rejects.toThrow(lost);
      await cache.evict('price', { scope: 'a' });

      expect(await cache.peek('price', { scope: 'a' })).toBeUndefined();
      expect(await cache.peek('price', { scope: 'b' })).toMatchObject({ value: 200 });
    });

    it('a write whose key could not be evicted is not made', async () => {
      const { prices } = await scoped();

      await expect(prices.update(11)).rejects.toThrow(/Prices.update: .*`scope` gave undefined/);

      expect(await prices.find()).toBe(10);
    });
  });
});

describe('an HTTP app on nestjs-cls', () => {
  it('keeps tenants apart, and shows a write only once it is committed', async () => {
    const { call } = await startWorker<ClsCommands>(new URL('cls-worker.ts', import.meta.url));
    const url = await call.serveShop(postgres.url, { ...PATIENT, redis: server.url });
    const send = async (tenant: string, method = 'GET', path = '') => {
      const response = await fetch(`${url}/price${path}`, { method, headers: { tenant } });
      return response.ok ? response.json() : response.status;
    };
    const both = () => Promise.all([send('a'), send('b')]);
    expect(await times(10, both)).toEqual(Array(10).fill([10, 200]));

    expect(await send('a', 'PUT', '/-1')).toBe(400);
    expect(await both()).toEqual([10, 200]);
    expect(await send('b', 'PUT', '/201')).toBe(201);

    expect(await both()).toEqual([10, 201]);
    expect(await call.shopStats()).toMatchObject({ loads: 3, evictions: 1, errors: 0 });
  });
});

describe('aroundTransaction', () => {
  let shop: Worker<Commands>['call'];
  beforeAll(async () => {
    ({ call: shop } = await startWorker<Commands>(new URL('orm-worker.ts', import.meta.url)));
  });

  const boot = (recipe: Recipe) =>
    shop.boot(
      postgres.url,
      { ...PATIENT, redis: server.url, namespace: uniqueNamespace() },
      recipe,
    );

  describe.each<Recipe>(['TypeORM', 'withTransaction', '@Transactional', 'RequiresNew'])(
    'on PostgreSQL, with %s',
    (recipe) => {
      it('the transaction reads its own write, and others read it once it has committed', async () => {
        await boot(recipe);
        await shop.begin(recipe, 11, true);

        expect(await shop.find()).toBe(10);
        expect(await shop.commit()).toBe(11);
        expect(await shop.find()).toBe(11);
      });

      it('a row that was rolled back is never cached', async () => {
        await boot(recipe);
        await shop.begin(recipe, 11, true);

        expect(await shop.rollBack()).toBe('rolled back');
        expect(await shop.find()).toBe(10);
      });
    },
  );

  describe('without aroundTransaction', () => {
    it('a read before the commit would leave the old row in the cache', async () => {
      await boot('none');
      await shop.begin('none', 11, false);
      await shop.find();
      await shop.commit();

      expect(await shop.find()).toBe(10);
    });

    it('a row that was rolled back would be cached', async () => {
      await boot('none');
      await shop.begin('none', 11, true);
      await shop.rollBack();

      expect(await shop.find()).toBe(11);
    });
  });

  it('keeps the result when Redis is away at the end, and evicts when it is back', async () => {
    const server = await RedisServer.start();
    const options = { redis: server.url, namespace: 'shop', redisTimeout: '1s' };
    const { cache, logs } = await startApp(options);

    const result = await cache.aroundTransaction(async () => {
      await cache.evict('key');
      await server.admin.set('shop:{key}:entry', 'loaded before the commit');
      await server.admin.save();
      await server.kill();
      return 'committed';
    });

    expect(result).toBe('committed');
    expect(logs).toContainEqual({ level: 'error', message: expect.stringMatching(/evict/i) });
    await server.restart();
    await until(async () => (await server.admin.exists('shop:{key}:entry')) === 0);
  });
});
