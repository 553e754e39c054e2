// An eviction beats a load: each kind of eviction, against each kind of load, in each place.
import { describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import type { CacheGuardOptions, CacheGuardService, CachePolicy } from 'nestjs-cache-guard';
import { cacheTag, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { randomUUID } from 'node:crypto';
import { uniqueNamespace } from '../support/app.js';
import { track, until } from '../support/async.js';
import { Origin } from '../support/database.js';
import { urlAs } from '../support/redis-users.js';
import { cluster, server, startCache, startWith, STORES, useRedis } from '../support/stores.js';

type Options = Partial<CacheGuardOptions>;

/** The default key of `price(1, 'eur')`. Every way to read the price uses it. */
const KEY = 'Shop.price(1,"eur")';

interface Eviction {
  name: string;
  evict(cache: CacheGuardService, Shop: ShopClass): Promise<unknown>;
  policy?: CachePolicy;
  /** A tag that the load gives once it has read the row. */
  lateTag?: string;
  /** The entry may still be served as stale, or is replaced. */
  leaves?: 'stale' | 'new';
}

const byTag = (cache: CacheGuardService) => cache.evictTags('tag');
const EVICTIONS: Eviction[] = [
  { name: 'evict', evict: (cache) => cache.evict(KEY) },
  { name: 'expire', evict: (cache) => cache.expire(KEY), leaves: 'stale' },
  {
    name: 'set',
    evict: (cache, Shop) => cache.of(Shop, 'price').set([1, 'eur'], 'new'),
    leaves: 'new',
  },
  { name: 'clear', evict: (cache) => cache.clear() },
  { name: 'a tag', evict: byTag, policy: { tags: 'tag' } },
  { name: 'a result tag', evict: byTag, policy: { resultTags: () => ['tag'] } },
  { name: 'a cacheTag', evict: byTag, lateTag: 'tag' },
  { name: 'leading arguments', evict: (cache, Shop) => cache.of(Shop, 'price').evict(1) },
];

function defineShop(policy: CachePolicy, lateTag?: string) {
  @Injectable()
  class Shop {
    readonly db = new Origin<string>('old');
    readonly layout = new Origin('layout');

    @HotCache(policy)
    async price(_id: number, _currency: string) {
      try {
        return await this.db.load();
      } finally {
        if (lateTag) cacheTag(lateTag);
      }
    }

    @HotCacheMany({ ...policy, key: (id) => `Shop.price(${id},"eur")` })
    async prices(ids: number[]) {
      const price = await this.db.load();
      if (lateTag) cacheTag(lateTag);
      return new Map(ids.map((id) => [id, price]));
    }

    @HotCache()
    async page() {
      const price = await this.price(1, 'eur');
      await this.layout.load();
      return price;
    }
  }
  return Shop;
}
type ShopClass = ReturnType<typeof defineShop>;
type Shop = InstanceType<ShopClass>;

interface Load {
  name: string;
  policy?: CachePolicy;
  prepare?(shop: Shop, cache: CacheGuardService): unknown;
  /** The call that sets the load off, if it is another than `read`. */
  begin?(shop: Shop): Promise<unknown>;
  read?(shop: Shop): Promise<unknown>;
  /** Where the load stands still, with the old row in hand. */
  heldAt?: 'db' | 'layout';
  /** What the first call gets. */
  early?: string;
  /** The evictions that do not name its entry. */
  except?: string[];
}

const price = (shop: Shop) => shop.price(1, 'eur').catch((error) => String(error.status));
const page = (shop: Shop) => shop.page();
const LOADS: Load[] = [
  { name: 'a miss' },
  { name: 'a miss under memoryTtl', policy: { memoryTtl: '1h' } },
  { name: 'a miss whose result is not stored', policy: { ttl: () => 0 } },
  {
    name: 'a miss that finds no row',
    prepare: ({ db }) => (db.answer = new NotFoundException()),
    early: '404',
    except: ['a result tag'],
  },
  {
    name: 'a load without a lock, as the last result was not stored',
    prepare: (_, cache) => cache.getOrLoad(KEY, async () => 'unstored', { ttl: 0 }),
  },
  {
    name: 'a refresh in the background',
    policy: { strategy: 'logical-expire' },
    async prepare(shop, cache) {
      shop.db.answer = 'oldest';
      await price(shop);
      await cache.expire(KEY);
      shop.db.answer = 'old';
    },
    early: 'oldest',
  },
  {
    name: 'a batch',
    read: async (shop) => (await shop.prices([2, 1])).get(1),
    except: ['leading arguments'],
  },
  { name: 'an outer load that has read the entry', read: page, heldAt: 'layout' },
  { name: 'an inner load that an outer one joins', begin: price, read: page },
];

/** Where the load runs. The same app evicts, unless another's Redis is given. */
const PLACES: {
  name: string;
  redis: () => Options['redis'];
  writer?: () => string;
  loads?: RegExp;
}[] = [
  { name: 'in process', redis: () => 'in-process' },
  // Nothing but the checks in Redis then stands between a call and the old row.
  {
    name: 'in another app, whose notice is lost',
    redis: () => server.url,
    writer: () => urlAs(server, 'mute'),
  },
  // These differ from the two above in little, which a few kinds of load are enough to show.
  { name: 'on Redis', redis: () => server.url, loads: /^a miss( under|$)|^an outer/ },
  { name: 'on Cluster', redis: () => cluster.client(), loads: /^a miss$|^an outer/ },
];

useRedis({ withCluster: true });

describe.each(PLACES)('$name', ({ redis, writer, loads = /./ }) => {
  describe.each(LOADS.filter(({ name }) => loads.test(name)))('$name', (load) => {
    const { read = price, begin = read, heldAt = 'db', early = 'old', except = [] } = load;

    async function start({ evict, policy, lateTag }: Eviction) {
      const Shop = defineShop({ ...policy, ...load.policy }, lateTag);
      let scope: string;
      const options = {
        redis: redis(),
        scope: () => scope,
        ...(writer && { namespace: uniqueNamespace() }),
      };
      const { service: shop, cache } = await startWith(Shop, options);
      const writing = writer
        ? (await startWith(Shop, { ...options, redis: writer() })).cache
        : cache;

      /** In a new scope, a load has read the old row and stands still. The row is then changed and evicted. */
      async function overtake() {
        [scope, shop.db.answer] = [randomUUID(), 'old'];
        await load.prepare?.(shop, cache);
        const held = shop[heldAt].holdNext();
        const first = begin(shop);
        await held.reached;
        shop.db.answer = 'new';
        await evict(writing, Shop);
        return async function finish() {
          held.open();
          await first;
          await until(async () => !(await cache.inspect(KEY)).loading);
          return first;
        };
      }
      return { cache, overtake, ask: () => read(shop) };
    }

    it.each(EVICTIONS.filter(({ name }) => !except.includes(name)))(
      'is beaten by $name',
      async (eviction) => {
        const { cache, overtake, ask } = await start(eviction);
        const allowed = eviction.leaves === 'stale' ? ['new', 'oldest'] : ['new'];

        // A call that begins after the load has ended does not find its result.
        let finish = await overtake();
        expect(eviction.leaves === 'new' ? [early, 'new'] : [early]).toContain(await finish());
        expect(allowed).toContain(await ask());

        // A call that begins before then does not take it, nor is its own result overwritten.
        finish = await overtake();
        const { waits } = cache.stats();
        const late = ask();
        const state = track(late);
        await until(() => state.value ?? state.error ?? cache.stats().waits > waits);
        await finish();
        expect(allowed).toContain(await late);
        expect(allowed).toContain(await ask());
      },
    );
  });
});

describe.each(STORES)('on %s', (_, redis) => {
  describe.each(EVICTIONS.filter(({ name }) => /^(evict|clear|a tag)$/.test(name)))(
    '$name',
    ({ evict, policy }) => {
      const start = () => startCache({ redis: redis(), defaults: policy });

      it('lets later calls load without waiting for the load that it beat', async () => {
        const { cache, eventsOf } = await start();
        const db = new Origin<string>('old');
        const held = db.holdNext();
        const early = cache.getOrLoad(KEY, db.load);
        await held.reached;

        await evict(cache, defineShop({}));
        expect(await cache.getOrLoad(KEY, async () => 'new')).toBe('new');

        held.open();
        expect(await early).toBe('old');
        expect(await cache.peek(KEY)).toEqual({ value: 'new', stale: false });
        expect(eventsOf('fenced')).toMatchObject([{ key: KEY }]);
      });

      it('beats the load that calls it', async () => {
        const { cache } = await start();
        const load = () => evict(cache, defineShop({})).then(() => 'old');
        expect([await cache.getOrLoad(KEY, load), await cache.peek(KEY)]).toEqual([
          'old',
          undefined,
        ]);
      });
    },
  );
});
