import { beforeAll, describe, expect, test } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { type CacheType, HotCache } from 'nestjs-cache-guard';
import { readdirSync, readFileSync } from 'node:fs';
import { type App, startApp } from '../support/app.js';
import { rejection } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

// Each fixture is what a release wrote to Redis, key by key. Fixtures are added, and never edited.
const FIXTURES = new URL('../fixtures/', import.meta.url);

class Review {
  constructor(readonly stars: number) {}
}

const types: CacheType[] = [
  Review,
  { name: 'URL', type: URL, encode: (url) => url.href, decode: (href) => new URL(href) },
];

const EVERY_TYPE = {
  json: { text: 'é缓\n"', number: 1.5, list: [true, null] },
  special: [undefined, NaN, Infinity, -Infinity, -0, 2n ** 70n],
  date: new Date('2026-01-02T03:04:05.678Z'),
  bytes: [Buffer.from([0, 255]), new Uint8Array([1, 2])],
  map: new Map([[1, new Set(['a'])]]),
  dictionary: Object.assign(Object.create(null), { a: 1 }),
  review: new Review(5),
  link: new URL('https://example.com/a'),
};

const unexpected = () => Promise.reject(new Error('It should have been a hit.'));

@Injectable()
class Catalog {
  @HotCache()
  search(_query: unknown): Promise<string> {
    return unexpected();
  }
}

describe.each(readdirSync(FIXTURES).filter((name) => name.startsWith('format-')))('%s', (file) => {
  let app: App;

  beforeAll(async () => {
    const server = await RedisServer.start();
    await server.admin.mset(JSON.parse(readFileSync(new URL(file, FIXTURES), 'utf8')));
    // An entry is judged by today's policy, so this must reach from when it was written.
    const defaults = { ttl: '36500d', emptyTtl: '36500d', types };
    app = await startApp(
      { redis: server.url, namespace: 'golden', defaults },
      { providers: [Catalog] },
    );
  });

  test('opens a value of every type', async () => {
    expect(await app.cache.getOrLoad('types', unexpected)).toStrictEqual(EVERY_TYPE);
  });

  test('opens empty results', async () => {
    expect(await app.cache.getOrLoad('null', unexpected)).toBeNull();
    expect(await app.cache.getOrLoad('undefined', unexpected)).toBeUndefined();
    const error = await rejection(app.cache.getOrLoad('not-found', unexpected));
    expect(error).toBeInstanceOf(NotFoundException);
    expect(error.getResponse()).toEqual({
      message: 'No product',
      error: 'Not Found',
      statusCode: 404,
    });
  });

  test('opens an entry that was expired, and a pass marker', async () => {
    expect(await app.cache.peek('expired')).toEqual({ value: 'old', stale: true });
    expect(await app.cache.peek('pass')).toBeUndefined();
    expect(app.eventsOf('error')).toEqual([]);
  });

  test('finds entries by their scope, and by default and long keys', async () => {
    const catalog = app.module.get(Catalog);
    expect(await app.cache.getOrLoad('scoped', unexpected, { scope: 'acme' })).toBe('scoped');
    expect(await app.cache.getOrLoad('k'.repeat(300), unexpected)).toBe('long');
    expect(await catalog.search({ page: 1, since: new Date(0), in: new Set([1n]) })).toBe(
      'short query',
    );
    expect(await catalog.search('q'.repeat(300))).toBe('long query');
  });

  test('opens a tagged entry, which its tag still evicts', async () => {
    expect(await app.cache.getOrLoad('tagged', unexpected)).toBe('tagged');
    await app.cache.evictTags('products');
    expect(await app.cache.peek('tagged')).toBeUndefined();
  });
});
