import { beforeAll, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import fc from 'fast-check';
import { CacheConfigError, HotCache } from 'nestjs-cache-guard';
import { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import { type App, startApp } from '../support/app.js';
import { rejection } from '../support/async.js';
import { HIDING, preciseDate } from './hidden.js';

class Query {
  constructor(readonly page: number) {}
}

class Secretive {
  #id: number;
  constructor(id: number) {
    this.#id = id;
  }
  get id() {
    return this.#id;
  }
}

@Injectable()
class Search {
  readonly region = 'eu';

  @HotCache()
  async find(..._args: unknown[]) {
    return 1;
  }

  @HotCache({
    key(id) {
      return `${this.region}:${id}`;
    },
  })
  async named(id: number) {
    return id;
  }

  @HotCache({ key: (user) => user.id! })
  async careless(user: { id?: string }) {
    return user;
  }
}

abstract class Repository {
  @HotCache()
  async findById(id: number) {
    return `${this.constructor.name} ${id}`;
  }
}
@Injectable()
class Users extends Repository {}
@Injectable()
class Orders extends Repository {
  @HotCache()
  override async findById(id: number) {
    return `[${await super.findById(id)}]`;
  }
}

const options = { redis: 'in-process', defaults: { ttl: '1m' } };
let app: App;
let search: Search;
const keyOf = (...args: unknown[]) => app.cache.keyFor(search, 'find', ...args);

beforeAll(async () => {
  app = await startApp(options, { providers: [Search, Users, Orders] });
  search = app.module.get(Search);
});

// Stored entries are found by these, so they are part of the format.
it('a default key reads like the call', () => {
  expect(keyOf()).toBe('Search.find()');
  expect(keyOf(42, 'a', { b: [null, 1n], a: new Date(5) })).toBe(
    'Search.find(42,"a",{"a":Date(5),"b":[null,1n]})',
  );
  expect(app.cache.keyFor(app.module.get(Users), 'findById', 1)).toBe(
    'Users<Repository.findById(1)',
  );
});

it.each([
  [
    ['a:b', 'c'],
    ['a', 'b:c'],
  ],
  [['a","b'], ['a', 'b']],
  [[1], ['1']],
  [[1], [1n]],
  [[null], [undefined]],
  [[undefined, 1], [1]],
  [[[1, 2]], [1, 2]],
  [[/a/], [/b/]],
  [[/a/], [/a/i]],
  [[new Date(1)], [new Date(2)]],
  [[new Set([1])], [new Set([2])]],
  [[new Map([[1, 2]])], [new Map([[1, 3]])]],
  [[Buffer.from('a')], [Buffer.from('b')]],
  [[new Query(1)], [new Query(2)]],
  [[new URL('https://example.com/a')], [new URL('https://example.com/b')]],
  [[preciseDate(0.0001)], [preciseDate(0.0002)]],
  [[{ price: 'ASC', name: 'ASC' }], [{ name: 'ASC', price: 'ASC' }]],
  [[{ price: -1, name: 1 }], [{ name: 1, price: -1 }]],
  [[{ sort: { price: 1, name: 1 } }], [{ sort: { name: 1, price: 1 } }]],
  [[{ shop: { name: 'asc' }, id: 'desc' }], [{ id: 'desc', shop: { name: 'asc' } }]],
  [[`${'x'.repeat(999)}a`], [`${'x'.repeat(999)}b`]],
])('the arguments %p and %p differ', (one, other) => {
  expect(keyOf(...one)).not.toBe(keyOf(...other));
});

it('arguments share a key exactly when they are equal', () => {
  const leaf = fc.constantFrom(1, '1', '', ',', '"', null, 'null', true);
  const value = fc.anything({
    values: [leaf],
    key: fc.constantFrom('a', 'b', 'a":1,"b'),
    maxDepth: 2,
    maxKeys: 2,
  });
  const args = fc.array(value, { maxLength: 2 });
  fc.assert(
    fc.property(args, args, (one, other) => {
      expect(keyOf(...one) === keyOf(...other)).toBe(isDeepStrictEqual(one, other));
    }),
    { seed: 7, numRuns: 3_000 },
  );
});

it('property order and an omitted last argument do not matter', () => {
  expect(keyOf({ a: 1, b: { c: 2, d: 3 } }, undefined)).toBe(keyOf({ b: { d: 3, c: 2 }, a: 1 }));
  expect(keyOf(new Query(1))).toBe(keyOf(new Query(1)));
  expect(keyOf({ page: 1, shop: 2 })).toBe(keyOf({ shop: 2, page: 1 }));
  expect(keyOf({ by: 'name', way: 'ASC' })).toBe(keyOf({ way: 'ASC', by: 'name' }));
  expect(keyOf({ order: { id: 7, total: 1 } })).toBe(keyOf({ order: { total: 1, id: 7 } }));
});

it('a long key is hashed', () => {
  expect(keyOf('x'.repeat(10_000))).toMatch(/^Search\.find\(#[\w-]{43}\)$/);
});

const cycle: any = {};
cycle.self = cycle;

it.each([
  ['a function', { filter() {} }],
  ['a cycle', cycle],
  ['a request', new IncomingMessage(new Socket())],
  ['a symbol as a key', { [Symbol('gt')]: 5 }],
  ['an instance of Secretive', new Secretive(1)],
  ['an instance of Promise', Promise.resolve()],
])('%s cannot be keyed, and the error names `key`', async (what, argument) => {
  const error = await rejection(search.find(1, argument));
  expect(error).toBeInstanceOf(CacheConfigError);
  expect(error.message).toContain(`Search.find: argument 2 holds ${what}`);
  expect(error.message).toContain('`key`');
});

it.each(HIDING)('an argument with something hidden in %s cannot be keyed', (_, make) => {
  expect(() => keyOf({ part: make(7) })).toThrow('Search.find: argument 1 holds');
});

it('`toJSON` may stand for a hidden field as text, but may not leave it out of an object', () => {
  const id = Symbol();
  class Id {
    [id] = 7;
    toJSON(): unknown {
      return String(this[id]);
    }
  }
  class Partial extends Id {
    override toJSON() {
      return {};
    }
  }
  expect(keyOf(new Id())).toBe('Search.find(Id("7"){})');
  expect(() => keyOf(new Partial())).toThrow('a symbol as a key');
});

it('a key function has the instance as `this`, and gives the key that `evict` takes', async () => {
  await search.named(7);
  expect(await app.cache.peek('eu:7')).toEqual({ value: 7, stale: false });
  await app.cache.evict(app.cache.keyFor(search, 'named', 7));
  expect(await app.cache.peek('eu:7')).toBeUndefined();
});

it('a key function that gives no text is an error, not a key that all callers share', async () => {
  await expect(search.careless({})).rejects.toThrow('Search.careless: `key()` must be a string');
});

it('subclasses of one base have their own entries, and an override may call super', async () => {
  expect(await app.module.get(Users).findById(1)).toBe('Users 1');
  expect(await app.module.get(Orders).findById(1)).toBe('[Orders 1]');
  expect(await app.module.get(Orders).findById(1)).toBe('[Orders 1]');
});

it('keyFor refuses a method that is not cached', () => {
  expect(() => app.cache.keyFor({ plain() {} }, 'plain')).toThrow(
    'plain is not a method with @HotCache',
  );
});

it('two classes of one name that would share keys fail the boot', async () => {
  const feature = () => {
    @Injectable()
    class Service {
      @HotCache()
      async list() {
        return [];
      }
    }
    @Module({ providers: [Service] })
    class Feature {}
    return Feature;
  };
  await expect(startApp(options, { imports: [feature(), feature()] })).rejects.toThrow(
    'Service.list: two classes of this name would share keys',
  );
});
