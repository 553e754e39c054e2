import { beforeAll, expect, it } from '@jest/globals';
import { MikroORM, wrap } from '@mikro-orm/postgresql';
import { onCleanUp } from '../../test/support/cleanup.js';
import { PostgresServer } from '../../test/support/postgres-server.js';
import { Label, Product, Review } from '../models/mikro-orm.js';
import { ProductService } from '../recipes/mikro-orm.js';
import { refusalOf, roundTrip } from './advice.js';
import { hitOf, startWith, WRITTEN_AT } from './shop.js';

let orm: MikroORM;

beforeAll(async () => {
  const { url } = await PostgresServer.start();
  orm = await MikroORM.init({ clientUrl: url, entities: [Product, Review, Label] });
  onCleanUp(() => orm.close());
  await orm.schema.createSchema();
  const em = orm.em.fork();
  await em.insertMany(
    Product,
    [1, 2].map((id) => ({ id, name: 'Kettle' })),
  );
  await em.insert(Review, { id: 1, writtenAt: WRITTEN_AT, product: 1 });
  await em.insert(Label, { id: 1, name: 'steel' });
  await em.insert(Label, { id: 2, name: 'brushed', parent: 1 });
});

it('gives on a hit the data of an entity and its relations', async () => {
  const hit = await hitOf(
    () => new ProductService(orm.em),
    (products) => products.findOne(1),
  );
  expect(hit).toEqual({
    id: 1,
    name: 'Kettle',
    reviews: [{ id: 1, writtenAt: WRITTEN_AT, product: 1 }],
  });
});

it("does not store a row from the request's identity map, as a load with no fork does", async () => {
  const em = orm.em.fork();
  await em.findOne(Product, 2, { populate: ['reviews'] });
  await orm.em.fork().nativeUpdate(Product, 2, { name: 'Teapot' });
  const { service, cache } = await startWith(new ProductService(em));
  const unforked = async () => (await em.findOneOrFail(Product, 2)).name;

  expect((await service.findOne(2))!.name).toBe('Teapot');
  expect(await cache.getOrLoad('name', unforked)).toBe('Kettle');
});

it('stores a listed entity, but `flush` does not write an edit of it, even after a miss', async () => {
  const em = orm.em.fork();
  const { cache } = await startWith(new ProductService(em));
  const label = await cache.getOrLoad('label', () => em.findOneOrFail(Label, 1), {
    types: [Label],
  });
  expect(cache.stats()).toMatchObject({ loads: 1, errors: 0 });
  expect(label).toBeInstanceOf(Label);

  label.name = 'glass';
  await em.flush();
  expect((await orm.em.fork().findOneOrFail(Label, 1)).name).toBe('steel');
});

it('stores a listed entity with a populated to-one relation', async () => {
  const label = await orm.em.fork().findOneOrFail(Label, 2, { populate: ['parent'] });
  expect(roundTrip(label, [Label]).parent!.name).toBe('steel');
});

it.each([
  ['not listed', []],
  ['listed', [Product, Review]],
])('has advice that works for an entity with a collection that is %s', async (_, listed) => {
  const product = await orm.em.fork().findOneOrFail(Product, 1, { populate: ['reviews'] });
  expect(refusalOf(product, listed)).toBe(
    'Cannot store a MikroORM entity at value. Return `wrap(entity).toObject()`.',
  );
  expect(roundTrip(wrap(product).toObject()).reviews).toHaveLength(1);
});
