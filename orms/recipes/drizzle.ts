import { eq } from 'drizzle-orm';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import { HotCache } from 'nestjs-cache-guard';
import { products } from '../models/drizzle.js';

export class ProductService {
  constructor(private readonly db: NodePgDatabase) {}

  @HotCache({ ttl: '10m' })
  async findOne(id: number) {
    const [product] = await this.db.select().from(products).where(eq(products.id, id));
    return product;
  }
}
