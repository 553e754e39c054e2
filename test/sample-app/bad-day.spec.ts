import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { CacheGuardService } from 'nestjs-cache-guard';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { ProductService } from '../../sample-app/products/product.service.js';
import { times, until } from '../support/async.js';
import { PostgresServer } from '../support/postgres-server.js';
import { holdReads, startShop } from './shop.js';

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
