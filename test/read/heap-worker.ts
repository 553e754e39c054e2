import type { INestApplicationContext } from '@nestjs/common';
import { type CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import 'reflect-metadata';
import { times, until } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';
import { type Eviction, EVICTIONS, type Method, Shop } from './in-memory.js';

let app: INestApplicationContext | undefined;
const shop = () => app!.get(Shop);
const cache = () => app!.get(CacheGuardService);

const request = new AsyncLocalStorage<object>();
let lastRequest: WeakRef<object>;

function heapUsed() {
  gc!();
  return process.memoryUsage().heapUsed;
}

const commands = {
  async boot(options: CacheGuardOptions) {
    await app?.close();
    app = await bootstrap(options, { providers: [Shop] });
  },
  setRow: (row: unknown) => void (shop().row = row),
  get: (method: Method) => shop()[method](1),
  stats: () => cache().stats(),
  evict: (how: Eviction, method: Method) => EVICTIONS[how](cache(), shop().keyOf(method, 1)),

  async getInRequest() {
    lastRequest = new WeakRef({});
    await request.run(lastRequest.deref()!, async () => {
      for (let call = 0; call < 3; call++) await shop().byDefaultKey(1);
    });
  },
  isRequestAlive: () => (gc!(), lastRequest.deref() !== undefined),

  /** Reads that many keys twice, and gives the bytes that `clear` then frees. */
  async bytesKept(keys: number) {
    for (let id = 0; id < 2 * keys; id++) await shop().byDefaultKey(id >> 1);
    const full = heapUsed();
    await cache().clear();
    return full - heapUsed();
  },

  /** Makes that many keys hot, and gives the growth of the heap. */
  async growthFromHotKeys(keys: number) {
    const before = heapUsed();
    for (let call = 0; call < 24 * keys; call++) await shop().byDefaultKey(Math.floor(call / 24));
    return heapUsed() - before;
  },

  /** The same, with each key cut from a text of `length` characters. */
  async growthFromSlicedKeys(keys: number, length: number) {
    const before = heapUsed();
    for (let index = 0; index < keys; index++) {
      const key = `${index}`.padEnd(length, 'x').slice(0, 40);
      for (let call = 0; call < 24; call++) await cache().getOrLoad(key, async () => index);
    }
    return heapUsed() - before;
  },

  /** Reads keys that are never read again, each with a tag of its own. Returns the heap's size. */
  async readOneOffs(from: number, to: number) {
    for (let start = from; start < to; start += 500) {
      await times(500, (index) => {
        const id = start + index;
        return cache().getOrLoad(`key:${id}`, async () => id, { tags: `tag:${id}` });
      });
    }
    return heapUsed();
  },

  async growthFromRefreshes(refreshes: number) {
    await shop().byDefaultKey(1);
    const before = heapUsed();
    while (cache().stats().loads <= refreshes) {
      await cache().expire(shop().keyOf('byDefaultKey', 1));
      await shop().byDefaultKey(1);
      await until(
        async () => (await cache().peek(shop().keyOf('byDefaultKey', 1)))?.stale === false,
      );
    }
    return heapUsed() - before;
  },
};

export type Commands = typeof commands;
serve(commands);
