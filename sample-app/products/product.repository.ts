import { Injectable, type OnModuleInit } from '@nestjs/common';
import { Database } from '../database/database.js';
import type { Category, NewProduct, Product } from './product.js';

export const SEEDED_PRODUCTS = 500;

/** The only table that the app touches, named so that it meets none of yours. */
const TABLE = 'cache_guard_sample_products';
const COLUMNS = 'id, name, category, price_cents AS "priceCents", updated_at AS "updatedAt"';

// One transaction, whose lock makes processes that start together take turns.
const SET_UP = `
  SELECT pg_advisory_xact_lock(hashtext('${TABLE}'));
  CREATE TABLE IF NOT EXISTS ${TABLE} (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text NOT NULL,
    category    text NOT NULL,
    price_cents integer NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now()
  );
  INSERT INTO ${TABLE} (name, category, price_cents)
    SELECT 'Product ' || n, (ARRAY['audio', 'cameras', 'games', 'phones'])[n % 4 + 1], 999 + n * 100
    FROM generate_series(1, ${SEEDED_PRODUCTS}) AS n
    WHERE NOT EXISTS (SELECT FROM ${TABLE});`;

/** The SQL. It knows nothing of the cache. */
@Injectable()
export class ProductRepository implements OnModuleInit {
  constructor(private readonly database: Database) {}

  async onModuleInit(): Promise<void> {
    await this.database.query(SET_UP).catch((cause: Error) => {
      const reason = cause.message.replace(/\.$/, '');
      const fix = 'Check DATABASE_URL. Without it, the app starts a server of its own.';
      throw new Error(`Could not set up ${TABLE}: ${reason}. ${fix}`, { cause });
    });
  }

  async find(id: number): Promise<Product | null> {
    const sql = `SELECT ${COLUMNS} FROM ${TABLE} WHERE id = $1`;
    const [product] = await this.database.query<Product>(sql, [id]);
    return product ?? null;
  }

  findMany(ids: number[]): Promise<Product[]> {
    const sql = `SELECT ${COLUMNS} FROM ${TABLE} WHERE id = ANY($1::integer[])`;
    return this.database.query<Product>(sql, [ids]);
  }

  async ids(): Promise<number[]> {
    const rows = await this.database.query<{ id: number }>(`SELECT id FROM ${TABLE}`);
    return rows.map(({ id }) => id);
  }

  latest(category: Category): Promise<Product[]> {
    const sql = `SELECT ${COLUMNS} FROM ${TABLE} WHERE category = $1
      ORDER BY updated_at DESC, id DESC LIMIT 20`;
    return this.database.query<Product>(sql, [category]);
  }

  async insert({ name, category, priceCents }: NewProduct): Promise<Product> {
    const sql = `INSERT INTO ${TABLE} (name, category, price_cents) VALUES ($1, $2, $3)
      RETURNING ${COLUMNS}`;
    const [product] = await this.database.query<Product>(sql, [name, category, priceCents]);
    return product!;
  }

  async setPrice(id: number, priceCents: number): Promise<Product | null> {
    const sql = `UPDATE ${TABLE} SET price_cents = $2, updated_at = now() WHERE id = $1
      RETURNING ${COLUMNS}`;
    const [product] = await this.database.query<Product>(sql, [id, priceCents]);
    return product ?? null;
  }
}
