import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { CacheConfigError, CacheUnavailableError } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate, rejection } from '../support/async.js';
import { HOUR } from '../support/clock.js';
import { RedisServer } from '../support/redis-server.js';
import { onEachStore, startCache, useRedis } from '../support/stores.js';
import { ACL } from '../topology/acl.js';

useRedis();

const MISSING = { state: 'missing', loading: false };

onEachStore('inspect', startCache, (start) => {
  it('describes a fresh entry, and leaves its value out', async () => {
    const { cache } = await start();
    await cache.set('key', 'secret'.repeat(100), { tags: ['a', 'b'], version: 2, jitter: 0 });

    const found = await cache.inspect('key');

    expect(found).toMatchObject({ state: 'fresh', loading: false, tags: ['a', 'b'], version: '2' });
    expect(found.freshFor).toBeGreaterThan(HOUR / 2);
    expect(Math.abs(found.age! + found.freshFor! - HOUR)).toBeLessThan(1_000);
    expect(found.bytes).toBeGreaterThan(600);
    expect(JSON.stringify(found)).not.toContain('secret');
  });

  it('follows an entry through its states', async () => {
    const { cache } = await start({ defaults: { tags: 'tag' } });
    expect(await cache.inspect('key')).toEqual(MISSING);
    await cache.set('key', 1);
    await cache.expire('key');
    expect(await cache.inspect('key')).toMatchObject({ state: 'stale', freshFor: 0 });
    await cache.set('key', 1);
    await cache.evictTags('tag');
    expect(await cache.inspect('key')).toMatchObject({ state: 'evicted', freshFor: 0 });
    await cache.evict('key');
    expect(await cache.inspect('key')).toEqual(MISSING);
  });

  it('calls null and a 404 empty, and a result that was not stored missing', async () => {
    const { cache } = await start();
    await cache.getOrLoad('null', async () => null);
    await rejection(cache.getOrLoad('404', () => Promise.reject(new NotFoundException())));
    await cache.getOrLoad('unstored', async () => 1, { ttl: 0 });

    expect((await cache.inspect('null')).state).toBe('empty');
    expect((await cache.inspect('404')).state).toBe('empty');
    expect(await cache.inspect('unstored')).toEqual(MISSING);
  });

  it('shows a load that is running, also after an eviction has overtaken it', async () => {
    const { cache } = await start();
    const slow = gate<number>();
    const call = cache.getOrLoad('key', slow.pass);
    await slow.reached;

    expect(await cache.inspect('key')).toEqual({ state: 'missing', loading: true });
    await cache.evict('key');
    expect(await cache.inspect('key')).toEqual({ state: 'missing', loading: true });
    slow.open(1);
    await call;
    expect(await cache.inspect('key')).toEqual(MISSING);
  });

  it('looks in the scope that it is given, and refuses to guess one', async () => {
    const { cache } = await start({ scope: () => undefined });
    await cache.set('key', 1, { scope: 'a' });

    expect((await cache.inspect('key', { scope: 'a' })).state).toBe('fresh');
    expect(await cache.inspect('key', { scope: 'b' })).toEqual(MISSING);
    await expect(cache.inspect('key')).rejects.toThrow(CacheConfigError);
    await expect(cache.inspect('', { scope: 'a' })).rejects.toThrow('inspect: `key` must be');
  });
});

describe('on Redis', () => {
  it('only reads, with the permissions that the manual gives', async () => {
    const server = await RedisServer.start();
    await server.admin.acl('SETUSER', 'shop', ...ACL.basic);
    const redis = server.url.replace('//', '//shop:secret@');
    const options = { redis, namespace: 'shop', lock: { lease: '1h' }, defaults: { ttl: '1h' } };
    const { cache, logs } = await startApp(options);
    await cache.set('key', 1, { tags: 'tag' });
    await cache.expire('key');
    const slow = gate<number>();
    const call = cache.getOrLoad('key', slow.pass);
    await slow.reached;

    const { byName } = await server.commandsDuring(async () => {
      expect(await cache.inspect('key')).toMatchObject({ state: 'stale', loading: true });
    });

    const reads = ['eval', 'evalsha', 'mget', 'time', 'ping'];
    expect(Object.keys(byName).filter((name) => !reads.includes(name))).toEqual([]);
    expect(logs).toEqual([]);
    slow.open(2);
    await call;
  });

  it('rejects while Redis is away, as `missing` would be a guess', async () => {
    const server = await RedisServer.start();
    const { cache } = await startApp({ redis: server.url, redisTimeout: '1s' });
    await server.kill();

    await expect(cache.inspect('key')).rejects.toThrow(CacheUnavailableError);
  });
});
