import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  CacheConfigError,
  CacheLoadTimeoutError,
  CacheWaitTimeoutError,
  HotCache,
  cacheTag,
} from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { STRATEGIES, startApp } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { STORES, server, startApps, useRedis } from '../support/stores.js';

useRedis();

const defaults = { ttl: '1m' };
/** A lock that is left behind would hold the next call up for longer than a test may run. */
const lock = { lease: '10m' };
const never = () => new Promise<never>(() => {});

describe.each(STORES)('on %s', (_, redis) => {
  const start = () => startApp({ redis: redis(), defaults, lock });

  describe.each(STRATEGIES)('a cold key under %s', (strategy) => {
    it('is loaded once, for calls that come before and during the load', async () => {
      const { cache } = await start();
      const loading = gate<string>();
      const call = () => cache.getOrLoad('k', loading.pass, { strategy });
      const early = times(50, call);
      await loading.reached;
      const late = times(50, call);
      await until(() => cache.stats().waits === 99);
      loading.open('row');

      expect([...(await early), ...(await late), await call()]).toEqual(Array(101).fill('row'));
      expect(cache.stats()).toMatchObject({ loads: 1, misses: 100, hits: 1, errors: 0 });
    });

    it("gives all its callers the load's own error, and frees the lock", async () => {
      const { cache } = await start();
      const loading = gate<string>();
      const call = () => rejection(cache.getOrLoad('k', loading.pass, { strategy }));
      const early = times(25, call);
      await loading.reached;
      const late = times(25, call);
      await until(() => cache.stats().waits === 49);
      const failure = new Error('The database is down.');
      loading.fail(failure);

      for (const error of [...(await early), ...(await late)]) expect(error).toBe(failure);
      expect(loading.arrivals).toBe(1);
      expect(await cache.getOrLoad('k', async () => 'row', { strategy })).toBe('row');
    });
  });

  it.each([new Error('at once'), 'text', undefined])(
    'a load that throws %p frees the lock',
    async (thrown) => {
      const { cache } = await start();
      const load = () => {
        throw thrown;
      };
      expect(await rejection(cache.getOrLoad('k', load))).toBe(thrown);
      expect(await cache.getOrLoad('k', async () => 'row')).toBe('row');
    },
  );

  it('loadTimeout aborts the signal, frees the key and drops the late result', async () => {
    const { cache } = await start();
    const loading = gate<string>();
    let signals: unknown[] = [];
    const load = ({ signal }: { signal: AbortSignal }) => {
      signals = [signal, cache.loadSignal];
      return loading.pass();
    };
    const error = await rejection(cache.getOrLoad('k', load, { loadTimeout: 20 }));

    expect(error).toBeInstanceOf(CacheLoadTimeoutError);
    expect(error).toMatchObject({ code: 'CACHE_LOAD_TIMEOUT', key: 'k' });
    expect(signals[1]).toBe(signals[0]);
    expect((signals[0] as AbortSignal).reason).toBe(error);
    expect(cache.loadSignal).toBeUndefined();
    loading.open('late');
    expect(await cache.getOrLoad('k', async () => 'row')).toBe('row');
  });

  it.each([0, 20])(
    'waitTimeout %p fails those who wait, and never the call that loads',
    async (waitTimeout) => {
      const { cache } = await start();
      const loading = gate<string>();
      const call = () => cache.getOrLoad('k', loading.pass, { waitTimeout });
      const first = call();
      await loading.reached;

      const error = await rejection(call());
      expect(error).toBeInstanceOf(CacheWaitTimeoutError);
      expect(error).toMatchObject({ code: 'CACHE_WAIT_TIMEOUT', key: 'k' });
      loading.open('row');
      expect(await first).toBe('row');
    },
  );

  it('a load that asks for its own key fails at once, however deep', async () => {
    const { cache } = await start();
    const outer = (): Promise<unknown> =>
      cache.getOrLoad('outer', () => cache.getOrLoad('inner', outer));
    const error = await rejection(outer());
    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message).toContain('a load asked for its own key');
  });

  it('work that a load leaves running may ask for its key later', async () => {
    const { cache } = await start();
    const later = gate();
    let followUp: Promise<string> | undefined;
    await cache.getOrLoad('k', async () => {
      followUp = later.pass().then(() => cache.getOrLoad('k', never));
      return 'row';
    });
    later.open();
    expect(await followUp).toBe('row');
  });

  describe('an expired value', () => {
    const policy = { strategy: 'logical-expire' } as const;

    async function withExpired(given: object) {
      const app = await start();
      await app.cache.set('k', 'old', { ...given, ttl: 20 });
      await until(async () => (await app.cache.peek('k'))?.stale !== false);
      return app;
    }

    it('is not served under mutex', async () => {
      const { cache } = await withExpired(policy);
      expect(await cache.getOrLoad('k', async () => 'new')).toBe('new');
    });

    it('is served at once under logical-expire, while one load refreshes it', async () => {
      const { cache, eventsOf } = await withExpired(policy);
      const loading = gate<string>();
      const call = () => cache.getOrLoad('k', loading.pass, policy);
      expect(await times(50, call)).toEqual(Array(50).fill('old'));
      await loading.reached;
      expect(await call()).toBe('old');

      loading.open('new');
      await until(async () => (await call()) === 'new');
      expect(eventsOf('load')).toMatchObject([{ background: true, outcome: 'value' }]);
      expect(cache.stats().waits).toBe(0);
    });

    it('is not served past staleTtl', async () => {
      const { cache } = await withExpired(policy);
      await sleep(5);
      expect(await cache.getOrLoad('k', async () => 'new', { ...policy, staleTtl: 1 })).toBe('new');
    });

    it('outlives a refresh that rejects, which is an event', async () => {
      const { cache, eventsOf } = await withExpired(policy);
      const failure = new Error('The database is down.');
      expect(await cache.getOrLoad('k', () => Promise.reject(failure), policy)).toBe('old');
      await until(() => eventsOf('error').length);
      expect(eventsOf('error')).toMatchObject([{ phase: 'refresh', error: failure }]);
      expect(await cache.peek('k')).toEqual({ value: 'old', stale: true });
    });

    it("is refreshed in the caller's async context, but outside the caller's load", async () => {
      const { cache } = await withExpired(policy);
      const tenant = new AsyncLocalStorage<string>();
      const outer = gate<string>();
      const seen = gate<string>();
      const refresh = async () => {
        // Inside the outer load this would be a re-entry; outside it, it only has to wait.
        const waiting = cache.getOrLoad('outer', never);
        outer.open('page');
        seen.open(`${tenant.getStore()} ${await waiting}`);
      };
      await tenant.run('acme', () =>
        cache.getOrLoad('outer', () => cache.getOrLoad('k', refresh, policy).then(outer.pass)),
      );
      expect(await seen.pass()).toBe('acme page');
    });
  });

  it('events and stats tell each call apart', async () => {
    const { cache, events } = await start();
    await cache.getOrLoad('k', async () => 1);
    await cache.getOrLoad('k', never);
    const call = { key: 'k', scope: null, method: 'getOrLoad' };
    expect(events).toEqual([
      { type: 'miss', ...call },
      { type: 'load', ...call, duration: expect.any(Number), background: false, outcome: 'value' },
      { type: 'hit', ...call, source: 'store' },
    ]);
    expect(cache.stats().methods).toMatchObject({ getOrLoad: { hits: 1, misses: 1, loads: 1 } });
  });
});

