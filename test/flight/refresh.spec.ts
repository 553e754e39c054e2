import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { HOUR, MINUTE, startAging } from '../support/clock.js';
import { delay } from '../support/commands.js';
import { Origin } from '../support/database.js';
import {
  countOf,
  holdWrite,
  onEachStore,
  server,
  startCache,
  startWith,
  useRedis,
} from '../support/stores.js';

useRedis();

const renew = { below: '10m', maxAge: '150m' };

afterEach(() => void jest.restoreAllMocks());

onEachStore('renew', startAging, (start) => {
  const defaults = { ttl: HOUR, jitter: 0, renew };

  it('extends an entry that is read near its end, with no load, up to maxAge', async () => {
    const { cache, skip, lives, eventsOf, catchUp } = await start({ defaults });
    const db = new Origin('old');
    const readAfter = (minutes: number) => {
      skip(minutes * MINUTE);
      return cache.getOrLoad('key', db.load);
    };
    await readAfter(0);
    db.answer = 'new';

    expect(await readAfter(45)).toBe('old');
    expect(lives()).toEqual([HOUR]);
    expect(await readAfter(10)).toBe('old');
    await until(() => eventsOf('renew').length === 1);
    expect(await readAfter(60)).toBe('old');
    await until(() => eventsOf('renew').length === 2);
    expect(await readAfter(30)).toBe('old');
    await catchUp();
    expect([lives(), db.loads]).toEqual([[HOUR, 2 * HOUR, 150 * MINUTE], 1]);
    expect(await readAfter(5)).toBe('new');
  });

  it('writes once for a crowd of hits', async () => {
    const { cache, skip, lives, eventsOf } = await start({ defaults });
    await cache.set('key', 'value');
    skip(55 * MINUTE);
    await times(100, () => cache.getOrLoad('key', async () => 'loaded'));
    await until(() => eventsOf('renew').length > 0);
    expect(lives()).toEqual([HOUR, 2 * HOUR]);
  });

  it('does not extend an entry that has expired, nor an empty result', async () => {
    const policy = { ...defaults, strategy: 'logical-expire', emptyTtl: '5m' } as const;
    const { cache, skip, stored, eventsOf } = await start({ defaults: policy });
    await cache.set('empty', null);
    await cache.set('key', 'old');
    expect(await cache.getOrLoad('empty', async () => 'loaded')).toBeNull();
    skip(HOUR);
    expect(await cache.getOrLoad('key', async () => 'new')).toBe('old');
    await stored('key', 'new');
    expect(eventsOf('renew')).toEqual([]);
  });

  it('asks a ttl function about the stored value', async () => {
    const ttl = (value: { minutes: number }) => value.minutes * MINUTE;
    const { cache, skip, lives } = await start({ defaults: { ...defaults, ttl } });
    await cache.set('key', { minutes: 20 });
    skip(15 * MINUTE);
    expect(await cache.getOrLoad('key', async () => ({}))).toEqual({ minutes: 20 });
    expect(lives()).toEqual([20 * MINUTE, 40 * MINUTE]);
  });

  it('writes nothing when a ttl function has no more time to give', async () => {
    const { cache, skip, lives } = await start({ defaults });
    await cache.set('key', 'value');
    skip(55 * MINUTE);
    expect(await cache.getOrLoad('key', async () => 'loaded', { ttl: () => 0 })).toBe('value');
    expect(lives()).toEqual([HOUR]);
  });

  it('that fails is an event, and the hit stands', async () => {
    const { cache, skip, eventsOf } = await start({ defaults });
    await cache.set('key', 'value');
    skip(55 * MINUTE);
    const ttl = () => JSON.parse('{') as number;
    expect(await cache.getOrLoad('key', async () => 'loaded', { ttl })).toBe('value');
    expect(eventsOf('error')).toMatchObject([{ phase: 'refresh', error: expect.any(SyntaxError) }]);
  });

  it("keeps the entry's tags", async () => {
    const { cache, skip, eventsOf } = await start({ defaults });
    await cache.set('key', 'old', { tags: ['products'] });
    skip(55 * MINUTE);
    await cache.getOrLoad('key', async () => 'loaded');
    await until(() => eventsOf('renew').length === 1);

    skip(30 * MINUTE);
    expect(await cache.peek('key')).toEqual({ value: 'old', stale: false });
    await cache.evictTags('products');
    expect(await cache.peek('key')).toBeUndefined();
  });
});

