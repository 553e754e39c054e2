import { describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions, CachePolicy } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { sleep, until } from '../support/async.js';
import { useServers } from './harness.js';

const [MINUTE, HOUR] = [60_000, 3_600_000];
const STALE = { strategy: 'logical-expire' } as const;
const fail = () => Promise.reject(new Error('The database is down.'));
const { stores } = useServers();

describe.each(stores)('on %s', (_, redis) => {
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
