import { type EntityManager, wrap } from '@mikro-orm/core';
import { HotCache } from 'nestjs-cache-guard';
import { Product } from '../models/mikro-orm.js';

export class ProductService {
  constructor(private readonly em: EntityManager) {}

  @HotCache({ ttl: '10m' })
  async findOne(id: number) {
    const product = await this.em.fork().findOne(Product, id, { populate: ['reviews'] });
    return product && wrap(product).toObject();
  }
}