onEachStore('refreshAhead', startAging, (start) => {
  const defaults = { ttl: HOUR, jitter: 0, refreshAhead: '10m' };

  it('starts one background load near the end, and no caller waits for it', async () => {
    const { cache, skip, stored, catchUp, eventsOf } = await start({ defaults });
    const query = gate<string>();
    const crowd = async () => new Set(await times(50, () => cache.getOrLoad('key', query.pass)));
    await cache.set('key', 'old');

    skip(45 * MINUTE);
    await crowd();
    await catchUp();
    expect(query.arrivals).toBe(0);

    skip(10 * MINUTE);
    expect(await crowd()).toEqual(new Set(['old']));
    await query.reached;
    expect(await crowd()).toEqual(new Set(['old']));
    query.open('new');
    await stored('key', 'new');
    expect(await crowd()).toEqual(new Set(['new']));
    await catchUp();
    expect(eventsOf('load').filter(({ key }) => key === 'key')).toMatchObject([
      { background: true },
    ]);
  });

  it('gives its load to a call that misses while it runs', async () => {
    const { cache, skip, waiting } = await start({ defaults });
    const query = gate<string>();
    await cache.set('key', 'old');
    skip(55 * MINUTE);
    await cache.getOrLoad('key', query.pass);
    await query.reached;

    skip(5 * MINUTE);
    const late = cache.getOrLoad('key', query.pass);
    await waiting(1);
    query.open('new');
    expect([await late, query.arrivals]).toEqual(['new', 1]);
  });

  it("of 'auto' goes by how long the load took", async () => {
    const { cache, skip, stored } = await start({
      defaults: { ...defaults, refreshAhead: 'auto' },
    });
    await cache.set('quick', 'old');
    await cache.getOrLoad('slow', () => sleep(600, 'old'));
    skip(HOUR - 20_000);

    // The rarest draw: a lead of about 36 times the load.
    jest.spyOn(Math, 'random').mockReturnValue(1 - Number.EPSILON);
    expect(await cache.getOrLoad('quick', async () => 'new')).toBe('old');
    expect(await cache.getOrLoad('slow', async () => 'new')).toBe('old');
    await stored('slow', 'new');
    expect(cache.stats().loads).toBe(2);
  });

  it.each([
    ['a duration', '5m', 4],
    ['a duration longer than ttl', '2h', 29],
  ])('of %s takes over from renew at maxAge', async (_, refreshAhead, minutesLeft) => {
    const { cache, skip, stored, lives, eventsOf } = await start({
      defaults: { ...defaults, refreshAhead, renew: { below: '40m', maxAge: '4h' } },
    });
    const db = new Origin('new');
    await cache.set('key', 'old');

    // In each hour: a hit with 45 minutes left does nothing, and one with 35 left renews.
    for (const renewals of [1, 2, 3]) {
      skip((renewals === 1 ? 15 : 50) * MINUTE);
      await cache.getOrLoad('key', db.load);
      skip(10 * MINUTE);
      await cache.getOrLoad('key', db.load);
      await until(() => eventsOf('renew').length === renewals || db.loads > 0);
      expect(db.loads).toBe(0);
    }
    skip((95 - minutesLeft) * MINUTE);
    expect(await cache.getOrLoad('key', db.load)).toBe('old');
    await stored('key', 'new');
    expect(lives()).toEqual([1, 2, 3, 4, 1].map((hours) => hours * HOUR));
    expect(cache.stats()).toMatchObject({ loads: 1, misses: 0 });
  });
});

onEachStore('a key that no one reads', startAging, (start) => {
  it('has no timer', async () => {
    const defaults = { ttl: HOUR, refreshAhead: '5m', renew, memoryTtl: HOUR };
    const { cache } = await start({ defaults });
    const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout');
    const before = timers().length;
    const started = jest.spyOn(globalThis, 'setTimeout');
    const cleared = jest.spyOn(globalThis, 'clearTimeout');

    await times(200, (key) => cache.getOrLoad(`${key}`, async () => key));
    await times(200, (key) => cache.getOrLoad(`${key}`, async () => key));

    // Those that do not keep the process alive are not among its active resources.
    const isCleared = new Set<unknown>(cleared.mock.calls.map(([timer]) => timer));
    const left = started.mock.results.filter(({ value }) => !isCleared.has(value));
    expect(started.mock.calls.length).toBeGreaterThanOrEqual(200);
    expect(left.length).toBeLessThan(50);
    expect(timers().length - before).toBeLessThan(50);
  });

  it('is neither refreshed nor renewed, and leaves the store', async () => {
    const renewal = { below: 100, maxAge: HOUR };
    const { cache } = await start({ defaults: { ttl: '200ms', refreshAhead: 80, renew: renewal } });
    await cache.getOrLoad('key', async () => 'value');
    await until(async () => !(await cache.peek('key')));
    expect(cache.stats().loads).toBe(1);
  });
});

