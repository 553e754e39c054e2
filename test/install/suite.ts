// Copied as shop.spec.ts, for the test runner that `nest new` has set up.
import type { INestApplication } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { notStrictEqual, strictEqual } from 'node:assert';
import { randomUUID } from 'node:crypto';
import { checks } from './checks.js';
import { Products, Shop } from './shop.js';
import { wiring } from './wiring.js';

type Step = () => Promise<unknown>;
declare const it: (name: string, test: Step) => void;
declare const beforeAll: (step: Step) => void;
declare const afterAll: (step: Step) => void;

const compile = () => Test.createTestingModule({ imports: [Shop.within(randomUUID())] }).compile();

let app: INestApplication;
beforeAll(async () => {
  app = (await compile()).createNestApplication();
  await app.listen(0, '127.0.0.1');
});
afterAll(() => app.close());

for (const [name, check] of Object.entries(checks)) it(name, () => check(app));
for (const [name, check] of Object.entries(wiring)) it(name, () => check(process.env.REDIS_URL!));

it('guards a testing module that was never started', async () => {
  const module = await compile();
  const products = module.get(Products);
  strictEqual(await products.mutex(1), await products.mutex(1));
  await module.close();
});

it('runs an instance that no application made as it was written', async () => {
  const products = new Products();
  notStrictEqual(await products.mutex(1), await products.mutex(1));
});
