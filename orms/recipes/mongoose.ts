import { Types } from 'mongoose';
import { HotCache, type TypeCodec } from 'nestjs-cache-guard';
import { Product } from '../models/mongoose.js';

const objectId: TypeCodec<Types.ObjectId, string> = {
  name: 'ObjectId',
  type: Types.ObjectId,
  encode: (id) => id.toHexString(),
  decode: (hex) => new Types.ObjectId(hex),
};

export class ProductService {
  @HotCache({ ttl: '10m', types: [objectId] })
  async findOne(id: string) {
    return Product.findById(id).lean();
  }
}
