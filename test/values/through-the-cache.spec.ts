import { beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Exclude, instanceToPlain } from 'class-transformer';
import { EnvelopeSerializer, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { inspect } from 'node:util';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, times } from '../support/async.js';
import { onEachStore, server, startCache, useRedis } from '../support/stores.js';
import { HIDING, HIDING_TYPES, preciseDate, secretOf } from './hidden.js';

useRedis();

class User {
  name = 'reader';
  @Exclude() passwordHash = 'secret';
}

const defaults = { ttl: '1m' };
const unexpected = () => Promise.reject(new Error('It should have been a hit.'));

onEachStore('a value', startCache, (start) => {
  it.each([0, '', false, null, undefined, NaN])('%p is loaded once', async (value) => {
    const { cache } = await start();
    expect(await cache.getOrLoad('k', async () => value)).toBe(value);
    expect(await cache.getOrLoad('k', unexpected)).toBe(value);
    expect(await cache.peek('k')).toStrictEqual({ value, stale: false });
  });

  it('a hit has the types of the miss', async () => {
    const { cache } = await start();
    const row = () => ({
      at: new Date(5),
      total: 2n ** 70n,
      image: Buffer.from([0, 255]),
      text: '1970-01-01',
    });
    expect(await cache.getOrLoad('k', async () => row())).toStrictEqual(row());
    expect(await cache.getOrLoad('k', unexpected)).toStrictEqual(row());
  });

  it("no one sees another caller's edit, nor the method's own object", async () => {
    const { cache } = await start();
    const row = () => ({ tags: ['a'], nested: { at: new Date(1) } });
    const original = row();
    const editAll = () =>
      times(5, async () => {
        const value = await cache.getOrLoad('k', async () => original);
        expect(value).toEqual(row());
        value.tags.push('edited');
        value.nested.at.setTime(2);
      });
    await editAll();
    await editAll();
    expect(original).toEqual(row());
  });

  it.each([
    ['listed', [User], 1],
    ['not listed', [], 2],
  ])('an excluded field stays hidden when its class is %s', async (_, types, loads) => {
    const { cache } = await start();
    const call = () => cache.getOrLoad('k', async () => ({ users: [new User()] }), { types });
    expect(instanceToPlain(await call())).toEqual({ users: [{ name: 'reader' }] });
    expect(instanceToPlain(await call())).toEqual({ users: [{ name: 'reader' }] });
    expect(cache.stats().loads).toBe(loads);
  });

  it("a policy's types add to the defaults'", async () => {
    class Team {
      lead = new User();
    }
    const { cache } = await start({ defaults: { ...defaults, types: [User] } });
    await cache.getOrLoad('k', async () => new Team(), { types: [Team] });
    expect(await cache.getOrLoad('k', unexpected, { types: [Team] })).toStrictEqual(new Team());
  });

  it('a codec that is written inline decodes once for an immutable value in memory', async () => {
    const { cache } = await start();
    let decoded = 0;
    const call = () =>
      cache.getOrLoad('k', async () => new URL('https://shop.example/'), {
        memoryTtl: '1m',
        immutable: true,
        types: [
          { name: 'URL', type: URL, encode: String, decode: (href) => (decoded++, new URL(href)) },
        ],
      });
    await call();
    const [hit, before] = [await call(), decoded];
    for (let round = 0; round < 5; round++) expect(await call()).toBe(hit);
    expect(decoded).toBe(before);
  });

  it('two codecs of one name that decode differently each get their own way', async () => {
    const { cache } = await start();
    const url = { name: 'URL', type: URL, encode: String };
    const call = (decode: (href: string) => URL) =>
      cache.getOrLoad('k', async () => new URL('https://shop.example/'), {
        memoryTtl: '1m',
        immutable: true,
        types: [{ ...url, decode }],
      });
    for (let round = 0; round < 3; round++) {
      expect((await call((href) => new URL(href))).pathname).toBe('/');
      expect((await call((href) => new URL('cart', href))).pathname).toBe('/cart');
    }
  });

  it('an unlisted class is returned as it is, with one logged error that gives the fix', async () => {
    const { cache, logs, eventsOf } = await start();
    const value = { users: [new User()] };
    for (let round = 0; round < 3; round++) {
      const got = await times(3, () => cache.getOrLoad('k', async () => value));
      expect(got[0]).toBe(value);
      expect(got).toStrictEqual([value, value, value]);
    }
    expect(await cache.peek('k')).toBeUndefined();
    expect(eventsOf('error').map(({ phase }) => phase)).toEqual(['encode', 'encode', 'encode']);
    const message = expect.stringContaining('User at value.users[0]. Add `types: [User]`');
    expect(logs).toEqual([{ level: 'error', message }]);
  });

  it('the callers of a result that is not stored do not see what the others add', async () => {
    const { cache } = await start();
    const load = async () => {
      const user = Object.defineProperty(new User(), 'hidden', { value: { by: '' } }) as any;
      const [list, sparse] = [[user], Object.assign([], { 1_000_000: user })];
      const parts = [new Map([[user, list]]), new Set([user]), new Date(1), Buffer.from('a')];
      return Object.assign(user, { parts, sparse, self: user });
    };
    const got = await times(3, async (index) => {
      const user = await cache.getOrLoad('k', load);
      const [map, set, date, bytes] = user.parts;
      const seen = [user.name, user.hidden.by, map.get(user).length, set.size, +date, bytes[0]];
      expect([user.self, user.sparse[1_000_000]].map((it) => it === user)).toEqual([true, true]);
      expect(user).toBeInstanceOf(User);
      user.name = user.hidden.by = `caller ${index}`;
      map.get(user).push(set.add(index), date.setTime(5), bytes.fill(0));
      return seen;
    });
    expect(got).toEqual(Array(3).fill(['reader', '', 1, 1, 1, 97]));
    expect(cache.stats().loads).toBe(1);
  });

  it('each caller runs the method if such a result cannot be copied', async () => {
    class Cart {
      #items: number[] = [];
      add(item: number) {
        return this.#items.push(item);
      }
    }
    const { cache } = await start();
    const add = async (item: number) =>
      (await cache.getOrLoad('k', async () => new Cart())).add(item);
    expect([await times(3, add), cache.stats().loads]).toEqual([[1, 1, 1], 3]);
  });

  it('a listed class whose state is under a symbol is returned unstored', async () => {
    const bytes = Symbol();
    class Id {
      [bytes] = 7;
    }
    const { cache, logs } = await start();
    const call = () => cache.getOrLoad('k', async () => ({ id: new Id() }), { types: [Id] });
    expect([(await call()).id[bytes], (await call()).id[bytes]]).toEqual([7, 7]);
    const message = expect.stringContaining("{ name: 'Id', type: Id, encode, decode }");
    expect(logs).toEqual([{ level: 'error', message }]);
  });

  it.each([1234.5, '40d', '1H', '5 min', '60000'])('a ttl of %p is cached', async (ttl) => {
    const { cache } = await start();
    const loading = gate<number>();
    const policy = { ttl, jitter: 0, loadTimeout: '40d', waitTimeout: '40d' };
    const calls = times(2, () => cache.getOrLoad('k', loading.pass, policy));
    await loading.reached;
    loading.open(1);
    expect(await calls).toEqual([1, 1]);
    expect(await cache.peek('k')).toMatchObject({ value: 1 });
  });

  it('any text is a key of its own', async () => {
    const { cache } = await start();
    const long = 'x'.repeat(5_000);
    const keys = [
      'a',
      'a}',
      '}a',
      '{a}',
      '~a',
      '~[null,"~a"]',
      '*',
      'a b\n',
      "']]--",
      '\ud800',
      '\ud801',
      long,
      `${long}y`,
    ];
    await Promise.all(keys.map((key, index) => cache.getOrLoad(key, async () => index)));
    await cache.evict('*');
    const found = await Promise.all(keys.map((key) => cache.getOrLoad(key, async () => -1)));
    expect(found).toEqual(keys.map((key, index) => (key === '*' ? -1 : index)));
  });

  it('a serializer that fails never fails a read', async () => {
    class Broken extends EnvelopeSerializer {
      override decode(): unknown {
        throw new Error('No key to decrypt with.');
      }
    }
    const { cache, eventsOf } = await start({ serializer: Broken });
    expect(await cache.getOrLoad('k', async () => 1)).toBe(1);
    expect(await cache.getOrLoad('k', async () => 2)).toBe(2);
    expect(eventsOf('error')).toHaveLength(2);
  });
});

