import { beforeAll, beforeEach, expect, test } from '@jest/globals';
import { readFileSync } from 'node:fs';
import { type App, startApp } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';

// What this code once wrote to Redis, key by key. Fixtures are added, and never edited.
const FIXTURE = new URL('../fixtures/version-and-placeholder.json', import.meta.url);

let server: RedisServer;
let app: App;

beforeAll(async () => {
  server = await RedisServer.start();
});

beforeEach(async () => {
  await server.admin.mset(JSON.parse(readFileSync(FIXTURE, 'utf8')));
  app = await startApp({ redis: server.url, namespace: 'golden', defaults: { ttl: '100y' } });
});

test('an entry with a version opens for that version alone', async () => {
  const peek = (version?: number | string) => app.cache.peek('versioned', { version });
  expect(await peek(2)).toEqual({ value: 'second shape', stale: false });
  expect(await peek('2')).toEqual({ value: 'second shape', stale: false });
  expect([await peek(3), await peek()]).toEqual([undefined, undefined]);
});

test('an entry with a version is still evicted by its tag', async () => {
  const policy = { version: '2026-12', tags: ['products'] };
  const get = () => app.cache.getOrLoad('versioned-and-tagged', async () => 'loaded', policy);
  expect(await get()).toBe('named shape');
  await app.cache.evictTags('products');
  expect(await get()).toBe('loaded');
});

test('a placeholder is a miss, even where anything stale would do', async () => {
  const policy = { strategy: 'logical-expire', staleTtl: Infinity } as const;
  expect(await app.cache.peek('placeholder', policy)).toBeUndefined();
  expect(await app.cache.getOrLoad('placeholder', async () => 'loaded', policy)).toBe('loaded');
  expect(app.eventsOf('error')).toEqual([]);
});
