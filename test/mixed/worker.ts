// One process of a mixed fleet. It runs the release if LIBRARY names that, and else this code.
import 'reflect-metadata';
import { type INestApplicationContext, Module, NotFoundException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import * as current from 'nestjs-cache-guard';
import type { CacheEvent, CacheGuardOptions, CachePolicy } from 'nestjs-cache-guard';
import { gate, sleep, times } from '../support/async.js';
import { serve } from '../support/serve.js';

const library: typeof current = process.env.LIBRARY ? await import(process.env.LIBRARY) : current;
const { CacheGuardModule, CacheGuardService, HotCache, RedisLockService } = library;

type Policy = CachePolicy & { scope?: string };
export type Span = [began: number, ended: number];

class Catalog {
  row: unknown;

  @HotCache()
  async search(_query: unknown) {
    return this.row;
  }
}

let app: INestApplicationContext | undefined;
let events: CacheEvent[] = [];
let warnings: string[] = [];
let held = gate();
const cache = () => app!.get(CacheGuardService);
const locks = () => app!.get(RedisLockService);

/** Works for a moment, and notes when, on a clock that all processes share. */
async function work(spans: Span[]) {
  const began = Number(process.hrtime.bigint());
  await sleep(5);
  return spans.push([began, Number(process.hrtime.bigint())]);
}

const commands = {
  async open(options: CacheGuardOptions) {
    @Module({ imports: [CacheGuardModule.forRoot(options)], providers: [Catalog] })
    class AppModule {}

    [events, warnings, held] = [[], [], gate()];
    const warn = (message: unknown) => warnings.push(String(message));
    const logger = { log() {}, warn, error: warn };
    app = await NestFactory.createApplicationContext(AppModule, { logger, abortOnError: false });
    cache().events$.subscribe((event) => events.push(event));
  },
  close: () => app?.close(),
  isRelease: () => !('getOrLoadMany' in cache()),
  count: (type: CacheEvent['type']) => events.filter((event) => event.type === type).length,
  warnings: () => warnings,

  /** `row` is what a load would find. */
  get: (key: string, row: unknown, policy?: Policy) =>
    cache().getOrLoad(key, async () => row, policy),
  getMissing: (key: string) =>
    cache().getOrLoad(key, () => Promise.reject(new NotFoundException('No such row'))),
  search: (query: unknown, row: unknown) => Object.assign(app!.get(Catalog), { row }).search(query),
  peek: (key: string, policy?: Policy) => cache().peek(key, policy),
  set: (key: string, row: unknown, policy?: Policy) => cache().set(key, row, policy),
  evict: (key: string) => cache().evict(key),
  expire: (key: string) => cache().expire(key),
  evictTags: (tag: string) => cache().evictTags(tag),
  clear: () => cache().clear(),

  // What these two begin goes on until `finish` or `fail`.
  getHeld: (key: string, row: unknown, policy?: Policy) =>
    cache().getOrLoad(key, () => held.pass().then(() => row), policy),
  holdLock: (name: string) => locks().withLock(name, () => held.pass()),
  holding: () => held.arrivals,
  finish: () => held.open(),
  fail: () => held.fail(new Error('The database is down.')),

  isFree: async (name: string) => (await (await locks().tryAcquire(name))?.release()) ?? false,
  async workUnderLock(name: string, count: number) {
    const spans: Span[] = [];
    await times(count, () => locks().withLock(name, () => work(spans)));
    return spans;
  },
  async loadKeys(prefix: string, count: number) {
    const spans: Span[] = [];
    await times(count, (index) => cache().getOrLoad(prefix + index, () => work(spans)));
    return spans;
  },
};

export type Commands = typeof commands;
serve(commands);
