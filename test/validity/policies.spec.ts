import { describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions, CachePolicy } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, sleep, until } from '../support/async.js';
import { HOUR, MINUTE } from '../support/clock.js';
import { STORES, server, useRedis } from '../support/stores.js';

useRedis();

const STALE = { strategy: 'logical-expire' } as const;
const fail = () => Promise.reject(new Error('The database is down.'));

describe.each(STORES)('on %s', (_, redis) => {
  async function start(options: Partial<CacheGuardOptions> = {}) {
    const defaults = { ttl: '1h', jitter: 0 };
    const app = await startApp({ redis: redis(), settleTime: '1 min', defaults, ...options });
    const get = (key: string, value: string, policy?: CachePolicy) =>
      app.cache.getOrLoad(key, async () => value, policy);
    const freshFor = async (key: string) => (await app.cache.inspect(key)).freshFor!;
    return { ...app, get, freshFor };
  }

  describe('an outer entry', () => {
    it('is fresh no longer than an inner one, and is not renewed past that', async () => {
      const { cache, get, freshFor, eventsOf } = await start();
      const renew = { below: '1h', maxAge: '1d' };
      const outer = () =>
        cache.getOrLoad('outer', () => get('inner', 'v', { ttl: '5m' }), { renew });
      await outer();
      await outer();
      expect(await freshFor('outer')).toBeLessThanOrEqual(5 * MINUTE);
      expect(await freshFor('outer')).toBeGreaterThan(4 * MINUTE);
      expect(eventsOf('renew')).toEqual([]);
    });

    it('keeps its own ttl if that is shorter, or if the inner result is not stored', async () => {
      const { cache, get, freshFor } = await start();
      await cache.getOrLoad('short', () => get('inner', 'v'), { ttl: '5m' });
      await cache.getOrLoad('long', () => get('unstored', 'v', { ttl: () => 0 }));
      expect(await freshFor('short')).toBeLessThanOrEqual(5 * MINUTE);
      expect(await freshFor('long')).toBeGreaterThan(HOUR - MINUTE);
    });

    it.each<[string, CachePolicy, string]>([
      ['a fallback', { fallback: () => 'fallback' }, 'fallback'],
      ['a stale value', STALE, 'old'],
      ['a value that masks an error', { staleIfError: true }, 'old'],
      ['an error that it caught', {}, 'caught'],
    ])('is never fresh if it was built from %s', async (_, policy, expected) => {
      const { cache } = await start();
      await cache.set('inner', 'old', policy);
      await cache.expire('inner');
      const inner = () => cache.getOrLoad<string>('inner', fail, policy).catch(() => 'caught');

      expect(await cache.getOrLoad('outer', inner)).toBe(expected);

      expect(await cache.inspect('outer')).toMatchObject({ state: 'stale' });
      await cache.set('inner', 'new', policy);
      expect(await cache.getOrLoad('outer', inner)).toBe('new');
    });

    it('waits for fresh inner values when it is refreshed in the background', async () => {
      const { cache, get } = await start({ settleTime: 0 });
      const outer = (value: string) =>
        cache.getOrLoad('outer', () => get('inner', value, STALE), STALE);
      await cache.set('inner', 'old', STALE);
      await cache.set('outer', 'old', STALE);
      await cache.expire(['inner', 'outer']);

      expect(await outer('new')).toBe('old');

      await until(async () => (await cache.inspect('outer')).state === 'fresh');
      expect(await outer('unused')).toBe('new');
    });
  });

  describe('settleTime', () => {
    it.each<[string, CachePolicy]>([
      ['key', {}],
      ['tag', { tags: 'tag' }],
      ['result tag', { resultTags: () => ['tag'] }],
    ])('limits a load that begins soon after the eviction of its %s', async (name, policy) => {
      const { cache, get, freshFor } = await start();
      await (name === 'key' ? cache.evict('key') : cache.evictTags('tag'));
      await Promise.all([get('key', 'v', policy), get('other', 'v', { tags: 'other' })]);
      expect(await freshFor('key')).toBeLessThanOrEqual(MINUTE);
      expect(await freshFor('other')).toBeGreaterThan(HOUR - MINUTE);
    });

    it('heals a row from a replica that lags, which is not served as stale either', async () => {
      const { cache, get, freshFor } = await start({ settleTime: undefined });
      // A slow machine may begin the load too late to be limited.
      await until(async () => {
        await cache.evict('key');
        await get('key', 'lagging', STALE);
        return ((await freshFor('key')) ?? 0) <= 1_000;
      });
      await until(async () => (await cache.inspect('key')).state === 'missing');
      expect(await get('key', 'new', STALE)).toBe('new');
      expect(await freshFor('key')).toBeGreaterThan(HOUR - MINUTE);
    });

    it('does not apply after clear', async () => {
      const { cache, get, freshFor } = await start();
      await cache.evict('key');
      await cache.clear();
      await get('key', 'v');
      expect(await freshFor('key')).toBeGreaterThan(HOUR - MINUTE);
    });
  });

  describe("an entry of another policy is judged by today's", () => {
    it.each([0, '1h'])(
      'it is expired if it is older than the ttl (memoryTtl %s)',
      async (memoryTtl) => {
        const { cache, get } = await start();
        await get('key', 'old', { memoryTtl });
        await cache.getOrLoad('empty', async () => null, { memoryTtl });
        await sleep(30);

        expect(await cache.peek('key', { ttl: '10ms' })).toEqual({ value: 'old', stale: true });
        expect(await get('key', 'unused', { memoryTtl, ttl: '1d' })).toBe('old');
        expect(await get('key', 'new', { memoryTtl, ttl: '10ms' })).toBe('new');
        expect(await get('empty', 'new', { memoryTtl, emptyTtl: 0 })).toBe('new');
      },
    );

    it('it is a miss if it lacks the tags of resultTags', async () => {
      const { get } = await start({ defaults: { ttl: '1h', memoryTtl: '1h' } });
      await get('key', 'old');
      const policy = { resultTags: (value: string) => [`shows:${value}`] };
      expect([await get('key', 'new', policy), await get('key', 'unused', policy)]).toEqual([
        'new',
        'new',
      ]);
    });
  });
});

