import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { CacheConfigError, type CacheGuardService } from 'nestjs-cache-guard';
import { STRATEGIES, startApp } from '../support/app.js';
import { gate, rejection, sleep, until } from '../support/async.js';
import { onEachStore, startCache, useRedis } from '../support/stores.js';

useRedis();

const gives = (value: string) => async () => value;
const fails = () => Promise.reject(new Error('database down'));
const fresh = (value: unknown) => ({ value, stale: false });

const EVICTIONS: [string, (cache: CacheGuardService) => Promise<void>][] = [
  ['evict', (cache) => cache.evict('key')],
  ['evictTags', (cache) => cache.evictTags('tag')],
  ['clear', (cache) => cache.clear()],
];

onEachStore('evictions', startCache, (start) => {
  describe.each(EVICTIONS)('%s', (operation, evict) => {
    it.each(STRATEGIES)('makes the next call load, under %s', async (strategy) => {
      const { cache, eventsOf } = await start({ defaults: { strategy, tags: 'tag' } });
      await cache.getOrLoad('key', gives('old'));

      await evict(cache);

      expect(await cache.peek('key')).toBeUndefined();
      expect(await cache.getOrLoad('key', gives('new'))).toBe('new');
      expect(await cache.peek('key')).toEqual(fresh('new'));
      expect(eventsOf('evict')).toMatchObject([{ operation }]);
    });

    it('removes a cached 404', async () => {
      const { cache } = await start({ defaults: { tags: 'tag' } });
      await rejection(cache.getOrLoad('key', () => Promise.reject(new NotFoundException())));
      await expect(cache.getOrLoad('key', gives('new'))).rejects.toThrow(NotFoundException);

      await evict(cache);

      expect(await cache.getOrLoad('key', gives('new'))).toBe('new');
    });

    it('leaves staleIfError nothing to serve, even to a call that had seen the value', async () => {
      const { cache } = await start({ defaults: { staleIfError: true, tags: 'tag' } });
      await cache.set('key', 'old');
      await cache.expire('key');
      expect(await cache.getOrLoad('key', fails)).toBe('old');
      const slow = gate<string>();
      const waiting = rejection(cache.getOrLoad('key', slow.pass));
      await slow.reached;

      await evict(cache);
      slow.fail(new Error('database down'));

      expect((await waiting).message).toBe('database down');
      await expect(cache.getOrLoad('key', fails)).rejects.toThrow('database down');
    });
  });

  describe('evict', () => {
    it('removes the keys that it names, as text and never as a pattern', async () => {
      const { cache, eventsOf } = await start();
      const named = ['*', 'a?', '}x', '~x', 'two words\n', '\ud800', 'x'.repeat(5_000)];
      const others = ['ab', 'x', '\ud801', 'x'.repeat(5_001)];
      for (const key of [...named, ...others]) await cache.set(key, 1);

      await cache.evict([...named, '*']);

      for (const key of named) expect(await cache.peek(key)).toBeUndefined();
      for (const key of others) expect(await cache.peek(key)).toEqual(fresh(1));
      expect(eventsOf('evict')).toEqual([
        { type: 'evict', operation: 'evict', keys: named, tags: [] },
      ]);
    });

    it('takes thousands of keys, or none', async () => {
      const { cache } = await start();
      const keys = Array.from({ length: 2_001 }, (_, index) => `key:${index}`);
      const sample = ['key:0', 'key:999', 'key:1000', 'key:2000'];
      for (const key of sample) await cache.set(key, 1);

      await cache.evict([]);
      expect(await cache.peek('key:0')).toEqual(fresh(1));
      await cache.evict(keys);

      for (const key of sample) expect(await cache.peek(key)).toBeUndefined();
    });
  });

  describe('expire', () => {
    it('keeps a value servable under logical-expire, until its refresh', async () => {
      const { cache } = await start({ defaults: { strategy: 'logical-expire' } });
      await cache.set('key', 'old');

      await cache.expire(['key', 'absent']);

      expect(await cache.peek('key')).toEqual({ value: 'old', stale: true });
      expect(await cache.peek('absent')).toBeUndefined();
      expect(await cache.getOrLoad('key', gives('new'))).toBe('old');
      await until(async () => (await cache.peek('key'))?.value === 'new');
    });

    it('makes callers wait for a load under mutex', async () => {
      const { cache } = await start();
      await cache.set('key', 'old');

      await cache.expire('key');

      expect(await cache.getOrLoad('key', gives('new'))).toBe('new');
    });
  });

  describe('set', () => {
    it('warms a key up with a copy of the value, and the last one wins', async () => {
      const { cache } = await start();
      const value = { at: new Date(5), sizes: [1] };
      await cache.set('key', 'first');

      await cache.set('key', value);
      value.sizes.push(2);

      expect(await cache.getOrLoad('key', fails)).toEqual({ at: new Date(5), sizes: [1] });
    });

    it('beats a load in flight, and answers those who came after it began', async () => {
      const { cache, eventsOf } = await start();
      const slow = gate<string>();
      const early = cache.getOrLoad('key', slow.pass);
      await slow.reached;
      const later = cache.getOrLoad('key', fails);
      await until(() => eventsOf('wait').length > 0);

      await cache.set('key', 'new');

      expect(await later).toBe('new');
      slow.open('old');
      await early;
      expect(await cache.peek('key')).toEqual(fresh('new'));
    });

    it('removes the old value when the new one is not to be stored, or cannot be', async () => {
      const { cache } = await start();
      class Unlisted {}
      await cache.set('zero', 'old');
      await cache.set('class', 'old');

      await cache.set('zero', 'new', { ttl: 0 });
      await expect(cache.set('class', new Unlisted())).rejects.toThrow(/Unlisted/);

      expect(await cache.peek('zero')).toBeUndefined();
      expect(await cache.peek('class')).toBeUndefined();
    });
  });

  describe('tags', () => {
    it('evict every entry that has one of them, and no other', async () => {
      const { cache } = await start();
      const entries = { both: ['a', 'b'], a: ['a'], b: ['b'], c: ['c'], none: [] };
      for (const [key, tags] of Object.entries(entries)) await cache.set(key, 1, { tags });
      const left = async () => {
        const keys = Object.keys(entries);
        const found = await Promise.all(keys.map((key) => cache.peek(key)));
        return keys.filter((_, index) => found[index]);
      };

      await cache.evictTags(['a', 'none', '*']);
      expect(await left()).toEqual(['b', 'c', 'none']);
      await cache.evictTags(['b', 'c']);
      expect(await left()).toEqual(['none']);
    });

    it('do not bring an entry back when they are used again', async () => {
      const { cache } = await start({ defaults: { tags: 'tag' } });
      await cache.set('first', 'old');
      await cache.evictTags('tag');

      await cache.set('second', 'new');

      expect(await cache.peek('first')).toBeUndefined();
      expect(await cache.peek('second')).toEqual(fresh('new'));
    });

    it('that the entry was stored with count, whatever a reader names', async () => {
      const { cache } = await start();
      await cache.getOrLoad('key', gives('old'), { tags: (key) => [`}of ${key}`] });
      expect(await cache.getOrLoad('key', fails)).toBe('old');

      await cache.evictTags('}of key');
      expect(await cache.getOrLoad('key', gives('new'))).toBe('new');
    });

    it.each([{}, { memoryTtl: '1h' }])(
      'that the entry lacks make it a miss: %j',
      async (policy) => {
        const { cache } = await start({ defaults: policy });
        await cache.set('key', 'old');
        await cache.getOrLoad('key', fails);

        await cache.evictTags('tag');

        expect(await cache.peek('key', { tags: 'tag' })).toBeUndefined();
        expect(await cache.getOrLoad('key', gives('new'), { tags: 'tag' })).toBe('new');
      },
    );

    it('of two policies that share a key are both kept, so the two settle', async () => {
      const { cache } = await start();
      for (const tags of ['a', 'b', 'a', 'b', 'a'])
        await cache.getOrLoad('key', gives('1'), { tags });
      expect(cache.stats().loads).toBe(2);

      await cache.evictTags('a');
      expect(await cache.getOrLoad('key', gives('2'), { tags: 'b' })).toBe('2');
    });

    it('of a call that joins a load without them keep it from taking that result', async () => {
      const { cache } = await start();
      const slow = gate<string>();
      const early = cache.getOrLoad('key', slow.pass);
      await slow.reached;
      await cache.evictTags('tag');
      const late = cache.getOrLoad('key', gives('new'), { tags: 'tag' });
      await until(() => cache.stats().waits === 1);

      slow.open('old');
      expect([await early, await late]).toEqual(['old', 'new']);
    });

    it('that a result failed to name keep a later call from taking it', async () => {
      const { cache } = await start({ defaults: { resultTags: () => JSON.parse('{') } });
      const slow = gate<string>();
      const early = cache.getOrLoad('key', slow.pass);
      await slow.reached;
      await cache.evictTags('row');
      const late = cache.getOrLoad('key', gives('new'));
      await until(() => cache.stats().waits === 1);

      slow.open('old');
      expect([await early, await late]).toEqual(['old', 'new']);
    });

    it('last as long as their longest-lived entry', async () => {
      const { cache } = await start({ lock: { lease: 100 }, defaults: { tags: 'tag' } });
      await cache.set('long', 1);
      await cache.set('short', 1, { ttl: '1ms' });

      await sleep(1_300);

      expect(await cache.peek('long')).toEqual(fresh(1));
    });
  });
});

