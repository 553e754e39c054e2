import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CacheGuardModule, CacheGuardService, HotCache, HotCacheMany } from '../../lib/index.js';

@Injectable()
class Words {
  @HotCache()
  async find(word: unknown) {
    return { word };
  }

  @HotCache({ key: (word: string) => word })
  async named(word: string) {
    return word;
  }

  @HotCacheMany({ key: (word: string) => `word:${word}` })
  async findMany(words: string[]) {
    return new Map(words.map((word) => [word, word]));
  }
}

const defaults = { ttl: '1m', memoryTtl: '1m' };
@Module({
  imports: [CacheGuardModule.forRoot({ redis: process.argv[2]!, defaults })],
  providers: [Words],
})
class App {}

const app = await NestFactory.createApplicationContext(App, { logger: false });
const [cache, words] = [app.get(CacheGuardService), app.get(Words)];

function heapMiB() {
  gc!();
  return process.memoryUsage().heapUsed / 2 ** 20;
}

const heldMiB: Record<string, number> = {};
for (const [name, call] of Object.entries({
  argument: (word: string) => words.find(word),
  field: (word: string) => words.find({ word }),
  key: (word: string) => words.named(word),
  batch: (word: string) => words.findMany([word]),
})) {
  const before = heapMiB();
  for (let index = 0; index < 50; index++) {
    const word = `${name} ${index} `.padEnd(2 ** 20, 'x').slice(0, 30);
    await call(word);
    await call(word);
  }
  heldMiB[name] = heapMiB() - before;
}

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
