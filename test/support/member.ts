// A process of the fleet that members.ts starts.
import { type INestApplicationContext, Injectable, NotFoundException } from '@nestjs/common';
import { Redis } from 'ioredis';
import type { CacheGuardOptions, CachePolicy, Lock, LockOptions } from 'nestjs-cache-guard';
import { CacheGuardService, HotCache, RedisLockService } from 'nestjs-cache-guard';
import { performance } from 'node:perf_hooks';
import 'reflect-metadata';
import { gate, sleep, times } from './async.js';
import { bootstrap, serve } from './serve.js';

type Gate = ReturnType<typeof gate<void>>;

/** How a query behaves: it takes `ms`, and if it is `held`, also waits for `finish`. */
interface Query {
  ms?: number;
  held?: boolean;
}

/** What this process's queries find. A `null` row is a 404, `down` fails, and a draft is not stored. */
const newOrigin = () => ({
  row: 'old' as string | null,
  loadTime: 0,
  held: undefined as Gate | undefined,
  gates: new Map<string, Gate>(),
  queries: [] as { key: string; began: number; ended: number }[],
});
let origin = newOrigin();

/** Milliseconds on the machine's monotonic clock, which all its processes share. */
const now = () => Number(process.hrtime.bigint()) / 1e6;

function gateOf(key: string) {
  if (!origin.gates.has(key)) origin.gates.set(key, gate());
  return origin.gates.get(key)!;
}

async function query(key: string, { ms = origin.loadTime, held = false }: Query = {}) {
  const [{ row }, record] = [origin, { key, began: now(), ended: Infinity }];
  origin.queries.push(record);
  await Promise.all([origin.held?.pass(), held && gateOf(key).pass(), ms > 0 && sleep(ms)]);
  record.ended = now();
  if (row === null) throw new NotFoundException(`No row ${key}`);
  if (row === 'down') throw new Error('The database is down');
  return row;
}

/** Its policy is the module's `defaults`, which each test chooses. */
@Injectable()
class Rows {
  @HotCache({ key: (key: string) => key })
  find(key: string): Promise<string> {
    return query(key);
  }
}

let skew = 0;
const { timeOrigin } = performance;
const trueNow = Date.now;
Object.defineProperty(performance, 'timeOrigin', { get: () => timeOrigin + skew });
Date.now = () => trueNow() + skew;
globalThis.Date = new Proxy(Date, {
  construct: (RealDate, args) => Reflect.construct(RealDate, args.length ? args : [Date.now()]),
});

let app: INestApplicationContext | undefined;
let lock: Lock;
let renewals = 0;
let isReading = false;
const cache = () => app!.get(CacheGuardService);

const ttl = (row: string) => (row.startsWith('draft') ? 0 : '1h');
const getOrLoad = (key: string, policy: CachePolicy, how: Query) =>
  cache().getOrLoad(key, () => query(key, how), { ttl, ...policy });

const commands = {
  /** Starts afresh, with the host's clock `clockOff` milliseconds ahead. */
  async boot(options: CacheGuardOptions, clockOff = 0) {
    await commands.close();
    [skew, origin] = [clockOff, newOrigin()];
    app = await bootstrap(options, { providers: [Rows] });
    renewals = 0;
    cache().events$.subscribe(({ type }) => (renewals += Number(type === 'renew')));
  },
  async close() {
    await app?.close();
    app = undefined;
  },
  clocks: () => [Date.now(), new Date().getTime(), performance.timeOrigin + performance.now()],

  setRow: (row: string | null) => void (origin.row = row),
  setLoadTime: (loadTime: number) => void (origin.loadTime = loadTime),
  /** Loads read the row, and then stand still until `finishLoads`. */
  holdLoads: () => void (origin.held = gate()),
  finishLoads() {
    origin.held?.open();
    origin.held = undefined;
  },
  /** Lets the held queries of this key end. Later ones are held again. */
  async finish(key: string) {
    await gateOf(key).reached;
    gateOf(key).open();
    origin.gates.delete(key);
  },
  queries: () => origin.queries,

  read: (key: string, count = 1) => times(count, () => app!.get(Rows).find(key)),
  /** Callers that start at different times, and each read again as soon as it is answered. */
  readInTurns: (key: string, callers: number, turns: number) =>
    times(callers, async (caller) => {
      await sleep(caller * 3);
      const answers = [];
      while (answers.length < turns) answers.push(await app!.get(Rows).find(key));
      return answers;
    }),
  readKeys: (keys: string[], policy: CachePolicy = {}, how: Query = {}) =>
    Promise.all(keys.map((key) => getOrLoad(key, policy, how))),
  /** The load of `parent` is held, and then reads `child`. */
  readNested(parent: string, child: string) {
    const load = () => query(parent, { held: true }).then(() => getOrLoad(child, {}, {}));
    return cache().getOrLoad(parent, load);
  },
  /** Reads every few milliseconds until `stopReading`, and returns the values that it saw. */
  async keepReading(key: string, policy: CachePolicy, how: Query = {}) {
    const seen = new Set<string>();
    for (isReading = true; isReading; await sleep(15)) seen.add(await getOrLoad(key, policy, how));
    return [...seen];
  },
  stopReading: () => void (isReading = false),

  peek: (key: string) => cache().peek(key),
  set: (key: string, value: string, policy?: CachePolicy<[string], string>) =>
    cache().set(key, value, policy),
  evict: (key: string) => cache().evict(key),
  evictTags: (tag: string) => cache().evictTags(tag),
  stats: () => ({ ...cache().stats(), renewals }),

  async acquire(name: string, options?: LockOptions) {
    lock = await app!.get(RedisLockService).acquire(name, options);
  },
  lockState: async () => ({ isHeld: await lock.isHeld(), lost: lock.signal.reason?.code }),
  release: () => lock.release(),
  /** Adds to a counter by read-then-write. Returns the most holders that it saw at once. */
  async countUnderLock(url: string, counter: string, callers: number, turns: number) {
    const redis = new Redis(url);
    let mostHolders = 0;
    const add = async () => {
      const holders = await redis.incr(`${counter}:holders`);
      mostHolders = Math.max(mostHolders, holders);
      const count = Number(await redis.get(counter));
      await sleep(1);
      await redis.set(counter, count + 1);
      await redis.decr(`${counter}:holders`);
    };
    await times(callers, async () => {
      for (let turn = 0; turn < turns; turn++) await app!.get(RedisLockService).withLock('n', add);
    }).finally(() => redis.disconnect());
    return mostHolders;
  },
};

export type Commands = typeof commands;
serve(commands);
