import { beforeAll, beforeEach, expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { instanceToPlain } from 'class-transformer';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { recordingLogger, watch } from '../../test/support/app.js';
import { onCleanUp } from '../../test/support/cleanup.js';
import { PostgresServer } from '../../test/support/postgres-server.js';
import { Label, Product, Review, Size } from '../models/typeorm.js';
import { cacheGuard } from '../recipes/typeorm.js';
import { advisedTypes, roundTrip } from './advice.js';
import { redisServer, WRITTEN_AT } from './shop.js';

let db: DataSource;

beforeAll(async () => {
  const { url } = await PostgresServer.start();
  const entities = [Product, Review, Label];
  db = new DataSource({ type: 'postgres', driver: pg, url, entities, synchronize: true });
  await db.initialize();
  onCleanUp(() => db.destroy());
  const labels = [await db.manager.save(Label, { name: 'steel' })];
  const product = { name: 'Kettle', supplierPassword: 'secret', size: { litres: 2 }, labels };
  await db.manager.save(Product, [
    { ...product, id: 1 },
    { ...product, id: 2 },
  ]);
  await db.manager.insert(Review, { id: 1, writtenAt: WRITTEN_AT, product: { id: 1 } });
  process.env.REDIS_URL = redisServer().url;
});
beforeEach(() => redisServer().admin.flushall());

const query = (id: number) =>
  db.manager.findOneOrFail(Product, { where: { id }, relations: { reviews: true, labels: true } });

async function start() {
  const providers = [{ provide: DataSource, useValue: db }];
  const database = { module: class Database {}, global: true, providers, exports: [DataSource] };
  const builder = Test.createTestingModule({ imports: [database, cacheGuard] });
  const module = await builder.setLogger(recordingLogger().logger).compile();
  const { cache } = watch(module);
  await module.init();
  const findOne = (id: number) => cache.getOrLoad(`p:${id}`, () => query(id), { types: [Size] });
  return { cache, findOne };
}

it('gives on a hit the entity and relations that a query does', async () => {
  await (await start()).findOne(1);
  const { cache, findOne } = await start();
  const hit = await findOne(1);

  expect(cache.stats()).toMatchObject({ loads: 0, hits: 1, errors: 0 });
  expect(hit.reviews[0]).toBeInstanceOf(Review);
  expect(hit.reviews[0]!.writtenAt).toEqual(WRITTEN_AT);
  expect(hit).toStrictEqual(await query(1));
});

it('saves an entity that came from the cache', async () => {
  const { cache, findOne } = await start();
  await findOne(2);
  await db.manager.save(Object.assign(await findOne(2), { name: 'Teapot' }));

  expect(cache.stats()).toMatchObject({ hits: 1 });
  expect((await query(2)).name).toBe('Teapot');
});

it('keeps an @Exclude() field out of a response, but not out of Redis', async () => {
  const { findOne } = await start();
  await findOne(1);
  expect(instanceToPlain(await findOne(1))).not.toHaveProperty('supplierPassword');

  const { admin } = redisServer();
  const [key] = await admin.keys('*p:1*entry');
  expect(await admin.get(key!)).toContain('"supplierPassword":"secret"');
});

it('has advice that works for each class of an entity', async () => {
  const product = await query(1);
  const types = advisedTypes(product, { Product, Review, Label, Size });
  expect(roundTrip(product, types)).toStrictEqual(product);
});