describe('an entry that cannot be read is a miss, and heals', () => {
  const header = `${'a'.repeat(32)}|0|99999999999999|${Date.now() + 3_600_000}|1|value|\n`;

  it.each([
    ['garbage', (key: string) => server.admin.set(key, Buffer.from([0xff, 0, 0x7b]))],
    ['empty text', (key: string) => server.admin.set(key, '')],
    ['a damaged payload', (key: string) => server.admin.set(key, `cg1|${header}[{"a"`)],
    [
      'a class that is not listed',
      (key: string) => server.admin.set(key, `cg1|${header}[{},["@Gone"]]`),
    ],
    ['a later format', (key: string) => server.admin.set(key, `cg2|${header}[1]`)],
    ['another Redis type', (key: string) => server.admin.lpush(key, 'item')],
  ])('%s', async (name, spoil) => {
    const namespace = uniqueNamespace();
    const { cache, eventsOf, logs } = await startApp({ redis: server.url, namespace, defaults });
    await spoil(`${namespace}:{k}:entry`);

    expect(await times(20, () => cache.getOrLoad('k', async () => 'row'))).toEqual(
      Array(20).fill('row'),
    );
    expect(await cache.getOrLoad('k', unexpected)).toBe('row');
    expect(cache.stats()).toMatchObject({ loads: 1, degraded: false });
    // To MGET, a key of another type is a missing key.
    const errors = name === 'another Redis type' ? [] : [{ phase: 'decode', key: 'k' }];
    expect(eventsOf('error').slice(0, 1)).toMatchObject(errors);
    expect(logs).toHaveLength(errors.length);
  });
});

