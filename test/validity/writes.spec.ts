import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { CacheConfigError, HotCacheEvict, evictAfter } from 'nestjs-cache-guard';
import { Observable, lastValueFrom } from 'rxjs';
import { Runtime } from '../../lib/runtime/runtime.js';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { RedisServer } from '../support/redis-server.js';
import { startServer, urlAs } from '../support/redis-users.js';
import { STORES, server, startWith, useRedis } from '../support/stores.js';
import type { Commands } from './writer-worker.js';

useRedis();

@Injectable()
class Writer {
  @HotCacheEvict()
  async save(then: () => unknown = () => {}) {
    await Promise.resolve();
    evictAfter({ key: 'key', tags: ['tag'] });
    await then();
    return 'saved';
  }

  @HotCacheEvict()
  stream(): Observable<string> {
    return new Observable((subscriber) => {
      evictAfter({ key: 'key' });
      subscriber.next('saved');
      subscriber.complete();
    });
  }

  @HotCacheEvict({ key: 'key' })
  async named(work: () => unknown) {
    await work();
  }
}

async function start(options: Parameters<typeof startWith>[1]) {
  const app = await startWith(Writer, options);
  await app.cache.set('key', 'old');
  await app.cache.set('tagged', 'old', { tags: 'tag' });
  const left = async () => {
    const found = await Promise.all(['key', 'tagged'].map((key) => app.cache.peek(key)));
    return found.filter(Boolean).length;
  };
  return { ...app, left };
}

describe.each(STORES)('evictAfter on %s', (_, redis) => {
  it('evicts when the method ends, and not before', async () => {
    const { service, left } = await start({ redis: redis() });
    expect(await service.save(async () => expect(await left()).toBe(2))).toBe('saved');
    expect(await left()).toBe(0);
  });

  it('evicts when the method throws', async () => {
    const { service, left } = await start({ redis: redis() });
    await expect(service.save(() => Promise.reject(new Error('lost')))).rejects.toThrow('lost');
    expect(await left()).toBe(0);
  });

  it('evicts when a transaction ends', async () => {
    const { cache, left } = await start({ redis: redis() });
    const open = gate();
    const transaction = cache.aroundTransaction(async () => {
      evictAfter({ key: 'key', tags: 'tag' });
      await open.pass();
    });
    await open.reached;
    expect(await left()).toBe(2);
    open.open();
    await transaction;
    expect(await left()).toBe(0);
  });
});

describe('evictAfter', () => {
  it('is an error outside a write, and after it has ended', async () => {
    const { service } = await start({ redis: 'in-process' });
    expect(() => evictAfter({ key: 'key' })).toThrow(CacheConfigError);
    const ended = gate();
    let late!: Promise<void>;
    await service.save(() => void (late = ended.pass().then(() => evictAfter({ key: 'key' }))));
    ended.open();
    await expect(late).rejects.toThrow(/no write is running/);
  });

  it('refuses bad names, and a key whose scope is lost', async () => {
    const { service } = await startWith(Writer, { redis: 'in-process', scope: () => undefined });
    await expect(service.save()).rejects.toThrow(/evictAfter: the module's `scope` gave undefined/);
    expect(() => evictAfter({ tag: 'x' } as never)).toThrow(/`tag` is not an option/);
  });

  it('does nothing in a class that no module guards, or with the cache turned off', async () => {
    const { service } = await startWith(Writer, { redis: 'in-process', enabled: false });
    for (const writer of [new Writer(), service]) {
      expect([await writer.save(), await lastValueFrom(writer.stream())]).toEqual([
        'saved',
        'saved',
      ]);
    }
  });
});

describe('the intent of a write', () => {
  const intentsIn = (namespace: string, where = server) =>
    where.admin.zcard(`${namespace}:{intents}:fleet`);
  const leaseEndIn = async (namespace: string) => {
    const key = `${namespace}:{intents}:fleet`;
    return Number((await server.admin.zrange(key, 0, '0', 'WITHSCORES'))[1]);
  };

  it.each(['with', 'without'])('is carried out if its process dies, %s pub/sub', async (mode) => {
    const server = await startServer();
    const redis = mode === 'with' ? server.url : urlAs(server, 'deaf');
    const options = { ...PATIENT, redis, namespace: uniqueNamespace(), lock: { lease: 500 } };
    const { cache } = await startWith(Writer, options);
    const keys = ['named', 'added', 'tagged'];
    await Promise.all(
      keys.map((key) =>
        cache.set(key, 'old', { tags: key === 'tagged' ? 'in a transaction' : [] }),
      ),
    );
    const writer = await startWorker<Commands>(new URL('writer-worker.ts', import.meta.url));
    await writer.call.write(options);
    await until(async () => (await intentsIn(options.namespace, server)) === 3);

    await writer.kill();

    await until(async () => (await intentsIn(options.namespace, server)) === 0);
    expect(await Promise.all(keys.map((key) => cache.peek(key)))).toEqual(
      keys.map(() => undefined),
    );
  });

  it('is there before the method runs, is renewed while it runs, and goes with the eviction', async () => {
    const namespace = uniqueNamespace();
    const { service } = await start({
      redis: server.url,
      namespace,
      lock: { lease: 3_000 },
    });

    await service.named(async () => {
      const first = await leaseEndIn(namespace);
      expect(first).toBeGreaterThan(0);
      await until(async () => (await leaseEndIn(namespace)) > first);
    });

    await until(async () => (await intentsIn(namespace)) === 0, 2_000);
  });

  it('is renewed for a minute while deferEvict has not evicted', async () => {
    const namespace = uniqueNamespace();
    const options = { redis: server.url, namespace, lock: { lease: 600 } };
    const { module, service } = await start({ ...options, deferEvict: () => {} });
    const timers = jest.spyOn(module.get(Runtime), 'after');
    await service.named(() => {});
    const first = await leaseEndIn(namespace);
    await until(async () => (await leaseEndIn(namespace)) > first + 1_200);

    for (const [delay, action] of timers.mock.calls) if (delay === 60_000) action();

    await until(async () => (await intentsIn(namespace)) === 0);
  });

  it('does not stop the write when Redis is away', async () => {
    const server = await RedisServer.start();
    const { service } = await startWith(Writer, { redis: server.url, redisTimeout: 100 });
    server.freeze();
    let ran = false;
    await service.named(() => (ran = true));
    server.thaw();
    expect(ran).toBe(true);
  });
});
