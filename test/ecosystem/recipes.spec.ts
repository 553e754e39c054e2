import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import type { DynamicModule, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { readdirSync, readFileSync } from 'node:fs';
import { recordingLogger, startApp, watch } from '../support/app.js';
import { rejection } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';

let redis: RedisServer;

// Recipes read the environment as they are imported, so they are imported late.
beforeAll(async () => {
  redis = await RedisServer.start();
  setEnv({ REDIS_URL: redis.url });
});
beforeEach(() => redis.admin.flushall());

function setEnv(variables: Record<string, string>) {
  const before = process.env;
  process.env = { ...before, ...variables };
  onCleanUp(() => (process.env = before));
}

async function start(root: Type | DynamicModule) {
  const builder = Test.createTestingModule({ imports: [root] });
  const module = await builder.setLogger(recordingLogger().logger).compile();
  const watched = watch(module);
  await module.init();
  return watched;
}

it('The docs show the recipes that the tests run', () => {
  const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');
  const blocksOf = (page: string) =>
    [...read(`../../docs/${page}`).matchAll(/^```ts\n(.*?)^```$/gms)].map(([, code]) => code);
  const recipes = readdirSync(new URL('recipes', import.meta.url))
    .filter((file) => file !== 'health.ts')
    .map((file) => read(`recipes/${file}`));
  expect(blocksOf('recipes.md').sort()).toEqual(recipes.sort());

  const ORMS = '../../orms/recipes';
  const orms = readdirSync(new URL(ORMS, import.meta.url)).map((file) => read(`${ORMS}/${file}`));
  expect(blocksOf('orms.md').sort()).toEqual(orms.sort());
  expect(blocksOf('observability.md')).toContain(read('recipes/health.ts'));
});

describe('@nestjs/config', () => {
  async function startWith(variables: Record<string, string>) {
    const { AppModule } = await import('./recipes/config.js');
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

  it('stores less, and keeps types', async () => {
    const { cacheGuard } = await import('./recipes/serializer.js');
    const [one, other] = [await start(cacheGuard), await start(cacheGuard)];
    await one.cache.getOrLoad('key', async () => value, policy);

    const [key] = await redis.admin.keys('*key*');
    expect(await redis.admin.strlen(key!)).toBeLessThan(1_000);
    expect((await other.cache.peek('key'))?.value).toEqual(value);
  });

  it('takes an entry that another serializer wrote for a miss', async () => {
    const { cache: plain } = await startApp({ redis: redis.url, namespace: 'cg' });
    await plain.set('key', 'old', policy);
    const { cache, eventsOf } = await start((await import('./recipes/serializer.js')).cacheGuard);

    expect(await cache.getOrLoad('key', async () => 'new', policy)).toBe('new');
    expect(eventsOf('error')[0]).toMatchObject({ phase: 'decode' });
  });
});
