import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { type CacheType, EnvelopeSerializer } from 'nestjs-cache-guard';
import { times } from '../support/async.js';
import { startInMemory } from './in-memory.js';

const product = () => ({
  name: 'shoe',
  seller: { name: 'north' },
  images: [{ url: 'a', takenAt: new Date(1) }, null, { url: 'b', takenAt: null }],
  sizes: [[40, 41], []],
});

function objectsIn(value: unknown): unknown[] {
  if (typeof value !== 'object' || value === null) return [];
  const children = value instanceof Map || value instanceof Set ? [...value] : Object.values(value);
  return [value, ...children.flatMap(objectsIn)];
}

describe.each([
  ['memory', '1h'],
  ['the store', 0],
])('values that many calls take from %s', (_, memoryTtl) => {
  /** Twice as a crowd, then one by one until the key counts as hot. */
  async function takeMany(value: unknown, immutable = false) {
    const { cache, close } = await startInMemory({ defaults: { memoryTtl, immutable } });
    const taken = await takeFrom(cache, 'key', value);
    await close();
    return taken;
  }

  async function takeFrom(cache: any, key: string, value: unknown): Promise<any[]> {
    const get = () => cache.getOrLoad(key, async () => value);
    await get();
    const taken = [...(await times(3, get)), ...(await times(3, get))];
    while (taken.length < 24) taken.push(await get());
    return taken;
  }

  function expectOwnCopies(copies: unknown[], value: unknown) {
    for (const copy of copies) {
      expect(copy).toEqual(value);
      expect(objectsIn(copy).map((part) => Object.keys(part!))).toEqual(
        objectsIn(value).map((part) => Object.keys(part!)),
      );
    }
    const parts = copies.flatMap(objectsIn);
    expect(new Set(parts).size).toBe(parts.length);
  }

  it.each<[string, unknown]>([
    ['a product', product()],
    ['unlike rows', [{ a: 1 }, { b: 2 }, { a: 1, b: 2 }]],
    ['rows whose fields differ in order', JSON.parse('[{"a":1,"b":2},{"b":2,"a":1}]')],
    ['a list of unlike kinds', [{}, [], new Date(0), 1]],
    ['names that are not identifiers', { 'a-b': {}, '': 1, 0: [], 'a:1,b': 2, 名: 3, 'a\n': 4 }],
    ['names that JavaScript knows', { class: 1, v: {}, constructor: 2, toString: [], new: 3 }],
    ['an own __proto__', JSON.parse('{"__proto__":{"admin":true}}')],
    ['collections', { sizes: new Set([{}]), stock: new Map([['a', {}]]) }],
    ['odd primitives', { none: undefined, nan: NaN, zero: -0, big: 1n }],
  ])('are each their own copy of %s', async (_, value) => {
    expectOwnCopies(await takeMany(value), value);
  });

  it('are each their own copy of any value', async () => {
    const { cache } = await startInMemory({ defaults: { memoryTtl } });
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 4 },
        fc.constantFrom(null, undefined, 0, 1.5, 'text', true),
        fc.date({ noInvalidDate: true }),
        fc.array(tie('value'), { maxLength: 3 }),
        fc.dictionary(fc.constantFrom('a', 'v'), tie('value'), { noNullPrototype: true }),
      ),
    }));
    let keys = 0;
    await fc.assert(
      fc.asyncProperty(value, async (one) =>
        expectOwnCopies(await takeFrom(cache, `key:${keys++}`, one), one),
      ),
      { seed: 6, numRuns: 100 },
    );
  });

  it("do not show an earlier caller's edit", async () => {
    const { cache } = await startInMemory({ defaults: { memoryTtl } });
    const edit = async () => {
      const value = await cache.getOrLoad('key', async () => product());
      expect(value).toEqual(product());
      value.seller.name = 'edited';
      value.images[0]!.takenAt!.setTime(2);
    };
    for (let round = 0; round < 20; round++) await times(3, edit);
  });

  it('are one deeply frozen value with `immutable`', async () => {
    const own = { ...product(), tags: new Set([{ name: 'a' }]), stock: new Map([['a', [1]]]) };
    const [value, ...others] = await takeMany(own, true);

    expect(value).toEqual(own);
    expect(others[0]).toBe(value);
    for (const edit of [
      () => (value.name = 'boot'),
      () => (value.seller.name = 'south'),
      () => value.sizes[0].push(42),
      () => value.images[0].takenAt.setTime(2),
      () => value.tags.clear(),
      () => ([...value.tags][0].name = 'b'),
      () => value.stock.set('b', []),
      () => value.stock.get('a').push(2),
    ]) {
      expect(edit).toThrow(TypeError);
    }
    expect(Object.isFrozen(own)).toBe(false);
  });

  it.each([
    ['plain', product()],
    ['with a Set', { tags: new Set(['a']) }],
  ])('are frozen only for the policy that asks, %s', async (_, value) => {
    const { cache } = await startInMemory({ defaults: { memoryTtl } });
    const pattern = [true, false, false, true, false, true];
    for (let round = 0; round < 3; round++) {
      const taken = await Promise.all(
        pattern.map((immutable) => cache.getOrLoad('key', async () => value, { immutable })),
      );
      expect(taken.map(Object.isFrozen)).toEqual(pattern);
      const copies = taken.filter((one) => !Object.isFrozen(one));
      expectOwnCopies(copies, value);
      expect(copies.flatMap(objectsIn).some(Object.isFrozen)).toBe(false);
    }
  });

  it.each([false, true])(
    'load again once they no longer decode, frozen first: %s',
    async (frozen) => {
      let cipherKey = 'a';
      class Cipher extends EnvelopeSerializer {
        override encode(value: unknown, types: readonly CacheType[]) {
          return cipherKey + super.encode(value, types);
        }
        override decode(payload: string, types: readonly CacheType[]) {
          if (payload[0] !== cipherKey) throw new Error('That key has retired.');
          // A class that `types` does not list cannot be copied, so each caller needs a decoding.
          return new (class extends Set {})(super.decode(payload.slice(1), types) as number[]);
        }
      }
      const { cache, shop, eventsOf } = await startInMemory({
        serializer: Cipher,
        defaults: { memoryTtl },
      });
      shop.row = new Set([1]);
      for (let call = 0; call < 40; call++) await shop.byDefaultKey(1);
      if (frozen)
        await cache.getOrLoad(shop.keyOf('byDefaultKey', 1), async () => 0, { immutable: true });

      cipherKey = 'b';
      expect([[...(await shop.byDefaultKey(1))], shop.loads]).toEqual([[1], 2]);
      expect(eventsOf('error')[0]).toMatchObject({ phase: 'decode' });
    },
  );

  it.each<[string, (value: any) => unknown, (value: any) => boolean]>([
    ['a cycle', (value) => value.rows.push(value, value), (value) => value.rows[0] === value],
    [
      'one object twice',
      (value) => (value.again = value.rows),
      (value) => value.again === value.rows,
    ],
    ["an array's own field", (value) => (value.rows.total = 9), (value) => value.rows.total === 9],
  ])('keep %s that a replaced serializer gives', async (_, add, isThere) => {
    class Graphs extends EnvelopeSerializer {
      override decode(payload: string, types: readonly CacheType[]) {
        const value = super.decode(payload, types);
        return (add(value), value);
      }
    }
    const { cache } = await startInMemory({ serializer: Graphs, defaults: { memoryTtl } });
    const taken = await takeFrom(cache, 'key', { rows: [] });
    expect(taken.map(isThere)).not.toContain(false);
  });
});
