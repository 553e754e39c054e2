// Some instances of an application, the pretend database behind them, and what they can be told.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { CacheGuardModule, CacheGuardService, RedisLockService } from '../../dist/esm/index.js';
import { now } from './instances.js';
import { range } from './measure.js';

const instances = [];
const loads = [];

/** A row is the time at which it was read. */
async function load({ loadTime = 0, fails }) {
  const began = now();
  if (loadTime > 0) await sleep(loadTime);
  loads.push([began, now()]);
  if (fails) throw new Error('The database is down.');
  return began;
}

async function timed(work) {
  const began = now();
  const outcome = await work().then(
    (row) => ({ row }),
    (error) => ({ status: error.getStatus?.() ?? 500 }),
  );
  return { began, ended: now(), ...outcome };
}

function call({ cache }, { key = 'hot', policy, ...database }) {
  return timed(() => cache.getOrLoad(key, () => load(database), policy));
}

/** Begins `work` `times` times from `at`, `every` so many milliseconds, however long it takes. */
function repeat({ at = now(), times = 1, every = 0 }, work) {
  return Promise.all(range(times).map((turn) => sleep(at + turn * every - now()).then(work)));
}

async function onEach(work) {
  return (await Promise.all(instances.map(work))).flat();
}

const tagsOf = (id) => ['products', `category:${id % 100}`, `product:${id}`];

const commands = {
  async open({ numbers, options }) {
    for (const number of numbers) {
      class AppModule {}
      const module = CacheGuardModule.forRoot({ defaults: { ttl: '1h' }, ...options });
      Module({ imports: [module] })(AppModule);
      const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
      instances.push({
        number,
        cache: app.get(CacheGuardService),
        locks: app.get(RedisLockService),
      });
    }
  },

  /** A crowd of booting processes may have tripped `redisTimeout`. */
  async connected() {
    while (instances.some(({ cache }) => cache.stats().degraded)) await sleep(20);
  },

  /** The loads that have ended since it was last asked. */
  loads: () => loads.splice(0),
  call: (request) => call(instances[0], request),
  calls: (request) => onEach((instance) => repeat(request, () => call(instance, request))),
  evict: ({ operation = 'evict', names, ...schedule }) =>
    repeat(schedule, () => timed(() => instances[0].cache[operation](names))),

  /** Each of `fleet` instances asks for its share of the keys, in one tick. */
  async burst({ at = now(), keys, fleet = 1, tagged, policy, ...database }) {
    await sleep(at - now());
    const calls = await onEach((instance) => {
      const own = range(keys).filter((id) => id % fleet === instance.number % fleet);
      const policyOf = (id) => (tagged ? { ...policy, tags: tagsOf(id) } : policy);
      return Promise.all(
        own.map((id) => call(instance, { key: `key-${id}`, policy: policyOf(id), ...database })),
      );
    });
    return { ended: now(), failed: calls.filter(({ status }) => status).length };
  },

  /** How many keys of a burst a reader finds. */
  async stored({ keys }) {
    let found = 0;
    for (let first = 0; first < keys; first += 500) {
      const ids = range(Math.min(500, keys - first), first);
      const entries = await Promise.all(ids.map((id) => instances[0].cache.peek(`key-${id}`)));
      found += entries.filter(Boolean).length;
    }
    return found;
  },

  /** Leaves calls waiting for slots that loads keep for an hour. */
  async queue({ keys }) {
    const policy = { loadTimeout: '1h' };
    void commands.burst({ keys, tagged: true, policy, loadTime: 3_600_000 });
    let waiting = 0;
    instances[0].cache.events$.subscribe(({ type }) => (waiting += type === 'wait'));
    while (waiting < keys - 1) await sleep(50);
    await commands.connected();
    await instances[0].cache.evict('a round trip behind all that they sent');
  },

  /** Evicts tags one by one, all in one tick, and watches the event loop meanwhile. */
  async evictTags({ tags }) {
    const delay = monitorEventLoopDelay({ resolution: 1 });
    delay.enable();
    await sleep(20);
    const before = process.cpuUsage();
    await Promise.all(tags.map((tag) => instances[0].cache.evictTags(tag)));
    await sleep(200);
    const { user, system } = process.cpuUsage(before);
    return { stall: delay.max / 1e6, cpu: (user + system) / 1000 };
  },

  lock: ({ fleet, ...request }) =>
    onEach(({ number, locks }) =>
      number < fleet
        ? repeat(request, () => timed(() => locks.withLock('job', () => load(request))))
        : [],
    ),
};

process.on('message', async ({ id, name, options }) => {
  const value = await commands[name](options);
  if (process.connected) process.send({ id, value });
});
process.on('disconnect', () => process.exit());
