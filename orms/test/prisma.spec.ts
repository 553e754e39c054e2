import { beforeAll, expect, it } from '@jest/globals';
import { PrismaPg } from '@prisma/adapter-pg';
import { Decimal } from 'decimal.js';
import { HotCacheEvict } from 'nestjs-cache-guard';
import { startApp } from '../../test/support/app.js';
import { onCleanUp } from '../../test/support/cleanup.js';
import { PostgresServer } from '../../test/support/postgres-server.js';
import { Prisma, PrismaClient } from '../models/generated/client.js';
import { ProductService } from '../recipes/prisma.js';
import { advisedTypes, roundTrip } from './advice.js';
import { hitOf, startWith } from './shop.js';

const PRICE = '12345678901234567890.0000000001';
let prisma: PrismaClient;

beforeAll(async () => {
  const { url } = await PostgresServer.start();
  prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  onCleanUp(() => prisma.$disconnect());
  await prisma.$executeRaw`CREATE TABLE "Product" (id int PRIMARY KEY, name text, price numeric(40, 10))`;
  await prisma.product.createMany({
    data: [1, 2].map((id) => ({ id, name: 'Kettle', price: PRICE })),
  });
});

const query = (id: number) => prisma.product.findUniqueOrThrow({ where: { id } });

it('gives on a hit the row that a query does, with every digit', async () => {
  const hit = await hitOf(
    () => new ProductService(prisma),
    (products) => products.findOne(1),
  );
  expect(hit.price).toBeInstanceOf(Prisma.Decimal);
  expect(hit.price.toFixed()).toBe(PRICE);
  expect(hit).toEqual(await query(1));
});

it("has advice that works for Prisma's Decimal, beside that of decimal.js", async () => {
  const value = { row: await query(1), rate: new Decimal('-0') };
  const imports = { Decimal: Prisma.Decimal, Decimal2: Decimal };
  const copy = roundTrip(value, advisedTypes(value, imports));
  expect(copy.row.price.toFixed()).toBe(PRICE);
  expect(copy).toStrictEqual(value);
});

it('fails the boot with that advice when Decimal is listed bare', async () => {
  const start = async () =>
    startApp({ redis: 'in-process', defaults: { types: [Prisma.Decimal] } });
  await expect(start()).rejects.toThrow("{ name: 'Decimal', type: Decimal, encode: (value) =>");
});

it("runs a decorated method's query at once, outside $transaction([...])", async () => {
  class Writer {
    @HotCacheEvict({ key: 'product' })
    rename(name: string): Promise<unknown> {
      return prisma.product.update({ where: { id: 2 }, data: { name } });
    }
  }
  const { service } = await startWith(new Writer());
  const renaming = service.rename('Teapot');
  const transaction = async () => prisma.$transaction([renaming as Prisma.PrismaPromise<unknown>]);

  await expect(transaction()).rejects.toThrow('Prisma Client promises');
  await renaming;
  expect((await query(2)).name).toBe('Teapot');
});
