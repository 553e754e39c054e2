import { describe, expect, it } from '@jest/globals';
import { BadRequestException, ForbiddenException, Injectable } from '@nestjs/common';
import fc from 'fast-check';
import { HotCacheMany } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { startApp } from '../support/app.js';
import { rejection, times } from '../support/async.js';
import { type Row, range, rows } from '../support/database.js';
import { type Policy, keyOf, startBatches } from '../support/shop.js';
import { server, useRedis } from '../support/stores.js';

useRedis();

const open = (policy?: Policy) => startBatches({ redis: server.url }, policy);
const outcome = (call: Promise<unknown>) => call.catch((error) => error);
const withCode = (code: string) => Object.assign(new Error('No'), { code });
const has = (found: Row[], id: number) => found.some((row) => row.id === id);

describe('Calls that share a run each get what their own would have given', () => {
  it.each([
    ['a data exception', withCode('22P02')],
    ['a 400', new BadRequestException()],
    ['any error', new TypeError('No')],
  ])('when one id causes %s', async (_, error) => {
    const { products, db } = await open({ breaker: { failures: 1, openFor: '1h' } });
    db.after = (found: Row[]) => (has(found, 1) ? Promise.reject(error) : found);
    const answers = await times(64, (index) => outcome(products.findMany([index + 1])));
    expect(answers).toEqual(range(1, 64).map((id) => (id === 1 ? error : rows([id]))));
    expect(db.queries.length).toBeLessThanOrEqual(13);

    db.queries.length = 0;
    expect(await products.findMany([2, 64, 65])).toEqual(rows([2, 64, 65]));
    expect(db.queries).toEqual([[65]]);
  });

  it('when a call waits for a good id of a call that has a bad one', async () => {
    const { products, db } = await open();
    const error = new Error('No');
    db.after = (found: Row[]) => (has(found, 9) ? Promise.reject(error) : found);
    const calls = [[1, 9], [1], [9, 1], [9, 1]].map((ids) => products.findMany(ids));
    const answers = await Promise.all([...calls, products.findOne(1)].map(outcome));
    expect(answers).toEqual([error, rows([1]), error, error, ...rows([1])]);
    expect(db.queries).toEqual([[1, 9], [1]]);
  });

  it.each(['aa', 'bb'])('when the origin spells BB as bb, beside a call for %s', async (other) => {
    @Injectable()
    class Users {
      @HotCacheMany({ ttl: '1h', key: keyOf, idOf: ({ id }) => id })
      async find(ids: string[]) {
        return [...new Set(ids.map((id) => id.toLowerCase()))].map((id) => ({ id }));
      }
    }
    const { module, cache } = await startApp({ redis: server.url }, { providers: [Users] });
    const calls = [other, 'BB'].map((id) => outcome(module.get(Users).find([id])));
    expect(await Promise.all(calls)).toMatchObject([[{ id: other }], { code: 'CACHE_CONFIG' }]);
    expect(await cache.peek(keyOf('BB'))).toBeUndefined();
  });

  it('when the origin gives 100 rows at most', async () => {
    const { products, db } = await open();
    db.after = (found: Row[]) => found.slice(0, 100);
    const lists = [range(1, 80), range(1, 160).slice(80)];
    const answers = await Promise.all(lists.map((ids) => products.findMany(ids)));
    expect(answers).toEqual(lists.map((ids) => rows(ids)));
    db.queries.length = 0;
    expect([await products.findMany(range(1, 160)), db.queries]).toEqual([rows(range(1, 160)), []]);
  });

  it('when that limit cuts the lists of a one-to-many method short', async () => {
    const { products, db } = await open();
    db.after = (found: Row[]) => {
      const all = found.flatMap((row) => [row, row]).slice(0, 3);
      return new Map(found.map(({ id }) => [id, all.filter((row) => row.id === id)]));
    };
    const answers = await times(3, (index) => products.byId([index + 1]));
    expect(answers).toEqual(range(1, 3).map((id) => new Map([[id, rows([id, id])]])));
  });

  it('when the method refuses the user in the async context of the first', async () => {
    const { products, db } = await open();
    const [user, error] = [new AsyncLocalStorage<string>(), new ForbiddenException()];
    db.after = (found) => (user.getStore() === 'guest' ? Promise.reject(error) : found);
    const calls = ['guest', 'ann'].map((name, at) =>
      user.run(name, () => products.findMany([at + 1])),
    );
    expect(await Promise.all(calls.map(outcome))).toEqual([error, rows([2])]);
  });

  it('whatever they ask of an origin that has a limit, missing rows and a malformed id', async () => {
    const { products, db, cache } = await open();
    const error = withCode('22003');
    db.after = (found: Row[]) => (has(found, 9) ? Promise.reject(error) : found.slice(0, 4));
    const ids = fc.uniqueArray(fc.integer({ min: -3, max: 12 }), { minLength: 1, maxLength: 4 });
    const ticks = fc.sample(fc.array(ids, { maxLength: 8 }), { seed: 1, numRuns: 40 });
    for (const [tick, lists] of ticks.entries()) {
      const own = lists.map((list) =>
        list.includes(9) ? error : rows(list.filter((id) => id > 0)),
      );
      const calls = lists.map((list) => outcome(products.findMany(list)));
      expect([tick, await Promise.all(calls)]).toEqual([tick, own]);
      await cache.clear();
    }
  });
});