interface Code {
  policy?: CachePolicy;
  value: unknown;
}

/** The old and the new code of one method, side by side on one Redis. */
async function deploy(...codes: [old: Code, next: Code]) {
  const options = {
    redis: server.url,
    namespace: uniqueNamespace(),
    defaults: { ttl: '1h', jitter: 0 },
  };
  const run = async ({ policy, value }: Code) => {
    const app = await startApp(options);
    const get = (load = async () => value) => app.cache.getOrLoad('key', load, policy);
    return { ...app, get };
  };
  const [old, next] = [await run(codes[0]), await run(codes[1])];
  const alternate = async () => {
    const got = [];
    for (const side of [old, next, old, next, old, next]) got.push(await side.get());
    return got;
  };
  const loads = () => old.cache.stats().loads + next.cache.stats().loads;
  return { old, next, alternate, loads };
}

describe('a changed shape', () => {
  const versions = () => deploy({ value: 'old' }, { value: 'new', policy: { version: 2 } });

  it('without a version, reaches the other code in both directions', async () => {
    const { old, next } = await deploy({ value: 'old' }, { value: 'new' });
    await old.get();
    expect(await next.get()).toBe('old');
    await next.cache.evict('key');
    await next.get();
    expect(await old.get()).toBe('new');
  });

  it('with a version, never does, at the cost of a load at each change of side', async () => {
    const { alternate, loads, next } = await versions();

    expect(await alternate()).toEqual(['old', 'new', 'old', 'new', 'old', 'new']);
    expect([await next.get(), loads(), next.logs]).toEqual(['new', 6, []]);
  });

  it("with a version, a call that waits for the other code's load does not take it", async () => {
    const { old, next } = await versions();
    const slow = gate<string>();
    const early = old.get(slow.pass);
    await slow.reached;
    const late = next.get();
    await until(() => next.eventsOf('wait').length);

    slow.open('old');

    expect([await early, await late]).toEqual(['old', 'new']);
  });

  it("with a version, either code's eviction reaches the other's entry", async () => {
    const { old, next, loads } = await versions();
    for (const [reader, writer] of [
      [old, next],
      [next, old],
    ] as const) {
      await reader.get();
      await writer.cache.evict('key');
      await reader.get();
    }
    expect(loads()).toBe(4);
  });
});

describe('a renamed class', () => {
  class User {
    name = 'Ada';
  }
  class Account {
    name = 'Ada';
  }
  const renamed = (policy: CachePolicy) =>
    deploy({ value: new User(), policy: { types: [User] } }, { value: new Account(), policy });

  it.each([
    [undefined, 5],
    [2, 0],
  ])('with version %s, is a miss for the other code, with %i errors', async (version, errors) => {
    const { old, next, alternate, loads } = await renamed({ types: [Account], version });

    expect(await alternate()).toStrictEqual(Array(3).fill([new User(), new Account()]).flat());
    expect(loads()).toBe(6);
    expect([...old.eventsOf('error'), ...next.eventsOf('error')]).toHaveLength(errors);
  });

  it('is a miss, and no empty instance, where only one code has a codec for the name', async () => {
    const codec = {
      name: 'User',
      type: Account,
      encode: (account: Account) => ({ ...account }),
      decode: (fields: object) => Object.assign(new Account(), fields),
    };
    const { alternate, loads } = await renamed({ types: [codec] });

    expect(await alternate()).toStrictEqual(Array(3).fill([new User(), new Account()]).flat());
    expect(loads()).toBe(6);
  });
});

describe('changed tags', () => {
  it('a renamed tag costs one load, and an entry has both names only until it is evicted', async () => {
    const { old, next, alternate, loads } = await deploy(
      { value: 1, policy: { tags: 'a' } },
      { value: 1, policy: { tags: 'b' } },
    );
    await alternate();

    expect(loads()).toBe(2);
    expect((await old.cache.inspect('key')).tags).toEqual(['b', 'a']);
    await old.cache.evictTags('a');
    await next.get();
    // No old process has read it since, so the old name no longer reaches it.
    expect((await old.cache.inspect('key')).tags).toEqual(['b']);
  });

  it('a new result tag reaches what the old code stored', async () => {
    const policy = { resultTags: () => ['row'] };
    const { old, next } = await deploy({ value: 'old' }, { value: 'new', policy });
    await old.get();

    await next.cache.evictTags('row');

    expect(await next.get()).toBe('new');
  });
});

it.each([
  [undefined, 3_600_000],
  [2, 60_000],
])('with version %s, a shorter ttl finds an entry that lasts %i ms', async (version, life) => {
  const { old, next } = await deploy({ value: 1 }, { value: 1, policy: { ttl: '1m', version } });
  await old.get();
  await next.get();

  const { age, freshFor } = await next.cache.inspect('key');

  expect(Math.abs(age! + freshFor! - life)).toBeLessThan(1_000);
});
