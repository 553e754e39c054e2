import { beforeAll, describe, expect, it } from '@jest/globals';
import { HotCache, type HotCacheOptions } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));

const compile = (source: string) => new Function(`return ${source}`)();

const SOURCE = `class Products extends (class Base { inBase() { return 'base' } }) {
  inClass() { return 'class' }
  async find(id) { return this.load('method') }
}`;
const INHERITED = `class Products extends (class Base { async find(id) { return this.load('base') } }) {
  inClass() { return 'class' }
}`;

interface Release {
  source?: string;
  options?: HotCacheOptions;
  /** Changes the class before `@HotCache` runs, as a decorator below it does, or after. */
  before?: (prototype: any) => void;
  after?: (prototype: any) => void;
}

function wrap(prototype: any) {
  const { find } = prototype;
  prototype.find = function (...args: unknown[]) {
    return find.apply(this, args);
  };
}

/** Two releases of one class, side by side on one Redis. Each gives its own name as the value. */
async function deploy(...releases: [old: Release, next: Release]) {
  const namespace = uniqueNamespace();
  const run = async ({ source = SOURCE, options, before, after }: Release, name: string) => {
    const Products = compile(source);
    let owner = Products.prototype;
    while (!Object.hasOwn(owner, 'find')) owner = Object.getPrototypeOf(owner);
    before?.(owner);
    const method = Object.getOwnPropertyDescriptor(owner, 'find')!;
    HotCache(options)(owner, 'find', method);
    Object.defineProperty(owner, 'find', method);
    after?.(owner);
    const settings = { redis: server.url, namespace, defaults: { ttl: '1h' } };
    const app = await startApp(settings, { providers: [Products] });
    const products = Object.assign(app.module.get(Products), { load: () => name });
    return { ...app, products, handle: app.cache.of(Products, 'find') };
  };
  const [old, next] = [await run(releases[0], 'old'), await run(releases[1], 'new')];
  const alternate = async () => {
    const got = [];
    for (const side of [old, next, next, old]) got.push(await side.products.find(1));
    return got.join(' ');
  };
  return { old, next, alternate };
}

const changed = (word: string, source = SOURCE) => ({ source: source.replace(`'${word}'`, '0') });
const listing = (...types: string[]) => ({ options: { types: types.map(compile) } });
const codec = (encode: string) =>
  listing(`{ name: 'Row', type: class Row {}, encode: ${encode}, decode: (text) => text }`);
const mixin = (text: string) => ({
  before: (prototype: any) =>
    (prototype.find = compile(`async function () { return this.load(${text}) }`)),
});

describe('with a default key and no version, two releases', () => {
  it.each<[string, Release, Release]>([
    ['the method', {}, changed('method')],
    ['another method of the class', {}, changed('class')],
    ['the class that it extends', {}, changed('base')],
    ['an inherited method', { source: INHERITED }, changed('base', INHERITED)],
    ['the heir of a method', { source: INHERITED }, changed('class', INHERITED)],
    ['a wrapped method', { before: wrap }, { before: wrap, ...changed('method') }],
    ["a mixin's method", mixin('1'), mixin('2')],
    ['a listed class', listing('class Row { a }'), listing('class Row { b }')],
    ['a codec', codec('(row) => row.a'), codec('(row) => row.b')],
    ['whether they give a version', { options: { version: 1 } }, {}],
  ])("never get each other's value if they differ in %s", async (_, ...releases) => {
    const { alternate, old, next } = await deploy(...releases);
    expect(await alternate()).toBe('old new new old');
    expect([old.cache.stats().loads, next.cache.stats().loads, next.logs]).toEqual([2, 1, []]);
  });

  it.each<[string, Release, Release]>([
    ['nothing differs', {}, {}],
    ['a tracer wraps the method in one', {}, { after: wrap }],
    [
      'only the order of `types` differs',
      listing('class A {}', 'class B {}'),
      listing('class B {}', 'class A {}'),
    ],
    [
      'they have a `key`',
      { options: { key: 'k' } },
      { options: { key: 'k' }, ...changed('method') },
    ],
    [
      'they have one `version`',
      { options: { version: 1 } },
      { options: { version: 1 }, ...changed('method') },
    ],
  ])('share entries if %s', async (_, ...releases) => {
    expect(await (await deploy(...releases)).alternate()).toBe('old old old old');
  });

  it("do not take the other's load while they wait for it", async () => {
    const { old, next } = await deploy({}, changed('method'));
    const slow = gate<string>();
    old.products.load = slow.pass;
    const early = old.products.find(1);
    await slow.reached;
    const late = next.products.find(1);
    await until(() => next.eventsOf('wait').length);
    slow.open('old');
    expect([await early, await late]).toEqual(['old', 'new']);
  });

  it("evict each other's entries, by all arguments or by none", async () => {
    const { old, next } = await deploy({}, changed('method'));
    for (const [reader, writer] of [
      [old, next],
      [next, old],
    ] as const) {
      for (const args of [[1], []]) {
        await reader.products.find(1);
        expect(await reader.handle.peek(1)).toBeDefined();
        await writer.handle.evict(...args);
        expect(await reader.handle.peek(1)).toBeUndefined();
      }
    }
  });
});

it("a version from source text does not keep the service from the method's key", async () => {
  const { cache, products } = (await deploy({}, {})).next;
  const key = cache.keyFor(products, 'find', 1);
  await products.find(1);
  expect(await cache.peek(key)).toMatchObject({ value: 'new' });
  expect(await cache.peek(key, { version: 1 })).toBeUndefined();
  await cache.set(key, 'of no version');
  expect(await products.find(1)).toBe('of no version');
});
