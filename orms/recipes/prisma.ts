import { HotCache, type TypeCodec } from 'nestjs-cache-guard';
import { Prisma, type PrismaClient } from '../models/generated/client.js';

const decimal: TypeCodec<Prisma.Decimal, string> = {
  name: 'Decimal',
  type: Prisma.Decimal,
  encode: (value) => value.toJSON(),
  decode: (text) => new Prisma.Decimal(text),
};

export class ProductService {
  constructor(private readonly prisma: PrismaClient) {}

  @HotCache({ ttl: '10m', types: [decimal] })
  async findOne(id: number) {
    return this.prisma.product.findUnique({ where: { id } });
  }
}