it('the in-process store stays within memory.maxBytes', async () => {
  const { cache } = await startApp({
    redis: 'in-process',
    defaults,
    memory: { maxBytes: 100_000 },
  });
  await times(1_000, (index) => cache.set(`k${index}`, 'x'.repeat(1_000)));
  const kept = (await times(1_000, (index) => cache.peek(`k${index}`))).filter(Boolean);
  expect(kept.length).toBeGreaterThan(10);
  expect(kept.length).toBeLessThan(100);
});

it('a value over 16 MiB is returned unstored', async () => {
  const { cache, eventsOf } = await startCache({ redis: 'in-process' });
  const huge = '缓'.repeat(6 * 2 ** 20);
  expect((await cache.getOrLoad('k', async () => huge)) === huge).toBe(true);
  expect(await cache.peek('k')).toBeUndefined();
  expect(eventsOf('error')).toMatchObject([{ phase: 'encode', key: 'k' }]);
});

@Injectable()
class Rows {
  make: (id: number) => unknown = () => null;

  @HotCache()
  async one(id: number): Promise<any> {
    return { part: this.make(id) };
  }

  @HotCache({ memoryTtl: '1m' })
  async inMemory(id: number): Promise<any> {
    return { part: this.make(id) };
  }

  @HotCache({ memoryTtl: '1m', immutable: true })
  async frozen(id: number): Promise<any> {
    return { part: this.make(id) };
  }

  @HotCacheMany({ key: (id: number) => `row:${id}` })
  async many(ids: number[]): Promise<Map<number, any>> {
    return new Map(ids.map((id) => [id, { part: this.make(id) }]));
  }
}

