import type { INestApplicationContext } from '@nestjs/common';
import { Redis } from 'ioredis';
import { type CacheGuardOptions, CacheGuardService, type CachePolicy } from 'nestjs-cache-guard';
import 'reflect-metadata';
import { sleep, times } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';
import type { Observation } from './history.js';

const READERS = 24;
const OUTAGE = new Error('The database failed.');

/** Each row is cached in another way, so that every path that writes or serves an entry is raced. */
const POLICIES: CachePolicy<[string], number>[] = [
  { ttl: '1h' },
  { ttl: '1h', immutable: true },
  { ttl: 10 },
  { ttl: 10, staleIfError: true },
  { ttl: 40, refreshAhead: 30 },
  { ttl: 40, renew: { below: 30, maxAge: '1h' } },
  { ttl: (version) => (version % 2 ? 0 : '1h') },
  { ttl: 25, refreshAhead: 'auto' },
  { ttl: '1h', resultTags: (_, key) => [key] },
  { ttl: 10, resultTags: (_, key) => [key] },
  { ttl: 40, refreshAhead: 30, resultTags: (_, key) => [key] },
];
const ROWS = POLICIES.map((_, row) => row);
const keyOf = (row: number) => `row:${row}`;
const tagOf = (row: number) => `group:${row % 3}`;
/** One row is read by two versions of the code, as in a rolling deploy. */
const versionOf = (row: number, reader: number) => (row === 1 && reader === 0 ? 2 : undefined);

/** The machine's monotonic clock, which all its processes share. */
const now = () => Number(process.hrtime.bigint() / 1_000n);

/** Whole numbers below a limit, from a Lehmer generator. */
function dice(seed: number) {
  let state = ((seed * 7_919) % 2_147_483_646) + 1;
  return (limit: number) => (state = (state * 48_271) % 2_147_483_647) % limit;
}

let app: INestApplicationContext;
let cache: CacheGuardService;
/** Holds each row's version, outside the cache's namespace. */
let database: Redis;
let table: string;
let reading = false;

async function load(row: number, roll: (limit: number) => number) {
  const version = Number(await database.hget(table, keyOf(row)));
  await sleep(roll(4) === 0 ? roll(40) : roll(4));
  if (POLICIES[row]!.staleIfError && roll(3) === 0) throw OUTAGE;
  return version;
}

/** The rows that one write changes, and how it evicts them. */
function chooseWrite(roll: (limit: number) => number): [number[], () => Promise<void>] {
  const row = roll(ROWS.length);
  const kind = roll(20);
  if (kind === 0) return [ROWS, () => cache.clear()];
  // It promises nothing about old values, but must not bring an evicted one back.
  if (kind < 3) return [[], () => cache.expire(keyOf(row))];
  if (kind >= 8 && POLICIES[row]!.resultTags) return [[row], () => cache.evictTags(keyOf(row))];
  if (kind >= 8) return [[row], () => cache.evict(keyOf(row))];
  return [ROWS.filter((other) => tagOf(other) === tagOf(row)), () => cache.evictTags(tagOf(row))];
}

const commands = {
  async boot(options: CacheGuardOptions, databaseUrl: string) {
    app = await bootstrap(options);
    cache = app.get(CacheGuardService);
    database = new Redis(databaseUrl);
    table = `versions-of-${options.namespace}`;
    reading = true;
  },

  /** Reads until `stopReading`. An observation's time is from just before its call. */
  async read(seed: number) {
    const reads: Observation[] = [];
    await times(READERS, async (reader) => {
      const roll = dice(seed * 100 + reader);
      while (reading) {
        const row = roll(ROWS.length);
        const policy = { ...POLICIES[row], tags: tagOf(row), version: versionOf(row, reader) };
        const time = now();
        try {
          const version = await cache.getOrLoad(keyOf(row), () => load(row, roll), policy);
          reads.push({ row, version, time });
        } catch (error) {
          if (error !== OUTAGE) throw error;
        }
        if (roll(4) === 0) await sleep(1);
      }
    });
    return reads;
  },

  /** Updates rows and evicts them. An observation's time is from just after its eviction. */
  async write(seed: number, count: number) {
    const roll = dice(seed);
    const evictions: Observation[] = [];
    for (let done = 0; done < count; done++) {
      await sleep(roll(40));
      const [rows, evict] = chooseWrite(roll);
      const versions = await Promise.all(rows.map((row) => database.hincrby(table, keyOf(row), 1)));
      await evict();
      const time = now();
      evictions.push(...rows.map((row, index) => ({ row, version: versions[index]!, time })));
    }
    return evictions;
  },

  stopReading: () => void (reading = false),

  async close() {
    await app.close();
    database.disconnect();
    return cache.stats();
  },
};

export type Commands = typeof commands;
serve(commands);
