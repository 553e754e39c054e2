import { describe, expect, test } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { CacheConfigError, CacheGuardModule, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import type { CacheGuardOptions, HotCacheOptions } from 'nestjs-cache-guard';
import { compile, startApp, watch } from '../support/app.js';
import { rejection } from '../support/async.js';

const base = { redis: 'in-process', defaults: { ttl: '1h' } };

async function start(policy: HotCacheOptions, options: Partial<CacheGuardOptions> = {}) {
  @Injectable()
  class Rows {
    runs = 0;

    @HotCache(policy)
    async find(..._args: unknown[]) {
      return ++this.runs;
    }

    @HotCacheEvict({ key: (key) => key })
    async save(_key: string) {
      this.runs++;
    }
  }
  const app = await startApp({ ...base, ...options }, { providers: [Rows] });
  const messages = () => app.logs.map(({ message }) => message);
  return { ...app, messages, rows: app.module.get(Rows) };
}

describe("a policy's own bypass adds to the default one", () => {
  let inTransaction = false;
  const defaults = { ttl: '1h', bypass: () => inTransaction };

  test('on a method', async () => {
    const { rows } = await start({ key: 'row', bypass: (fresh) => fresh }, { defaults });
    inTransaction = true;
    expect([await rows.find(false), await rows.find(false)]).toEqual([1, 2]);
    inTransaction = false;
    expect([await rows.find(false), await rows.find(true), await rows.find(false)]).toEqual([
      3, 4, 3,
    ]);
  });

  test('in the service', async () => {
    const { cache } = await start({}, { defaults });
    const policy = { bypass: () => false };
    inTransaction = true;
    await cache.getOrLoad('loaded', async () => 'rolled back', policy);
    await cache.set('set', 'rolled back', policy);
    inTransaction = false;
    expect([await cache.peek('loaded'), await cache.peek('set')]).toEqual([undefined, undefined]);
  });
});

describe('a duration whose unit is likely a mistake', () => {
  test.each([
    [{ ttl: '300' }, "`ttl: '300'` is in milliseconds. Write '300s', or '300ms' if you mean it."],
    [{ ttl: '1M' }, "`ttl: '1M'` is in minutes. Write '30d' for months, or '1m' if you mean it."],
    [{ staleTtl: ' 2 M ' }, "`staleTtl: '2 M'` is in minutes. Write '60d'"],
    [{ staleTtl: 600 }, '`staleTtl: 600` is in milliseconds'],
    [{ emptyTtl: '60' }, "`emptyTtl: '60'` is in milliseconds"],
    [{ loadTimeout: 30 }, '`loadTimeout: 30` is in milliseconds'],
    [{ renew: { below: '1m', maxAge: '6M' } }, "`renew.maxAge: '6M'` is in minutes"],
  ])('earns a warning: %j', async (policy, warning) => {
    const { messages } = await start(policy);
    expect(messages()).toEqual([expect.stringContaining(`@HotCache on Rows.find: ${warning}`)]);
  });

  test("earns one in the module's options", async () => {
    const options = { defaults: { ttl: '1M' }, lock: { lease: '30' }, redisTimeout: 2 };
    expect((await start({}, options)).messages()).toEqual([
      expect.stringContaining('`redisTimeout: 2` is in milliseconds'),
      expect.stringContaining("`defaults.ttl: '1M'` is in minutes"),
      expect.stringContaining("`lock.lease: '30'` is in milliseconds"),
    ]);
  });

  test('earns one for each option of getOrLoad, whatever its later values', async () => {
    const { cache, messages } = await start({});
    for (const policy of [{ ttl: 60 }, { ttl: 61 }, { ttl: 62, staleTtl: 600 }]) {
      await cache.getOrLoad('key', async () => 1, policy);
    }
    expect(messages()).toEqual([
      expect.stringContaining('getOrLoad: `ttl: 60` is in milliseconds'),
      expect.stringContaining('getOrLoad: `staleTtl: 600` is in milliseconds'),
    ]);
  });

  test('earns none if it is computed, zero, spelled out, or a usual timeout', async () => {
    const policy = { ttl: () => 300, emptyTtl: '0', staleTtl: '5 MIN', memoryTtl: '300MS' };
    const { rows, messages } = await start({ ...policy, waitTimeout: 500 }, { redisTimeout: 50 });
    await rows.find();
    expect(messages()).toEqual([]);
  });
});

describe('past the limit of size', () => {
  const huge = 'x'.repeat(100_000_000);
  const part = huge.slice(0, 30_000_000);

  async function refusal(call: Promise<unknown>) {
    const error = await rejection(call);
    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message.length).toBeLessThan(300);
    return error.message;
  }

  test.each<[string, () => unknown[], RegExp]>([
    ['a text', () => [huge], /argument 1 holds more than the 50000000 characters/],
    ['a field', () => [1, { body: huge }], /argument 2 holds more than the 50000000/],
    ['two texts', () => [part, part], /argument 2 holds more than the 50000000/],
    ['a Buffer', () => [Buffer.alloc(100_000_000)], /50000000 characters or bytes/],
    ['a list', () => [new Array(2 ** 31)], /more than 5000000 items/],
  ])('%s is refused as arguments', async (_, args, message) => {
    const { rows } = await start({});
    expect(await refusal(rows.find(...args()))).toMatch(message);
  });

  test('a key, a tag, a scope and a lock name are refused, before any work', async () => {
    const { cache, locks, rows } = await start({ key: (key) => key, tags: (_, tag) => [tag] });
    await cache.set('kept', 1);
    for (const call of [
      () => rows.find(huge, 'tag'),
      () => rows.find('key', huge),
      () => rows.save(huge),
      () => cache.getOrLoad(huge, async () => rows.runs++),
      () => cache.getOrLoad('key', async () => rows.runs++, { scope: huge }),
      () => cache.evict(['kept', huge]),
      () => cache.evictTags(huge),
      () => locks.withLock(huge, async () => rows.runs++),
    ]) {
      expect(await refusal(call())).toContain('100000000 characters, over the limit of 50000000');
    }
    expect(rows.runs).toBe(0);
    expect(await cache.peek('kept')).toMatchObject({ value: 1 });
  });

  test('but not below it', async () => {
    const { rows } = await start({});
    const upload = Buffer.alloc(10_000_000);
    expect([await rows.find(upload), await rows.find(upload)]).toEqual([1, 1]);
  });
});

describe('a second registration', () => {
  async function boot(first: CacheGuardOptions, second: CacheGuardOptions) {
    const { module } = await compile(first, { imports: [CacheGuardModule.forRoot(second)] });
    watch(module);
    await module.init();
  }
  // Disabled, so that nothing connects.
  const shared = { namespace: 'shop', redisTimeout: '10s', settleTime: 0, enabled: false };

  test('is an error that names the options that differ, without their values', async () => {
    const booting = boot(
      { ...shared, redis: 'redis://app:secret@127.0.0.1:1/2?password=secret' },
      { ...shared, redis: { host: '127.0.0.1', port: 2, password: 'secret' } },
    );
    await expect(booting).rejects.toThrow('as separate caches. They differ in redis. An');
    await expect(booting).rejects.not.toThrow('secret');
  });

  test('with the same options is one only in process, where each has its own store', async () => {
    const twiceOn = (redis: string) => boot({ ...shared, redis }, { ...shared, redis });
    await twiceOn('redis://127.0.0.1:1');
    await expect(twiceOn('in-process')).rejects.toThrow('registered 2 times');
  });
});