async function start() {
  const defaults = { ttl: '1m', types: HIDING_TYPES };
  const app = await startApp({ redis: server.url, defaults }, { providers: [Rows] });
  return { ...app, rows: app.module.get(Rows) };
}

describe.each<[string, (rows: Rows, id: number) => Promise<any>]>([
  ['Redis', (rows, id) => rows.one(id)],
  ['memory', (rows, id) => rows.inMemory(id)],
  ['memory, frozen', (rows, id) => rows.frozen(id)],
  ['a batch', async (rows, id) => (await rows.many([id])).get(id)],
])('through %s', (_, read) => {
  let app: Awaited<ReturnType<typeof start>>;
  let lastId = 0;
  beforeAll(async () => {
    app = await start();
  });

  /** A miss, a first hit, and hits that are copies. */
  async function readFour(make: () => unknown) {
    const [id, before, parts] = [++lastId, app.cache.stats(), [] as any[]];
    app.rows.make = make;
    while (parts.length < 4) parts.push((await read(app.rows, id)).part);
    const { loads, errors } = app.cache.stats();
    return { parts, loads: loads - before.loads, errors: errors - before.errors };
  }

  it.each(HIDING)('what is hidden in %s is returned unstored', async (_, make) => {
    const { parts, loads, errors } = await readFour(() => make(7));
    expect([parts.map(secretOf), loads, errors]).toEqual([[7, 7, 7, 7], 4, 4]);
  });

  it.each([3, 10_000_000, 2 ** 32 - 3])('an array keeps its holes up to %i', async (id) => {
    const make = () => Object.assign([], { 1: undefined, [id]: { at: new Date(1) } });
    const { parts, loads } = await readFour(make);
    const shown = [id + 1, Object.entries(make())];
    expect(parts.map((part) => [part.length, Object.entries(part)])).toEqual(Array(4).fill(shown));
    expect([loads, parts.every(Array.isArray)]).toEqual([1, true]);
  });

  it('an array keeps the holes at its end', async () => {
    const { parts, loads } = await readFour(() => Object.assign(new Array(3), [1]));
    expect([parts, loads]).toStrictEqual([Array(4).fill(Object.assign(new Array(3), [1])), 1]);
  });

  it("a Date of SQL Server's driver keeps its last digits", async () => {
    const { parts, loads } = await readFour(() => preciseDate(0.0004567));
    const shown = parts.map((date) => [date.getTime(), date.nanosecondsDelta, Object.keys(date)]);
    expect([shown, loads]).toEqual([Array(4).fill([5, 0.0004567, []]), 1]);
  });

  it('long arrays and bytes, and a row that says how to print it, are stored', async () => {
    const data = () => [Array(2_000).fill(1), Buffer.alloc(2_000), new Uint8Array(2_000)];
    const { parts, loads } = await readFour(() => ({ data: data(), [inspect.custom]: () => '' }));
    expect([parts[3].data, loads]).toEqual([data(), 1]);
  });
});

it('an `immutable` value can be a part of another entry, and an argument', async () => {
  const { rows, cache } = await start();
  const make = () => [new Date(1), new Map([[1, 2]]), new Set([1])];
  rows.make = make;
  const inner = await rows.frozen(1);
  await cache.set('outer', { inner });
  expect((await cache.peek('outer'))?.value).toEqual({ inner: { part: make() } });
  expect(cache.keyFor(rows, 'one', inner)).toBe(cache.keyFor(rows, 'one', { part: make() } as any));
});

it('a class that reads the `#private` field of another instance fails the boot', async () => {
  class Token {
    name = 'a';
    #value = 1;
    static valueIn(token: Token) {
      return token.#value;
    }
  }
  const start = async () => startApp({ redis: server.url, defaults: { types: [Token] } });
  await expect(start()).rejects.toThrow('has private or native state');
});
