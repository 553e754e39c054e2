import { beforeAll, expect, it } from '@jest/globals';
import { sql } from 'drizzle-orm';
import { drizzle, type NodePgDatabase } from 'drizzle-orm/node-postgres';
import { PostgresServer } from '../../test/support/postgres-server.js';
import { products } from '../models/drizzle.js';
import { ProductService } from '../recipes/drizzle.js';
import { refusalOf, roundTrip } from './advice.js';
import { hitOf, WRITTEN_AT } from './shop.js';

const row = { id: 1, price: '19.90', views: 2n ** 60n, added: WRITTEN_AT };
let db: NodePgDatabase;

beforeAll(async () => {
  db = drizzle(await (await PostgresServer.start()).client());
  await db.execute(
    sql`CREATE TABLE products (id int, price numeric, views bigint, added timestamptz)`,
  );
  await db.insert(products).values(row);
});

it('gives on a hit the row that a query does', async () => {
  expect(
    await hitOf(
      () => new ProductService(db),
      (service) => service.findOne(1),
    ),
  ).toEqual(row);
});

it('stores the rows of `execute`, and not its whole result', async () => {
  const result = await db.execute(sql`SELECT id FROM products`);
  expect(refusalOf(result)).toContain('an instance of Result at value');
  expect(roundTrip(result.rows)).toEqual([{ id: 1 }]);
});
