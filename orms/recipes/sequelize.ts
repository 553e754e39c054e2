import { HotCache } from 'nestjs-cache-guard';
import { Product } from '../models/sequelize.js';

export class ProductService {
  @HotCache({ ttl: '10m' })
  async findOne(id: number) {
    const product = await Product.findByPk(id, { include: 'reviews' });
    return product?.get({ plain: true });
  }
}
