import { beforeAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import type { Type } from '@nestjs/common';
import { CacheLoadRefusedError, postgresMigration } from 'nestjs-cache-guard';
import { DataSource, EntityNotFoundError } from 'typeorm';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { example, fileOf, setEnv, start } from './recipes/examples.js';

// nestjs-cls requires Nest's ES modules, which jest can do only from Node 24.9 on. So the real
// modules are imported here, and handed to that `require`.
for (const name of [
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/injector/injector',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
]) {
  const real = await import(name);
  jest.doMock(name, () => real);
}
const { ClsModule, ClsService } = await import('nestjs-cls');
const { ClsPluginTransactional, TransactionHost } = await import('@nestjs-cls/transactional');
const { TransactionalAdapterTypeOrm } = await import('@nestjs-cls/transactional-adapter-typeorm');

const GUIDE = 'docs/guide.md';
const TABLES = `
  DROP SCHEMA IF EXISTS cache_guard CASCADE;
  DROP TABLE IF EXISTS product, review;
  CREATE TABLE product (id int PRIMARY KEY, price int);
  CREATE TABLE review (id int PRIMARY KEY);
  INSERT INTO product VALUES (7, 999), (8, 700);`;

let redis: RedisServer;
let postgres: PostgresServer;

beforeAll(async () => {
  redis = await RedisServer.start();
  postgres = await PostgresServer.start();
  setEnv({ REDIS_URL: redis.url, DATABASE_URL: postgres.url });
});
beforeEach(() => redis.admin.flushall());

const psql = (sql: string) => postgres.psql('postgres', sql);

/** Examples have the default `redisTimeout`, so on a busy machine one read may miss. */
function untilHit(cache: { stats(): { hits: number } }, read: () => Promise<unknown>) {
  const { hits } = cache.stats();
  return until(async () => (await read(), cache.stats().hits > hits));
}

async function openDataSource() {
  const { Product } = await fileOf(GUIDE, 'product');
  const source = new DataSource({ type: 'postgres', url: postgres.url, entities: [Product] });
  await source.initialize();
  onCleanUp(() => source.destroy());
  return source;
}

/** The one class of an example, as a provider on Redis. */
async function provide(page: string, heading: string, declared: object) {
  const [type] = Object.values<Type>(await example(`docs/${page}`, heading, declared));
  const app = await startApp({ redis: redis.url }, { providers: [type!] });
  return { ...app, type, service: app.module.get(type!) };
}

describe('The README', () => {
  it.each(['README.md', 'README.zh-CN.md'])(
    '%s caches a row until psql changes it',
    async (page) => {
      await psql(TABLES + postgresMigration('product'));
      const { AppModule, ProductService, db } = await example(page, 'nestjs-cache-guard');
      onCleanUp(() => db.end());
      const { module, cache } = await start(AppModule);
      const find = () => module.get(ProductService).find(7);

      await untilHit(cache, find);
      expect(await find()).toEqual({ id: 7, price: 999 });
      await psql('UPDATE product SET price = 499');
      await until(async () => (await find()).price === 499);
    },
  );
});

describe.each(['1. Register the module', '5. Deploy'])(
  'The guide, with the options of "%s"',
  (step) => {
    async function startShop() {
      await psql(TABLES + postgresMigration('product'));
      const { ProductService } = await fileOf(GUIDE, 'product.service');
      const { ProductPage } = await example(GUIDE, '4. Share one entry among users', {
        isFavourite: async (userId: number) => userId === 1,
      });
      const source = { provide: DataSource, useValue: await openDataSource() };
      const { cacheGuard } = await example(GUIDE, step);
      const app = await start(cacheGuard, [ProductService, ProductPage, source]);
      return {
        ...app,
        products: app.module.get(ProductService),
        page: app.module.get(ProductPage),
      };
    }

    it('caches entities, and sees a write at once', async () => {
      const { cache, products } = await startShop();
      await untilHit(cache, () => products.findOne(7));
      await untilHit(cache, () => products.cheapest());
      expect(await products.findOne(7)).toBeInstanceOf((await fileOf(GUIDE, 'product')).Product);

      await products.setPrice(7, 499);
      expect(await products.findOne(7)).toMatchObject({ price: 499 });
      expect(await products.cheapest()).toMatchObject([{ id: 7 }, { id: 8 }]);
    });

    it("shares one entry, and no user's fields", async () => {
      const { cache, products, page } = await startShop();
      await untilHit(cache, () => page.show(7, 1));
      const shown = await times(2, (index) => page.show(7, index + 1));
      expect(shown).toMatchObject([{ isFavourite: true }, { isFavourite: false }]);
      expect(await products.findOne(7)).not.toHaveProperty('isFavourite');
      expect(await redis.admin.keys('*:entry')).toHaveLength(1);
    });

    it('opens no breaker for the errors of findOneOrFail', async () => {
      const { products } = await startShop();
      for (let id = 100; id < 110; id++) {
        expect(await rejection(products.findOne(id))).toBeInstanceOf(EntityNotFoundError);
      }
      expect(await products.findOne(8)).toMatchObject({ price: 700 });
    });
  },
);

it('The migration for an ORM watches its tables, and has a way back', async () => {
  await psql(TABLES);
  const [Migration] = Object.values<Type>(await example('docs/postgres.md', 'Set-up'));
  const source = await openDataSource();
  source.migrations.push(new Migration!());
  const watched = () =>
    psql(
      "SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger WHERE tgname ~ 'cache_guard' ORDER BY 1",
    );

  await source.runMigrations();
  expect(await watched()).toBe('product\nreview');
  await source.undoLastMigration();
  expect(await watched()).toBe('');
});

describe('Tags and keys', () => {
  it('evicts a post by its own tag, and by that of its author', async () => {
    let loads = 0;
    const db = {
      post: async (id: number) => ({ title: `Load ${++loads}`, authorId: id * 10 }),
      rename: async () => {},
      renameAuthor: async () => ({ id: 10 }),
    };
    const { service } = await provide('invalidation.md', 'Tags', { db });
    const titles = async () => [(await service.post(1)).title, (await service.post(2)).title];

    expect(await titles()).toEqual(['Load 1', 'Load 2']);
    await service.rename(2, 'Two');
    expect(await titles()).toEqual(['Load 1', 'Load 3']);
    await service.renameAuthor('ann@example.com', 'Ann');
    expect(await titles()).toEqual(['Load 4', 'Load 3']);
  });

  it('evicts every language of one id, and has a handle', async () => {
    let title = 'Old';
    const db = { title: async () => title, rename: async (_: number, to: string) => (title = to) };
    const { service, cache, type } = await provide('invalidation.md', 'Keys', { db });
    const titles = () =>
      Promise.all([service.find(7, 'de'), service.find(7, 'en'), service.find(8, 'en')]);

    await titles();
    await service.rename(7, 'New');
    expect(await titles()).toEqual(['New', 'New', 'Old']);

    title = 'Newer';
    await example('docs/invalidation.md', 'From code', { cache, TitleService: type });
    expect(await titles()).toEqual(['Newer', 'Lamp', 'Old']);
  });

  it('stores nothing inside a transaction of nestjs-cls', async () => {
    const { CachedTransactions } = await example('docs/invalidation.md', 'Transactions');
    const providers = [{ provide: DataSource, useValue: await openDataSource() }];
    const database = { module: class Database {}, providers, exports: [DataSource] };
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
    const plugins = [new ClsPluginTransactional({ adapter, imports: [database] })];
    const { module, cache } = await startApp(
      { redis: redis.url, defaults: { ttl: '1h' } },
      { imports: [ClsModule.forRoot({ plugins })], providers: [CachedTransactions] },
    );
    const read = (value: string) => cache.getOrLoad('key', async () => value);

    expect(await module.get(TransactionHost).withTransaction(() => read('inside'))).toBe('inside');
    expect(await read('outside')).toBe('outside');
  });

  it('keeps tenants apart', async () => {
    const { cacheGuard } = await example('docs/invalidation.md', 'Tenants');
    const imports = [ClsModule.forRoot({ global: true }), cacheGuard];
    const { module, cache } = await start({ module: class Root {}, imports });
    const cls = module.get(ClsService);
    const read = (tenant: string) =>
      cls.run(() => {
        cls.set('tenant', tenant);
        return cache.getOrLoad('key', async () => tenant, { ttl: '1h' });
      });

    await untilHit(cache, () => read('acme'));
    expect(await read('globex')).toBe('globex');
  });
});

it('A batch loads only the ids that have no entry', async () => {
  const queryProducts = jest.fn(async (ids: number[]) => ids.map((id) => ({ id })));
  const { service } = await provide('batches.md', 'Batches', { queryProducts });
  await service.findByIds([1]);
  expect(await service.findByIds([2, 1])).toEqual([{ id: 2 }, { id: 1 }]);
  expect(queryProducts.mock.calls).toEqual([[[1]], [[2]]]);
});

describe('Protection', () => {
  it('refuses a flood of unknown ids, and no known one', async () => {
    const db = { find: async (id: number) => (id < 3 ? { id } : null), ids: async () => [1, 2] };
    const { service } = await provide('protection.md', 'A flood of unknown ids', { db });
    let id = 100;
    const refusal = await until(() => service.findOne(id++).catch((error: unknown) => error));
    expect(refusal).toBeInstanceOf(CacheLoadRefusedError);
    expect(await service.findOne(2)).toEqual({ id: 2 });
  });

  it('answers with the fallback, and leaves a failing source alone', async () => {
    const fetchOffers = jest.fn(() => Promise.reject(new Error('Down')));
    const { service } = await provide('protection.md', 'A failing database', { fetchOffers });
    for (let call = 0; call < 8; call++)
      expect(await service.offers(`account ${call}`)).toEqual([]);
    expect(fetchOffers).toHaveBeenCalledTimes(5);
  });
});

it('Locks run one invoice at a time, and a report once', async () => {
  const [invoices, sendReport] = [gate(), jest.fn(async () => {})];
  const declared = { sendInvoices: invoices.pass, sendReport };
  const { service, locks } = await provide('locks.md', 'Locks', declared);

  const running = service.invoice();
  await invoices.reached;
  expect(await locks.tryAcquire('invoices')).toBeNull();
  invoices.open();
  await running;

  await service.report();
  await service.report();
  expect(sendReport).toHaveBeenCalledTimes(1);
});
