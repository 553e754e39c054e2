import { beforeAll, describe, expect, test } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { inspect } from 'node:util';
import { HIDING, HIDING_TYPES, preciseDate, secretOf } from '../values/hidden.js';
import { startApp } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';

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

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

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

  test.each(HIDING)('what is hidden in %s is returned unstored', async (_, make) => {
    const { parts, loads, errors } = await readFour(() => make(7));
    expect([parts.map(secretOf), loads, errors]).toEqual([[7, 7, 7, 7], 4, 4]);
  });

  test.each([3, 10_000_000, 2 ** 32 - 3])('an array keeps its holes up to %i', async (id) => {
    const make = () => Object.assign([], { 1: undefined, [id]: { at: new Date(1) } });
    const { parts, loads } = await readFour(make);
    const shown = [id + 1, Object.entries(make())];
    expect(parts.map((part) => [part.length, Object.entries(part)])).toEqual(Array(4).fill(shown));
    expect([loads, parts.every(Array.isArray)]).toEqual([1, true]);
  });

  test('an array keeps the holes at its end', async () => {
    const { parts, loads } = await readFour(() => Object.assign(new Array(3), [1]));
    expect([parts, loads]).toStrictEqual([Array(4).fill(Object.assign(new Array(3), [1])), 1]);
  });

  test("a Date of SQL Server's driver keeps its last digits", async () => {
    const { parts, loads } = await readFour(() => preciseDate(0.0004567));
    const shown = parts.map((date) => [date.getTime(), date.nanosecondsDelta, Object.keys(date)]);
    expect([shown, loads]).toEqual([Array(4).fill([5, 0.0004567, []]), 1]);
  });

  test('long arrays and bytes, and a row that says how to print it, are stored', async () => {
    const data = () => [Array(2_000).fill(1), Buffer.alloc(2_000), new Uint8Array(2_000)];
    const { parts, loads } = await readFour(() => ({ data: data(), [inspect.custom]: () => '' }));
    expect([parts[3].data, loads]).toEqual([data(), 1]);
  });
});

test('an `immutable` value can be a part of another entry, and an argument', async () => {
  const { rows, cache } = await start();
  const make = () => [new Date(1), new Map([[1, 2]]), new Set([1])];
  rows.make = make;
  const inner = await rows.frozen(1);
  await cache.set('outer', { inner });
  expect((await cache.peek('outer'))?.value).toEqual({ inner: { part: make() } });
  expect(cache.keyFor(rows, 'one', inner)).toBe(cache.keyFor(rows, 'one', { part: make() } as any));
});

test('a class that reads the `#private` field of another instance fails the boot', async () => {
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
