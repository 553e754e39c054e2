import { beforeAll, expect, it } from '@jest/globals';
import mongoose, { Types } from 'mongoose';
import { createRequire } from 'node:module';
import { onCleanUp } from '../../test/support/cleanup.js';
import { Product } from '../models/mongoose.js';
import { ProductService } from '../recipes/mongoose.js';
import { advisedTypes, refusalOf, roundTrip } from './advice.js';
import { startMongo } from './mongo-server.js';
import { hitOf, WRITTEN_AT } from './shop.js';

let id: string;

beforeAll(async () => {
  await mongoose.connect(await startMongo());
  onCleanUp(() => mongoose.disconnect());
  ({ id } = await Product.create({ name: 'Kettle', reviews: [{ writtenAt: WRITTEN_AT }] }));
});

const hit = () =>
  hitOf(
    () => new ProductService(),
    (products) => products.findOne(id),
  );

it('gives on a hit what a lean query does', async () => {
  const product = await hit();
  expect(product._id.equals(id)).toBe(true);
  expect(product.reviews[0]!._id).toBeInstanceOf(Types.ObjectId);
  expect(product).toEqual(await Product.findById(id).lean());
});

it('gives no document, but `hydrate` makes one that saves', async () => {
  const product = await hit();
  expect(product).not.toHaveProperty('save');
  await Product.hydrate(product).set('name', 'Teapot').save();
  expect((await Product.findById(id))!.name).toBe('Teapot');
});

it.each([
  ['not listed', []],
  ['listed', [Product]],
])('has advice that works for a document whose model is %s', async (_, listed) => {
  const document = (await Product.findById(id))!;
  const message = refusalOf(document, listed);
  expect(message).toMatch(/^Cannot store a Mongoose document at value\. .* `\.lean\(\)`/);
  expect(message).not.toContain('InternalCache');

  for (const value of [await Product.findById(id).lean(), document.toObject()]) {
    expect(roundTrip(value, advisedTypes(value, { ObjectId: Types.ObjectId }))).toEqual(value);
  }
});

it("refuses Mongoose 7's ObjectId when it is listed bare, with advice that works", () => {
  const { ObjectId } = createRequire(import.meta.url)('mongoose7').Types;
  const value = { _id: new ObjectId(id) };
  const types = advisedTypes(value, { ObjectId }, [ObjectId]);
  expect(roundTrip(value, types)._id.toHexString()).toBe(id);
});
