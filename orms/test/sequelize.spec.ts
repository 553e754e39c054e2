import { beforeAll, expect, it } from '@jest/globals';
import { Sequelize } from 'sequelize';
import { onCleanUp } from '../../test/support/cleanup.js';
import { PostgresServer } from '../../test/support/postgres-server.js';
import { defineModels, Product, Review } from '../models/sequelize.js';
import { ProductService } from '../recipes/sequelize.js';
import { refusalOf, roundTrip } from './advice.js';
import { hitOf, WRITTEN_AT } from './shop.js';

beforeAll(async () => {
  const sequelize = new Sequelize((await PostgresServer.start()).url, { logging: false });
  onCleanUp(() => sequelize.close());
  defineModels(sequelize);
  await sequelize.sync();
  await Product.create({ id: 1, name: 'Kettle' });
  await Review.create({ writtenAt: WRITTEN_AT, ProductId: 1 });
});

const hit = () =>
  hitOf(
    () => new ProductService(),
    (products) => products.findOne(1),
  );

it('gives on a hit the data of a row and of those that it includes', async () => {
  expect(await hit()).toMatchObject({ name: 'Kettle', reviews: [{ writtenAt: WRITTEN_AT }] });
});

it('gives no model, but `build` makes one that updates', async () => {
  const row = await hit();
  expect(row).not.toHaveProperty('save');
  await Product.build(row, { isNewRecord: false }).update({ name: 'Teapot' });
  expect((await Product.findAll()).map((product) => product.get('name'))).toEqual(['Teapot']);
});

it.each([
  ['not listed', []],
  ['listed', [Product, Review]],
])('has advice that works for a model that is %s', async (_, listed) => {
  const row = (await Product.findByPk(1, { include: 'reviews' }))!;
  expect(refusalOf(row, listed)).toBe(
    'Cannot store a Sequelize model at value. Return `row.get({ plain: true })`.',
  );
  expect(roundTrip(row.get({ plain: true }))).toEqual(row.get({ plain: true }));
});
