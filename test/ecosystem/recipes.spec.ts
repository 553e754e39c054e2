import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { readdirSync, readFileSync } from 'node:fs';
import { startApp, watch } from '../support/app.js';
import { rejection } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { example, setEnv, start } from './recipes/examples.js';

let redis: RedisServer;

beforeAll(async () => {
  redis = await RedisServer.start();
  setEnv({ REDIS_URL: redis.url });
});
beforeEach(() => redis.admin.flushall());

// These are files, as other tests import their types.
it('The docs show the recipes that other tests run', () => {
  const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');
  const blocksOf = (page: string) =>
    [...read(`../../docs/${page}`).matchAll(/^```ts\n(.*?)^```$/gms)].map(([, code]) => code);
  expect(blocksOf('recipes.md')).toContain(read('recipes/graphql.ts'));
  expect(blocksOf('observability.md')).toContain(read('recipes/health.ts'));

  const ORMS = '../../orms/recipes';
  const orms = readdirSync(new URL(ORMS, import.meta.url)).map((file) => read(`${ORMS}/${file}`));
  expect(blocksOf('orms.md').sort()).toEqual(orms.sort());
});

it('The stub records an eviction', async () => {
  expect.assertions(1);
  await example('docs/recipes.md', 'Tests');
});

it('An end-to-end test caches with no server', async () => {
  const { AppModule } = await example('docs/recipes.md', '@nestjs/config');
  const { builder } = await example('docs/recipes.md', 'End-to-end tests', { AppModule });
  const { cache } = watch(await builder.compile());
  await cache.getOrLoad('key', async () => 'first');
  expect(await cache.getOrLoad('key', async () => 'second')).toBe('first');
  expect(await redis.admin.dbsize()).toBe(0);
});

describe('@nestjs/config', () => {
  async function startWith(variables: Record<string, string>) {
    const { AppModule } = await example('docs/recipes.md', '@nestjs/config');
    setEnv(variables);
    return start(AppModule);
  }

  it('gives options as text', async () => {
    const { cache } = await startWith({ CACHE_TTL: '2h', CACHE_MAX_LOADS: '20' });
    await cache.set('key', 'value');
    const [key] = await redis.admin.keys('*key*');
    expect(await redis.admin.ttl(key!)).toBeGreaterThan(3_600);
  });

  it('leaves an option at its default when its variable is unset', async () => {
    const { cache } = await startWith({});
    await cache.set('key', 'value');
    expect(await cache.peek('key')).toEqual({ value: 'value', stale: false });
  });

  it("turns the cache off for 'false'", async () => {
    const { cache } = await startWith({ CACHE_ENABLED: 'false' });
    await cache.getOrLoad('key', async () => 'first');
    expect(await cache.getOrLoad('key', async () => 'second')).toBe('second');
  });

  it.each([
    [{ REDIS_URL: '' }, /redis.*is not set/],
    [{ CACHE_TTL: 'soon' }, /defaults\.ttl/],
  ])('fails the boot for %j', async (variables, message) => {
    expect((await rejection(startWith(variables))).message).toMatch(message);
  });
});

describe('A serializer that compresses', () => {
  const value = { at: new Date(0), text: 'tea '.repeat(10_000) };
  const policy = { ttl: '1h' };
  const serializer = () => example('docs/recipes.md', 'A custom serializer');

  it('stores less, and keeps types', async () => {
    const { cacheGuard } = await serializer();
    const [one, other] = [await start(cacheGuard), await start(cacheGuard)];
    await one.cache.getOrLoad('key', async () => value, policy);

    const [key] = await redis.admin.keys('*key*');
    expect(await redis.admin.strlen(key!)).toBeLessThan(1_000);
    expect((await other.cache.peek('key'))?.value).toEqual(value);
  });

  it('takes an entry that another serializer wrote for a miss', async () => {
    const { cache: plain } = await startApp({ redis: redis.url, namespace: 'cg' });
    await plain.set('key', 'old', policy);
    const { cache, eventsOf } = await start((await serializer()).cacheGuard);

    expect(await cache.getOrLoad('key', async () => 'new', policy)).toBe('new');
    expect(eventsOf('error')[0]).toMatchObject({ phase: 'decode' });
  });
});