describe('on Redis', () => {
  it("waitTimeout bounds the wait for another app's load", async () => {
    const [one, other] = await startApps(2);
    const loading = gate<string>();
    const first = one.cache.getOrLoad('k', loading.pass);
    await loading.reached;
    for (const waitTimeout of [0, 20]) {
      await expect(other.cache.getOrLoad('k', never, { waitTimeout })).rejects.toThrow(
        CacheWaitTimeoutError,
      );
    }
    loading.open('row');
    expect(await first).toBe('row');
  });

  it('an app that closes in mid-load hands the key over, and still answers its caller', async () => {
    const [one, other] = await startApps(2);
    const loading = gate<string>();
    const first = one.cache.getOrLoad('k', loading.pass);
    await loading.reached;
    const second = other.cache.getOrLoad('k', async () => 'second');
    await one.close();
    expect(await second).toBe('second');
    loading.open('first');
    expect(await first).toBe('first');
  });

  it('an app that closes while it waits answers its caller by itself', async () => {
    const [one, other] = await startApps(2);
    const loading = gate<string>();
    const first = one.cache.getOrLoad('k', loading.pass);
    await loading.reached;
    const second = other.cache.getOrLoad('k', async () => 'second');
    await until(() => other.cache.stats().waits === 1);
    await other.close();
    expect(await second).toBe('second');
    loading.open('first');
    await first;
  });

  it('the watchdog stops at loadTimeout', async () => {
    const [{ cache }] = await startApps(2, { lock: { lease: 30 } });
    await rejection(cache.getOrLoad('k', never, { loadTimeout: 50 }));
    await cache.peek('k');
    const { byName } = await server.commandsDuring(() => sleep(100));
    // A timer's script may read the time and a sorted set meanwhile. A renewal reads the lock.
    expect(Object.keys(byName).filter((name) => !/^(eval|time|zrange)/.test(name))).toEqual([]);
  });
});

it('A query that starts only when it is awaited runs inside its load', async () => {
  let runs = 0;
  const lazy = <T>(query: () => Promise<T>) =>
    ({ then: (resolve, reject) => query().then(resolve, reject) }) as Promise<T>;

  @Injectable()
  class Products {
    @HotCache({ ttl: '1h', waitTimeout: '5s' })
    async price() {
      return 10;
    }

    @HotCache({ ttl: '1h' })
    page() {
      return lazy(() => (runs++, cacheTag('page'), this.price()));
    }
  }
  const options = { redis: server.url, maxConcurrentLoads: 1 };
  const { module, cache } = await startApp(options, { providers: [Products] });
  const products = module.get(Products);
  expect([await products.page(), await products.page(), runs]).toEqual([10, 10, 1]);
  await cache.evictTags('page');
  expect([await products.page(), runs]).toEqual([10, 2]);
});

it('a load that blocks the event loop past its lease is stored', async () => {
  const [{ cache }, other] = await startApps(2, { lock: { lease: 100 } });
  await cache.getOrLoad('a', async () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 250);
    return 'slow';
  });
  expect(await other!.cache.peek('a')).toEqual({ value: 'slow', stale: false });
});
