import { beforeAll, describe, expect, it } from '@jest/globals';
import { PATIENT, startApp, uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { startWorker, type Worker } from '../support/fleet.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import type { Commands, Recipe } from './orm-worker.js';

let redis: RedisServer;
let postgres: PostgresServer;
let shop: Worker<Commands>['call'];

beforeAll(async () => {
  [redis, postgres, { call: shop }] = await Promise.all([
    RedisServer.start(),
    PostgresServer.start(),
    startWorker<Commands>(new URL('./orm-worker.ts', import.meta.url)),
  ]);
}, 180_000);

const boot = (recipe: Recipe) =>
  shop.boot(postgres.url, { ...PATIENT, redis: redis.url, namespace: uniqueNamespace() }, recipe);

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
