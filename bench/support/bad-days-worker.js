// One instance of an application on a bad day, and the pretend database behind it.
import 'reflect-metadata';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { filter, firstValueFrom } from 'rxjs';
import { CacheGuardModule, CacheGuardService, HotCache } from '../../dist/esm/index.js';
import { Redis } from './library.js';
import { range } from './measure.js';

/** Milliseconds on the system's monotonic clock, which all the processes share. */
const now = () => Number(process.hrtime.bigint()) / 1e6;
const key = (id) => `product:${id}`;

const database = { rows: Infinity, delay: 0, fails: false, queries: [], listings: 0 };
let products;
let cache;
let url;

class ProductService {
  async findOne(id, signal) {
    const query = { id, began: now(), isForNobody: signal?.aborted };
    database.queries.push(query);
    if (database.delay > 0) await sleep(database.delay);
    query.ended = now();
    if (database.fails) throw new Error('The database is down.');
    return id <= database.rows ? { id, name: `Product ${id}` } : null;
  }
}

/** Makes calls, and counts how they end. */
class Tally {
  counts = { calls: 0, failed: 0, missing: 0, withinSecond: 0, slowest: 0 };

  /** A call that this process was too busy to make when it was `due` is late by that much too. */
  async call(id, due = now(), signal = undefined) {
    const { counts } = this;
    counts.calls++;
    try {
      if ((await products.findOne(id, signal)) === null) counts.missing++;
      counts.slowest = Math.max(counts.slowest, now() - due);
      if (now() - due <= 1_000) counts.withinSecond++;
    } catch {
      counts.failed++;
    }
  }
}

const commands = {
  async open({ url: redis, options: { settings, policy, hasSignals, ids } }) {
    const existing = ids && range(ids, 1);
    const options = {
      ttl: '1h',
      key,
      ...policy,
      ...(hasSignals && { signalOf: (_id, signal) => signal }),
      ...(ids && { knownIds: { all: () => (database.listings++, existing) } }),
    };
    const { prototype } = ProductService;
    const method = Object.getOwnPropertyDescriptor(prototype, 'findOne');
    Object.defineProperty(
      prototype,
      'findOne',
      Reflect.decorate([HotCache(options)], prototype, 'findOne', method),
    );
    Injectable()(ProductService);
    class AppModule {}
    const imports = [CacheGuardModule.forRoot({ redis, ...settings })];
    Module({ imports, providers: [ProductService] })(AppModule);
    const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
    [products, cache, url] = [app.get(ProductService), app.get(CacheGuardService), redis];
    database.rows = ids ?? Infinity;
  },

  /** It also forgets the queries so far. */
  database: (settings) => void Object.assign(database, settings, { queries: [] }),
  queries: () => database.queries,
  until: ({ type }) => firstValueFrom(cache.events$.pipe(filter((event) => event.type === type))),

  async read({ ids, thenExpire }) {
    await Promise.all(ids.map((id) => products.findOne(id)));
    if (thenExpire) await cache.expire(ids.map(key));
  },

  /** This process's share of the ids, all at once. */
  async burst({ first, count, index, size }) {
    const tally = new Tally();
    await Promise.all(range(count / size).map((n) => tally.call(first + n * size + index)));
    return tally.counts;
  },

  /**
   * This process's share of a steady rate, whether or not calls are answered. Each is for a new id,
   * unless they are `among` a few. With `linger`, it waits only that long for the last answers.
   */
  async traffic({ at, phases, patience, linger, index, size }) {
    const [calls, reports] = [[], []];
    let [start, made] = [at, 0];
    for (const { seconds, perSecond, among, first = 1 } of phases) {
      const tally = new Tally();
      reports.push(tally.counts);
      for (let n = index; n < seconds * perSecond; n += size) {
        const due = start + (n * 1_000) / perSecond;
        if (due > now()) await sleep(due - now());
        const id = first + (among ? made++ % among : made++ * size + index);
        calls.push(tally.call(id, due, patience && AbortSignal.timeout(patience)));
      }
      start += seconds * 1_000;
    }
    await (linger ? sleep(linger) : Promise.all(calls));
    return reports;
  },

  /** Sets the build off with a miss, and returns once unknown ids are refused. */
  async awaitFilter({ index }) {
    const delays = monitorEventLoopDelay({ resolution: 1 });
    const began = now();
    delays.enable();
    await products.findOne(1 + index);
    for (let id = 1e9 + index * 1e6; cache.stats().refusals === 0; await sleep(20)) {
      await new Tally().call(id++);
    }
    delays.disable();
    const took = now() - began;
    const admin = new Redis(url);
    const [name] = await admin.keys('*~known-ids*:entry');
    const bytes = await admin.strlen(name);
    admin.disconnect();
    return { took, bytes, stall: delays.max / 1e6, listings: database.listings };
  },
};

process.on('message', async ({ id, name, options }) => {
  const value = await commands[name](options);
  if (process.connected) process.send({ id, value });
});
process.on('disconnect', () => process.exit());