describe('while the cache is disabled', () => {
  it('invalidations resolve and do nothing', async () => {
    const { cache, events } = await startApp({ redis: 'in-process', enabled: false });

    await cache.set('key', 1, { ttl: '1h' });
    await cache.expire('key');
    for (const [, evict] of EVICTIONS) await evict(cache);

    expect(await cache.peek('key')).toBeUndefined();
    expect(events).toEqual([]);
  });
});

describe('bad input', () => {
  const tags = Array.from({ length: 10_001 }, (_, index) => `tag:${index}`);

  it.each<[string, unknown[], RegExp]>([
    ['evict', [undefined], /evict: `keys` must be a string/],
    ['evict', [['key', 7]], /evict: `keys` must be a string .* got 7/],
    ['evict', [new Set(['key'])], /evict: `keys` must be a string/],
    ['evict', ['key', 'other'], /evict: the options must be an object/],
    ['evict', ['key', { tenant: 'a' }], /`tenant` is not an option. Use: scope/],
    ['evict', ['key', { scope: {} }], /`scope` must be a string, or null/],
    ['expire', [''], /expire: `keys` must be a string that is not empty/],
    ['evictTags', [['tag', undefined]], /evictTags: `tags` must be a string/],
    ['set', ['key', 2, { tags }], /10001 tags, over the limit of 10000/],
    ['set', ['key', 2, { ttl: 'soon' }], /set: `ttl` must be a duration/],
  ])('%s with %p rejects, and changes nothing', async (method, args, message) => {
    const { cache } = await startApp({ redis: 'in-process', defaults: { ttl: '1h', tags: 'tag' } });
    await cache.set('key', 1);

    const error = await rejection((cache as any)[method](...args));

    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message).toMatch(message);
    expect(await cache.peek('key')).toEqual(fresh(1));
  });
});
