// The blog on a real PostgreSQL, with no cache, with tags, or with `postgres`.
import 'reflect-metadata';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { CacheGuardModule, CacheGuardService, HotCache } from '../../dist/esm/index.js';
import { picker, POSTS, READS, WORKLOADS, WRITES } from './blog.js';
import { range } from './measure.js';

/** Longer than `settleTime` and the delay of an outside write together. */
const SETTLED = 1_500;

let pool, writers, blog, cache, isTagged;
const loads = Object.fromEntries(Object.keys(READS).map((name) => [name, 0]));

/** Of all connections, the library's own too. Each statement goes through one of these methods. */
let statements = 0;
for (const name of ['query', 'execute']) {
  const send = pg.Connection.prototype[name];
  pg.Connection.prototype[name] = function (...args) {
    statements++;
    return send.apply(this, args);
  };
}

const query = async (name, id) => (await pool.query(READS[name].sql, [id])).rows;

async function evict(tags) {
  if (isTagged && tags.length > 0) await cache.evictTags(tags);
}

async function write(name, id) {
  await writers.query(WRITES[name].sql, [id]);
  await evict(WRITES[name].tags(id));
}

async function transaction(names, id) {
  const client = await writers.connect();
  await client.query('BEGIN');
  for (const name of names) await client.query(WRITES[name].sql, [id]);
  await client.query('COMMIT');
  client.release();
  await evict(names.flatMap((name) => WRITES[name].tags(id)));
}

async function eachEntry(names, work) {
  for (const name of names) {
    const ids = range(READS[name].ids, 1);
    while (ids.length > 0) await Promise.all(ids.splice(0, 10).map((id) => work(name, id)));
  }
}

let place = 0;

/** Each caller awaits one call after another. Returns the calls a second. */
async function drive(callers, duration, call) {
  const began = performance.now();
  let made = 0;
  const caller = async () => {
    for (; performance.now() - began < duration; made++) {
      await call(1 + (place = (place + 7919) % POSTS));
    }
  };
  await Promise.all(range(callers).map(caller));
  return (made * 1000) / (performance.now() - began);
}

/** Each starts something outside its caller's async context, and gives a function that ends it. */
const BACKGROUNDS = {
  nothing: () => () => {},
  load: () => hold((wait) => cache.getOrLoad(`held:${place++}`, wait, { ttl: '1s' })),
  transaction: () =>
    hold(async (wait) => {
      const client = await pool.connect();
      await client.query('BEGIN');
      await wait();
      await client.query('COMMIT');
      client.release();
    }),
};

async function hold(start) {
  let end;
  const ended = start(() => new Promise((resolve) => (end = resolve)));
  while (!end) await sleep(1);
  return () => (end(), ended);
}

const commands = {
  async open({ url: redis, database, namespace, evicts, writesAs }) {
    pool = new pg.Pool({ connectionString: database });
    writers = new pg.Pool({ connectionString: database, application_name: writesAs });
    if (!evicts) return;
    isTagged = evicts === 'tags';

    class Blog {}
    for (const [name, { tags, resultTags }] of Object.entries(READS)) {
      const value = async (id) => (loads[name]++, query(name, id));
      const decorator = HotCache({ ttl: '1h', ...(isTagged && { tags, resultTags }) });
      const method = { value, writable: true, configurable: true };
      const decorated = Reflect.decorate([decorator], Blog.prototype, name, method);
      Object.defineProperty(Blog.prototype, name, decorated);
    }
    Injectable()(Blog);
    const postgres = isTagged ? undefined : { url: database, driver: pg };
    class AppModule {}
    const imports = [CacheGuardModule.forRoot({ redis, namespace, postgres })];
    Module({ imports, providers: [Blog] })(AppModule);
    const app = await NestFactory.createApplicationContext(AppModule, {
      logger: ['error', 'warn'],
    });
    [blog, cache] = [app.get(Blog), app.get(CacheGuardService)];
  },

  writes: ({ names, callers, duration }) =>
    drive(callers, duration, (id) =>
      names.length > 1 ? transaction(names, id) : write(names[0], id),
    ),

  async fill(names) {
    await sleep(SETTLED);
    await eachEntry(names, (name, id) => blog[name](id));
  },

  async hits({ name, callers, duration }) {
    const [loaded, sent, began] = [loads[name], statements, performance.now()];
    const rate = await drive(callers, duration, (id) => blog[name](id));
    assert.equal(loads[name], loaded, 'A call that was to be a hit ran a load.');
    return { rate, statements: statements - sent, took: performance.now() - began };
  },

  /** Gives the nanoseconds of one `await` or one uncached query, while something else goes on. */
  async beside({ during, work, count }) {
    const stop = await BACKGROUNDS[during]();
    const step = work === 'await' ? async () => {} : () => pool.query('SELECT 1');
    const began = process.hrtime.bigint();
    for (let made = 0; made < count; made++) await step();
    const took = Number(process.hrtime.bigint() - began);
    await stop();
    return took / count;
  },

  async idle(duration) {
    const [sent, began] = [statements, performance.now()];
    await sleep(duration);
    return { statements: statements - sent, took: performance.now() - began };
  },

  /**
   * Calls arrive at a fixed rate, as `settleTime` makes a hit ratio depend on it. Those of the
   * first two seconds are not counted. Returns the calls and the loads of each read.
   */
  async mix({ workload, writeEvery, rate, seconds }) {
    const { reads, writes } = WORKLOADS[workload];
    const pick = picker();
    const run = async (count) => {
      const tally = Object.fromEntries(reads.map(([name]) => [name, { calls: 0 }]));
      const [before, began] = [{ ...loads }, performance.now()];
      for (let made = 1; made <= count; made++) {
        const wait = began + (made * 1000) / rate - performance.now();
        if (wait > 0) await sleep(wait);
        const isWrite = made % writeEvery === 0;
        const [name, id] = pick(isWrite ? writes : reads);
        if (!isWrite) tally[name].calls++;
        // One at a time: on a busy machine calls would bunch up, share loads, and flatter the ratio.
        await (isWrite ? write(name, id) : blog[name](id));
      }
      for (const name in tally) tally[name].loads = loads[name] - before[name];
      return tally;
    };
    await run(2 * rate);
    return run(seconds * rate);
  },

  /** A hit ratio counts only if every entry then equals what the database says. */
  async verify(names) {
    await sleep(500);
    await eachEntry(names, async (name, id) => {
      assert.deepEqual(await blog[name](id), await query(name, id), `${name}(${id}) is stale.`);
    });
    assert.equal(cache.stats().errors, 0, 'The cache reported errors.');
  },
};

process.on('message', async ({ id, name, options }) => {
  const value = await commands[name](options);
  if (process.connected) process.send({ id, value });
});
process.on('disconnect', () => process.exit());