describe('a renewal on its way to Redis', () => {
  const defaults = {
    jitter: 0,
    tags: ['key'],
    staleIfError: true,
    renew: { below: '2h', maxAge: '1d' },
  };

  /** An app whose hit has set off a renewal, which waits for `send`. */
  async function beginRenewal(namespace: string) {
    const client = server.client();
    const app = await startCache({ redis: client, namespace, defaults });
    const renewal = holdWrite(client, 'key');
    await app.cache.getOrLoad('key', async () => 'loaded');
    await renewal.reached;
    return { ...app, send: () => renewal.send().then(app.catchUp) };
  }

  async function startWithEntry() {
    const namespace = uniqueNamespace();
    const { cache } = await startCache({ namespace, defaults });
    await cache.set('key', 'old');
    return { cache, namespace };
  }

  it.each([
    ['evict', undefined],
    ['evictTags', undefined],
    ['clear', undefined],
    ['expire', { value: 'old', stale: true }],
    ['set', { value: 'new', stale: false }],
  ] as const)('does not undo the %s that overtakes it', async (operation, left) => {
    const { cache, namespace } = await startWithEntry();
    const { send } = await beginRenewal(namespace);

    await (operation === 'set' ? cache.set('key', 'new') : cache[operation]('key'));
    await send();

    expect(await cache.peek('key')).toEqual(left);
  });

  it('is written by one of the apps that try together, and its tag lasts as long', async () => {
    const { namespace } = await startWithEntry();
    const apps = await times(4, () => beginRenewal(namespace));

    await Promise.all(apps.map(({ send }) => send()));

    expect(countOf(apps, 'renew')).toBe(1);
    // A tag's stamp that expired first would turn the renewed entry into a miss.
    for (const kind of ['tag', 'entry']) {
      expect(await server.admin.pttl(`${namespace}:{key}:${kind}`)).toBeGreaterThan(2.5 * HOUR);
    }
  });
});

describe("a handle's refresh", () => {
  @Injectable()
  class Shop {
    db = new Origin<string>('old');
    @HotCache()
    async price(_id: number) {
      return this.db.load();
    }
    @HotCacheMany({ key: (id) => `stock:${id}`, maxBatch: 1 })
    async stock(ids: number[]) {
      return new Map([[ids[0]!, await this.db.load()]]);
    }
  }

  it('a refresh is stored though an earlier refresh ends during it', async () => {
    const { service: shop, cache } = await startWith(Shop, { redis: server.url });
    const stock = cache.of(Shop, 'stock');
    const slowTwo = shop.db.holdNext();
    const first = stock.refresh([2, 1]);
    await slowTwo.reached;
    await until(() => stock.peek([1]));

    shop.db.answer = 'new';
    const slowOne = shop.db.holdNext();
    const second = stock.refresh([1]);
    await slowOne.reached;
    slowTwo.open();
    await first;
    slowOne.open();
    expect((await second).get(1)).toBe('new');
    expect((await shop.stock([1])).get(1)).toBe('new');
  });

  it('the same with one key and two processes', async () => {
    const namespace = uniqueNamespace();
    const client = server.client();
    const a = await startWith(Shop, { redis: client, namespace });
    const b = await startWith(Shop, { redis: server.url, namespace });
    const keep = delay(client, (_, args) => args.includes('keep'));
    const first = a.cache.of(Shop, 'price').refresh(1);
    await keep.reached;
    b.service.db.answer = 'new';
    const slow = b.service.db.holdNext();
    const second = b.cache.of(Shop, 'price').refresh(1);
    await slow.reached;
    keep.open();
    await first;
    slow.open();
    expect([await second, await b.service.price(1)]).toEqual(['new', 'new']);
  });

  it('a refresh that fails does not undo one that works', async () => {
    const { service: shop, cache } = await startWith(Shop, {
      redis: server.url,
      defaults: { waitTimeout: 100 },
    });
    const price = cache.of(Shop, 'price');
    await shop.price(1);
    shop.db.answer = 'new';
    const slow = shop.db.holdNext();
    const first = price.refresh(1);
    await slow.reached;
    await expect(price.refresh(1)).rejects.toThrow(/waitTimeout/);
    slow.open();
    expect([await first, await shop.price(1)]).toEqual(['new', 'new']);
  });
});
