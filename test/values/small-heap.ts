import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CacheGuardModule, CacheGuardService, HotCache, HotCacheMany } from '../../lib/index.js';

@Injectable()
class Words {
  @HotCache()
  async find(word: unknown) {
    return { word };
  }

  @HotCache({ key: (word: string) => word, tags: (word: string) => [word] })
  async tagged(word: string) {
    return word;
  }

  @HotCacheMany({ key: (word: string) => `word:${word}` })
  async findMany(words: string[]) {
    return new Map(words.map((word) => [word, word]));
  }
}

async function start(redis: string) {
  const defaults = { ttl: '1m', memoryTtl: '1m' };
  @Module({ imports: [CacheGuardModule.forRoot({ redis, defaults })], providers: [Words] })
  class App {}
  const app = await NestFactory.createApplicationContext(App, { logger: false });
  return { app, cache: app.get(CacheGuardService), words: app.get(Words) };
}

function heapMiB() {
  gc!();
  return process.memoryUsage().heapUsed / 2 ** 20;
}

const heldMiB: Record<string, number> = {};
for (const redis of [process.argv[2]!, 'in-process']) {
  const { app, cache, words } = await start(redis);
  for (const [name, call] of Object.entries({
    argument: (word: string) => words.find(word),
    field: (word: string) => words.find({ word }),
    keyAndTag: (word: string) => words.tagged(word),
    batch: (word: string) => words.findMany([word]),
    eviction: (word: string) => Promise.all([cache.evict(word), cache.evictTags(word)]),
  })) {
    const before = heapMiB();
    for (let index = 0; index < 25; index++) {
      const word = `${name} ${index} `.padEnd(2 ** 20, 'x').slice(0, 30);
      await call(word);
      await call(word);
    }
    heldMiB[`${name} on ${redis}`] = heapMiB() - before;
  }
  await app.close();
}

const { app, cache } = await start(process.argv[2]!);
const outcomes: Record<string, string> = {};
for (const [name, make] of Object.entries({
  byId: () => Object.assign([], { 10_000_000: { id: 10_000_000 } }),
  undefineds: () => new Array(8_000_000).fill(undefined),
  fractions: () => new Array(8_000_000).fill(Math.PI),
  bytes: () => Buffer.alloc(400 * 2 ** 20),
  emptyObjects: () => new Array(5_000_000).fill({}),
  doubling: () => Array.from({ length: 60 }).reduce((part) => [part, part], []),
})) {
  outcomes[name] = await cache.set(name, make()).then(
    async () => ((await cache.peek(name)) ? 'stored' : 'lost'),
    (error: Error) => error.message,
  );
}

await app.close();
console.log(JSON.stringify({ outcomes, heldMiB }));
