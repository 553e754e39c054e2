import { beforeAll, describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { ENDLESS_LEASE, PATIENT, uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { type Worker, startWorker } from '../support/fleet.js';
import { startServer } from '../support/redis-users.js';
import { server, useRedis } from '../support/stores.js';
import type { Commands } from './heap-worker.js';
import { EVICTIONS, type Eviction, IN_MEMORY, METHODS } from './in-memory.js';

useRedis();
let fleet: Worker<Commands>['call'][];

beforeAll(async () => {
  const workers = await times(2, () =>
    startWorker<Commands>(new URL('heap-worker.ts', import.meta.url)),
  );
  fleet = workers.map((worker) => worker.call);
});

function boot({ defaults, ...options }: Partial<CacheGuardOptions> = {}) {
  const shared = { ...PATIENT, redis: server.url, namespace: uniqueNamespace(), ...options };
  return Promise.all(
    fleet.map((one) => one.boot({ ...shared, defaults: { ...IN_MEMORY, ...defaults } })),
  );
}

const setRow = (row: unknown) => Promise.all(fleet.map((one) => one.setRow(row)));

describe.each(METHODS)('memory in another process, %s', (method) => {
  it.each(Object.keys(EVICTIONS) as Eviction[])('hears of %s', async (how) => {
    await boot({ defaults: { immutable: true } });
    const [writer, reader] = fleet;
    await writer!.get(method);
    await reader!.get(method);
    await setRow('new');
    expect(await times(3, () => reader!.get(method))).toEqual(['old', 'old', 'old']);
    expect(await reader!.stats()).toMatchObject({ memoryHits: 3, loads: 0 });

    await writer!.evict(how, method);
    await until(async () => (await reader!.get(method)) === 'new');
  });

  it('takes up the value that `refreshAhead` loaded elsewhere', async () => {
    await boot({ defaults: { ttl: 3_600_000, refreshAhead: 3_599_800 } });
    for (const one of fleet) await one.get(method);
    await setRow('new');
    for (const one of fleet) await until(async () => (await one.get(method)) === 'new');
    expect(await fleet[1]!.stats()).toMatchObject({ misses: 0 });
  });
});

it("does not keep a request's async context alive", async () => {
  await boot({ defaults: { immutable: true } });
  const one = fleet[0]!;
  await one.get('byDefaultKey');
  await one.getInRequest();
  expect(await one.stats()).toMatchObject({ memoryHits: 3 });
  expect(await one.isRequestAlive()).toBe(false);
});

it.each([true, false])('keeps no more than `memory.maxBytes`, immutable: %s', async (immutable) => {
  // Large, since a reading of the heap is off by up to 0.5 MB.
  const maxBytes = 10_000_000;
  await boot({ memory: { maxBytes }, defaults: { immutable, tags: [] } });
  await setRow(await times(200, (index) => ({ index, sizes: [index], name: `row ${index}` })));

  // Twice what fits.
  const kept = await fleet[0]!.bytesKept(500);
  expect(kept).toBeLessThan(maxBytes);
  // An immutable value retains about a third of what is counted for it.
  expect(kept).toBeGreaterThan(maxBytes / 4);
});

describe('without the memory tier', () => {
  const MiB = 2 ** 20;

  it('keeps at most `memory.maxBytes` for hot keys, however much larger than their text they decode', async () => {
    await boot({ memory: { maxBytes: 6 * MiB }, defaults: { memoryTtl: 0, immutable: true } });
    await setRow(await times(1_500, (id) => ({ id, tags: [], sizes: [] })));
    const growth = await fleet[0]!.growthFromHotKeys(45);
    expect(growth).toBeLessThan(6 * MiB);
    expect(growth).toBeGreaterThan(MiB / 2);
  });

  it('does not keep the text that a hot key was cut from', async () => {
    await boot({ defaults: { memoryTtl: 0 } });
    expect(await fleet[0]!.growthFromSlicedKeys(40, MiB / 2)).toBeLessThan(5 * MiB);
  });

  it('does not keep the text of each value that it has refreshed', async () => {
    await boot({ defaults: { memoryTtl: 0, strategy: 'logical-expire' } });
    await setRow('x'.repeat(MiB / 2));
    expect(await fleet[0]!.growthFromRefreshes(20)).toBeLessThan(5 * MiB);
  });
});

it("one-off keys and tags leave only the fleet's own keys in Redis without an expiry, and nothing in the process", async () => {
  const own = await startServer();
  await boot({ ...ENDLESS_LEASE, redis: own.url, defaults: { memoryTtl: 0 } });

  // The first fill what is bounded.
  const heapBefore = await fleet[0]!.readOneOffs(0, 10_000);
  const heapAfter = await fleet[0]!.readOneOffs(10_000, 30_000);

  const [, keys, expiring] = /keys=(\d+),expires=(\d+)/.exec(await own.admin.info('keyspace'))!;
  expect(Number(keys)).toBeGreaterThanOrEqual(60_000);
  // The ledger, and the record of evictions.
  expect(Number(keys) - Number(expiring)).toBeLessThanOrEqual(2);
  // To remember a key at all would cost more than this.
  expect((heapAfter - heapBefore) / 20_000).toBeLessThan(40);
});
