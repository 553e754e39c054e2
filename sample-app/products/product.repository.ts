import { Injectable } from '@nestjs/common';
import { Database } from '../database/database.js';
import { type Category, type NewProduct, type Product, TABLE } from './product.js';

const COLUMNS = 'id, name, category, price_cents AS "priceCents", updated_at AS "updatedAt"';

/** The SQL. It knows nothing of the cache. */
@Injectable()
export class ProductRepository {
  constructor(private readonly database: Database) {}

  async find(id: number, signal?: AbortSignal): Promise<Product | null> {
    const sql = `SELECT ${COLUMNS} FROM ${TABLE} WHERE id = $1`;
    const [product] = await this.database.query<Product>(sql, [id], signal);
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
