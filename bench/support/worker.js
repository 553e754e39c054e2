// One contender, the pretend database behind it, and the commands that measure them.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { range } from './measure.js';
import * as rows from './rows.js';

/** Milliseconds on the system's monotonic clock, which all the processes share. */
const now = () => Number(process.hrtime.bigint()) / 1e6;

const database = { rows: 'product', version: 1, delay: 0, loads: 0, spans: [], gate: undefined };
let cache;
let held;
/** Kept between rounds, so that short ones do not all read the same few keys. */
let place = 0;
let nextCold = 1;

async function load(id) {
  const row = rows[database.rows](id, database.version);
  database.loads++;
  if (database.gate) await database.gate();
  if (database.delay > 0) {
    const began = now();
    await sleep(database.delay);
    database.spans.push([began, now()]);
  }
  return row;
}

/** Each caller awaits one call after another, over the ids from `first`, until `calls` are made. */
async function drive({ callers, first = 1, keys, calls, batch, stride = 7919 }) {
  const get = batch ? (id) => cache.getMany(range(batch, 1 + (id - 1) * batch)) : cache.get;
  let made = 0;
  const caller = async () => {
    while (made < calls) {
      // A prime stride visits every id, and not in the order in which they were stored.
      made++;
      place = (place + stride) % keys;
      const value = await get(first + place);
      if (!value) throw new Error('A call gave no value.');
    }
  };
  const [began, cpuBefore] = [now(), process.cpuUsage()];
  await Promise.all(Array.from({ length: callers }, caller));
  const { user, system } = process.cpuUsage(cpuBefore);
  return { micros: ((now() - began) * 1000) / calls, cpuMicros: (user + system) / calls };
}

/** The cost of `calls`, which must give `count` rows. `bytes` is how far the process grew. */
async function costOf(count, calls) {
  const [queries, loads, size] = [cache.queries(), database.loads, process.memoryUsage.rss()];
  const began = now();
  const found = await Promise.all(calls());
  const took = now() - began;
  assert.equal(found.flat().length, count);
  const bytes = process.resourceUsage().maxRSS * 1024 - size;
  return { took, bytes, queries: cache.queries() - queries, loaded: database.loads - loads };
}

const commands = {
  async open({ module, url, options }) {
    const { open } = await import(`../contenders/${module}.js`);
    if (options?.entities) database.rows = 'entity';
    cache = await open({ url, load, ...options });
  },

  database: (settings) => void Object.assign(database, settings),
  get: (id) => cache.get(id),
  evict: (id) => cache.evict(id).then(() => {}),
  clear: () => cache.clear(),
  drive,

  /** Loads the keys, and reads each again, after which memory holds it decoded, with its copier. */
  async crowd({ keys }) {
    const twice = (id) => cache.get(id).then(() => cache.get(id));
    for (let first = 0; first < keys; first += 100) await Promise.all(range(100, first).map(twice));
  },

  /** Loads the keys, and checks that each then comes back whole. */
  async fill({ first = 1, keys, batch = 1, isJsonOnly }) {
    const comparable = isJsonOnly ? (value) => JSON.stringify(value) : (value) => value;
    const get = batch > 1 ? (id) => cache.getMany([id]).then(([row]) => row) : cache.get;
    const check = async (id) => {
      await get(id);
      assert.deepEqual(comparable(await get(id)), comparable(rows[database.rows](id)));
    };
    const ids = range(keys * batch, first);
    while (ids.length > 0) await Promise.all(ids.splice(0, 50).map(check));
  },

  async hits(workload) {
    const { loads } = database;
    const timing = await drive(workload);
    assert.equal(database.loads, loads, 'A call that was to be a hit ran a load.');
    return timing;
  },

  /** Each call is for ids that no contender has stored. */
  async misses({ calls, batch = 1, ...workload }) {
    const { loads } = database;
    const first = (nextCold += calls) - calls + (process.pid % 1_000) * 1e7;
    const timing = await drive({
      ...workload,
      first,
      keys: calls,
      calls,
      batch: batch > 1 && batch,
      stride: 1,
    });
    assert.equal(
      database.loads,
      loads + calls * batch,
      'A call that was to be a miss ran no load.',
    );
    return timing;
  },

  /** Makes all the calls at once, `at` the moment that the whole fleet was given. */
  async burst({ ids, at }) {
    await sleep(at - now());
    database.spans = [];
    const began = now();
    await Promise.all(ids.map((id) => cache.get(id)));
    return { began, ended: now(), spans: database.spans };
  },

  /** Evicts tags one by one, `perSecond` of them. Gives the rate that it kept up. */
  async evictTags({ first, count, perSecond = Infinity }) {
    const began = now();
    for (let done = 0; done < count; done += 100) {
      const wait = began + (done * 1_000) / perSecond - now();
      if (wait > 0) await sleep(wait);
      await Promise.all(range(100, first + done).map((id) => cache.evictTags(`product:${id}`)));
    }
    return (count * 1_000) / (now() - began);
  },

  /** Asks for the ids at once. Gives how many were loaded. */
  async loadsFor(ids) {
    const { loads } = database;
    await Promise.all(ids.map((id) => cache.get(id)));
    return database.loads - loads;
  },

  oneCall: ({ ids }) => costOf(ids, () => [cache.getMany(range(ids, 1))]),
  oneCallEach: (ids) => costOf(ids.length, () => ids.map((id) => cache.getMany([id]))),

  /** Starts a call, and returns once its load has read the row. The load ends with `release`. */
  hold: (id) =>
    new Promise((reached) => {
      const { promise, resolve } = deferred();
      database.gate = () => ((database.gate = undefined), reached(), promise);
      held = { call: cache.get(id), resolve };
    }),

  release: () => (held.resolve(), held.call),

  /** How one call ends, and when. */
  async attempt({ id, patience }) {
    const began = now();
    const call = cache.get(id).then(
      () => 'answered',
      () => 'failed',
    );
    return { outcome: await Promise.race([call, sleep(patience, 'hung')]), took: now() - began };
  },

  async heap() {
    // The bytes of buffers are freed a little after their objects.
    globalThis.gc();
    await sleep(20);
    globalThis.gc();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return heapUsed + arrayBuffers;
  },

  /** Nanoseconds for an `await` that has nothing to do with the cache. */
  async awaits(count) {
    const unrelated = async (value) => value;
    const began = now();
    for (let index = 0; index < count; index++) await unrelated(index);
    return ((now() - began) * 1e6) / count;
  },
};

function deferred() {
  let resolve;
  return { promise: new Promise((settle) => (resolve = settle)), resolve };
}

process.on('message', async ({ id, name, options }) => {
  const value = await commands[name](options);
  if (process.connected) process.send({ id, value });
});
process.on('disconnect', () => process.exit());
