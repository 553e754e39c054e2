import { describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { rejection, times, track, until } from '../support/async.js';
import { range } from '../support/database.js';
import {
  a,
  b,
  begun,
  bootFleet,
  c,
  each,
  fleet,
  fleetOptions,
  order,
  peak,
  reaches,
  setRow,
  startMember,
  total,
  useFleet,
} from '../support/members.js';
import { server } from '../support/stores.js';

useFleet(4);

const HELD = { held: true };
const logical = { strategy: 'logical-expire', ttl: '1h' } as const;
const keys = (prefix: string, count: number) => range(0, count).map((index) => `${prefix}${index}`);

/** What Redis knows of each process that holds or wants a slot. */
async function slotRecords({ namespace }: CacheGuardOptions) {
  const records = await server.admin.hvals(`${namespace}:{slots}:fleet`);
  return records.map((text) => JSON.parse(text) as { urgent: number; expires: number });
}

describe('maxConcurrentLoads in a fleet', () => {
  it.each([
    ['each process asks for its own 100', (index: number) => keys(`${index}-`, 100)],
    ['every process asks for them all', () => keys('key', 400)],
  ])('loads 400 cold keys once each and 20 at a time, when %s', async (_, keysOf) => {
    await bootFleet({ maxConcurrentLoads: 20 });
    const values = await each(fleet, (call, index) =>
      call.readKeys(keysOf(index), { waitTimeout: Infinity }, { ms: 20 }),
    );

    expect(new Set(values.flat())).toEqual(new Set(['row']));
    const loaded = await order();
    expect([loaded.length, new Set(loaded).size]).toEqual([400, 400]);
    expect(await peak()).toBeLessThanOrEqual(20);
  });

  it('uses every slot, wherever the callers are', async () => {
    await bootFleet({ maxConcurrentLoads: 20 });
    const calls = each(fleet, (call, index) => call.readKeys(keys(`${index}-`, 6), {}, HELD));
    await begun(20);
    await until(async () => (await total(fleet, 'waits')) >= 4);
    expect(await peak()).toBe(20);

    await each(fleet, (call, index) => times(6, (key) => call.finish(`${index}-${key}`)));
    await calls;
    expect(await peak()).toBe(20);
  });

  it('serves the processes in turn, however long the queue of one is', async () => {
    await bootFleet({ maxConcurrentLoads: 1 });
    const calls = [a.call.readKeys(['blocker'], {}, HELD)];
    await begun(1);
    for (const [member, prefix, count] of [
      [a, 'a', 10],
      [b, 'b', 2],
      [c, 'c', 1],
    ] as const) {
      // Each load is longer than a turn, so the slot moves on after it.
      calls.push(member.call.readKeys(keys(prefix, count), {}, { ms: 60 }));
      await reaches([member], 'waits', count);
    }
    await Promise.all([a.call.finish('blocker'), ...calls]);

    const first = ['blocker', 'a0', 'b0', 'c0', 'a1', 'b1'];
    expect(await order()).toEqual([...first, ...keys('a', 10).slice(2)]);
  });

  it('lets a process keep its turn when another is loading the key that it had next', async () => {
    await bootFleet({ maxConcurrentLoads: 2 });
    const calls = [c.call.readKeys(['shared', 'blocker'], {}, HELD)];
    await begun(2);
    calls.push(a.call.readKeys(['shared', 'a0']));
    await reaches([a], 'waits', 2);
    calls.push(b.call.readKeys(['b0']));
    await reaches([b], 'waits', 1);

    await Promise.all([c.call.finish('blocker'), begun(4)]);
    await Promise.all([c.call.finish('shared'), ...calls]);
    expect((await order()).slice(2)).toEqual(['a0', 'b0']);
  });

  it("lets one process's callers go before another's refresh", async () => {
    const { cache } = await bootFleet({ maxConcurrentLoads: 1 });
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    const blocker = a.call.readKeys(['blocker'], {}, HELD);
    await begun(1);
    expect(await a.call.readKeys(['stale'], logical)).toEqual(['old']);
    const calls = b.call.readKeys(keys('b', 3));
    await reaches([b], 'waits', 3);

    await Promise.all([a.call.finish('blocker'), blocker, calls, begun(5)]);
    expect(await order()).toEqual(['blocker', 'b0', 'b1', 'b2', 'stale']);
  });

  it('answers a queued caller as soon as another process has loaded its key', async () => {
    await bootFleet({ maxConcurrentLoads: 1 });
    const first = a.call.readKeys(['shared', 'blocker'], {}, HELD);
    await Promise.all([begun(1), reaches([a], 'waits', 1)]);
    const second = b.call.readKeys(['shared']);
    await reaches([b], 'waits', 1);

    await a.call.finish('shared');
    expect(await second).toEqual(['row']);
    await Promise.all([a.call.finish('blocker'), first]);
    expect(await order()).toEqual(['shared', 'blocker']);
  });

  it.each([
    ['has failed', 'down'],
    ['was not stored', 'draft'],
  ])("keeps a caller's place when the load that it waited for %s", async (_, row) => {
    const { options } = await bootFleet({ maxConcurrentLoads: 2 });
    await setRow(row);
    const useless = a.call.readKeys(['shared'], {}, HELD).catch(() => {});
    await begun(1);
    await setRow('row');
    const calls = [b.call.readKeys(['shared'])];
    await reaches([b], 'waits', 1);
    calls.push(b.call.readKeys(keys('b', 4), {}, HELD));
    await Promise.all([begun(2), reaches([b], 'waits', 4)]);

    // The slot comes back before the lock does, so b1 may take it while the caller asks again.
    await Promise.all([a.call.finish('shared'), useless, begun(3)]);
    await until(async () => {
      const isQueuedAgain = (await slotRecords(options)).some(({ urgent }) => urgent === 3);
      return isQueuedAgain || (await order()).lastIndexOf('shared') > 0;
    });
    await Promise.all([b.call.finish('b0'), begun(4)]);
    const next = (await order()).slice(2, 4);
    await Promise.all([...['b1', 'b2', 'b3'].map((key) => b.call.finish(key)), ...calls]);
    expect(next).toContain('shared');
  });

  it('runs a nested load whose key is queued in another process', async () => {
    await bootFleet({ maxConcurrentLoads: 1 });
    const parent = a.call.readNested('parent', 'child');
    await begun(1);
    const other = b.call.readKeys(['child']);
    await reaches([b], 'waits', 1);

    await a.call.finish('parent');
    expect([await parent, await other]).toEqual(['row', ['row']]);
    expect(await order()).toEqual(['parent', 'child']);
  });

  it('keeps the slots of loads that run for longer than a lease', async () => {
    await bootFleet({ maxConcurrentLoads: 1, lock: { lease: '2s' } });
    const slow = a.call.readKeys(['slow'], {}, HELD);
    await begun(1);
    await expect(b.call.readKeys(['other'], { waitTimeout: '4s' })).rejects.toMatchObject({
      code: 'CACHE_WAIT_TIMEOUT',
    });
    await Promise.all([a.call.finish('slow'), slow]);
  });

  it('has the slots of a killed process back within a lease', async () => {
    const lease = 2_500;
    const [{ options }, victim] = await Promise.all([
      bootFleet({ maxConcurrentLoads: 3, lock: { lease } }),
      startMember(),
    ]);
    await victim.call.boot(options);
    // It has a queue too, for which the fleet would otherwise go on setting slots aside.
    victim.call.readKeys(keys('victim', 10), {}, HELD).catch(() => {});
    await reaches([victim], 'loads', 3);
    const calls = a.call.readKeys(keys('a', 3), {}, HELD);
    await reaches([a], 'waits', 3);

    await victim.kill();
    // A busy machine cannot stretch the expiry that Redis holds. Waiters ask five times a lease.
    const expiries = (await slotRecords(options)).map(({ expires }) => expires);
    expect(expiries).not.toEqual([]);
    const [seconds, micros] = (await server.admin.time()).map(Number);
    expect(Math.max(...expiries) - (seconds! * 1_000 + micros! / 1_000)).toBeLessThanOrEqual(
      lease - lease / 5,
    );

    await begun(3);
    await Promise.all([times(3, (key) => a.call.finish(`a${key}`)), calls]);
    await until(async () => (await slotRecords(options)).length === 0);
  });

  it('has the slots of a closed app back at once, with no wait for the lease', async () => {
    await bootFleet({ maxConcurrentLoads: 1, lock: { lease: '1h' } });
    const running = a.call.readKeys(['running'], {}, HELD);
    await begun(1);
    const queued = b.call.readKeys(['queued']);
    await reaches([b], 'waits', 1);

    await a.call.close();
    expect(await queued).toEqual(['row']);
    await a.call.finish('running');
    expect(await running).toEqual(['row']);
  });

  it('answers the callers that are queued in an app when it closes', async () => {
    await bootFleet({ maxConcurrentLoads: 1 });
    const running = a.call.readKeys(['running'], {}, HELD);
    await begun(1);
    const queued = b.call.readKeys(keys('b', 3), { waitTimeout: '10s' });
    await reaches([b], 'waits', 3);

    await b.call.close();
    expect(await queued).toEqual(['row', 'row', 'row']);
    await Promise.all([a.call.finish('running'), running]);
  });
});

it('queues 50,000 keys, and turns one call away when another comes', async () => {
  // In a process of its own, which takes the queue with it when it is killed.
  const { call } = await startMember();
  await call.boot(fleetOptions({ redis: 'in-process', maxConcurrentLoads: 1 }));
  const patient = { waitTimeout: Infinity, loadTimeout: '1h' };
  track(call.readKeys(['holder'], patient, HELD));
  await until(async () => (await call.queries()).length);

  const queued = rejection(call.readKeys(keys('key', 50_000), patient));
  await until(async () => (await call.stats()).waits === 50_000, 55_000);
  expect(await call.stats()).toMatchObject({ errors: 0 });

  // It is the newest call, or the oldest if the queue has stood still for two seconds.
  const refusal = await Promise.race([rejection(call.readKeys(['last'], patient)), queued]);
  expect(refusal).toMatchObject({
    code: 'CACHE_WAIT_TIMEOUT',
    message: expect.stringContaining('is full'),
  });
  expect(await call.stats()).toMatchObject({ errors: 1 });
});