describe('One call for more rows than the origin gives at once', () => {
  it.each([25, 64, 100])('leaves no row cached as missing, at a limit of %i', async (limit) => {
    const { products, db } = await open();
    db.after = (found: Row[]) => found.slice(0, limit);
    expect(await products.findMany([-1, ...range(1, 160)])).toEqual(rows(range(1, 160)));
    db.queries.length = 0;
    expect(await times(160, (index) => products.findOne(index + 1))).toEqual(rows(range(1, 160)));
    expect([await products.findMany([-1]), db.queries]).toEqual([[], []]);
  });

  it('is suspected only at a round number of rows, and a failed check fails no call', async () => {
    const { products, db, cache } = await open();
    db.after = (found) => (found.length > 0 ? found : Promise.reject(new BadRequestException()));
    for (const count of [19, 20]) {
      expect(await products.findMany([-1, ...range(1, count)])).toEqual(rows(range(1, count)));
      await cache.clear();
    }
    expect(db.queries.map(({ length }) => length)).toEqual([20, 21, 1]);
  });
});

describe('The price of that', () => {
  it('is one query for all the missing ids, which are then cached', async () => {
    const { products, db } = await open();
    const ask = () => times(6, (index) => products.findMany([index - 2]));
    await ask();
    expect((await ask()).flat()).toEqual(rows([1, 2, 3]));
    expect(db.queries.join(' ')).toBe('-2,-1,0,1,2,3 -2,-1,0');
  });

  it.each([
    ['none for a refused connection', withCode('ECONNREFUSED'), 1],
    ['none for a database that shuts down', withCode('57P01'), 1],
    ['three queries for a failure of unknown cause', new Error('No'), 4],
  ])('is %s', async (_, error, queries) => {
    const { products, db } = await open();
    db.failWith(error);
    const errors = await times(100, (index) => rejection(products.findMany([index + 1, 500])));
    expect([errors, db.queries.length]).toEqual([Array(100).fill(error), queries]);
  });

  it('is no missing row in the cache when the query that would confirm it fails', async () => {
    const { products, db, cache } = await open();
    const error = withCode('ECONNRESET');
    db.after = (found: Row[]) => (found.length > 0 ? found : Promise.reject(error));
    const answers = await Promise.all([1, -1].map((id) => outcome(products.findMany([id]))));
    expect([answers, await cache.peek(keyOf(-1))]).toEqual([[rows([1]), error], undefined]);
  });
});
