import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { AsyncResource } from 'node:async_hooks';
import { pbkdf2 } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import { MessageChannel } from 'node:worker_threads';
import { gzip, gzipSync } from 'node:zlib';
import { Redis } from 'ioredis';
import { cacheTag } from 'nestjs-cache-guard';
import { sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { openPool, retitle, TITLE, useServers } from './support.js';

const { servers, start } = useServers();
let app: Awaited<ReturnType<typeof start>>;
beforeAll(async () => void (app = await start()));

const http = createServer((request, response) => {
  if (request.url === '/zipped') response.setHeader('content-encoding', 'gzip').end(gzipSync('7'));
  else response.end('7');
});
beforeAll(() => once(http.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => void http.close().closeAllConnections());
const get = async (path: string) =>
  (await fetch(`http://127.0.0.1:${(http.address() as AddressInfo).port}${path}`)).text();

const title = async () => (await app.pool.query(TITLE)).rows[0].title as string;
const cached = <T>(key: string, work: () => Promise<T>, policy = {}) =>
  app.cache.getOrLoad(key, work, { ttl: '1h', ...policy });
const isStored = async (key: string) => (await app.cache.inspect(key)).state === 'fresh';

const ELSEWHERE = Object.entries<() => Promise<unknown>>({
  HTTP: () => get('/'),
  'HTTP that is zipped': () => get('/zipped'),
  'another client': async () => {
    const client = new Redis(servers.redis.url);
    onCleanUp(() => client.disconnect());
    return client.get('rate');
  },
  'a message port': async () => {
    const { port1, port2 } = new MessageChannel();
    port2.postMessage(7);
    return once(port1, 'message').finally(() => port1.close());
  },
});

describe.each(ELSEWHERE)('a load that also reads %s', (name, read) => {
  const work = async () => [await title(), await read()];

  it('is returned unstored, as is one that is built from it, and the log asks for a tag', async () => {
    const known = app.errors().length;
    await cached(`outer ${name}`, () => cached(name, work));
    expect([await isStored(name), await isStored(`outer ${name}`)]).toEqual([false, false]);
    expect(app.errors()[known]).toContain('Give it a tag');
  });

  it.each([
    ['`tags`', { tags: 'rates' }, () => {}],
    ['`cacheTag`', {}, () => cacheTag('rates')],
  ])('is stored with %s, and its queries are still followed', async (how, policy, tag) => {
    const call = () => cached(`${name} ${how}`, () => (tag(), work()), policy);
    await call();
    expect(await isStored(`${name} ${how}`)).toBe(true);
    await app.pool.query(retitle(`${name} ${how}`));
    expect((await call())[0]).toBe(`${name} ${how}`);
  });
});

it("sees what a load reads in a callback that another request's code calls", async () => {
  let readRate: (() => Promise<unknown>) | undefined;
  let rate: string | undefined;
  const call = cached('called back', async () => {
    const row = await title();
    readRate = AsyncResource.bind(async () => (rate = await get('/')));
    while (!rate) await sleep(1);
    return [row, rate];
  });
  await until(() => readRate);
  await Promise.all([readRate!(), call]);
  expect(await isStored('called back')).toBe(false);
});

describe('a load that reads nothing else', () => {
  it.each(
    Object.entries<() => Promise<unknown>>({
      'a timer': () => sleep(2),
      crypto: () => promisify(pbkdf2)('a', 'b', 1, 8, 'sha256'),
      zlib: () => promisify(gzip)('text'),
      'a nested call': () => cached('nested', title),
      'the cache itself': () => app.cache.peek('nested'),
      'a pool that is opening': () => times(3, () => openPool(app.url).query(TITLE)),
    }),
  )('is stored, though it waits for %s', async (name, wait) => {
    await cached(name, async () => (await wait(), title()));
    expect(await isStored(name)).toBe(true);
  });

  it('is stored beside loads and requests that do read elsewhere', async () => {
    await Promise.all([
      times(30, () => get('/')),
      times(10, (id) => cached(`other ${id}`, async () => [await get('/'), await title()])),
      times(30, (id) => cached(`clean ${id}`, async () => [await title(), await title()])),
    ]);
    expect(await times(30, (id) => isStored(`clean ${id}`))).not.toContain(false);
    expect(await times(10, (id) => isStored(`other ${id}`))).not.toContain(true);
  });

  it('is stored with no query at all, and spoils no load around it', async () => {
    await cached('product', async () => [await title(), await cached('no tags', async () => [])]);
    expect([await isStored('product'), await isStored('no tags')]).toEqual([true, true]);
  });
});

it('stores a row that the application remembers only with a tag', async () => {
  const [author] = (await app.pool.query('SELECT * FROM author WHERE id = 1')).rows;
  const work = async () => ({ title: await title(), author });
  await Promise.all([cached('untagged', work), cached('tagged', work, { tags: 'authors' })]);
  expect([await isStored('untagged'), await isStored('tagged')]).toEqual([false, true]);
});
