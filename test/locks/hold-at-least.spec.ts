import { beforeAll, describe, expect, it } from '@jest/globals';
import { CacheConfigError } from 'nestjs-cache-guard';
import { PATIENT, startApp } from '../support/app.js';
import { rejection, sleep, times, until } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { RedisServer } from '../support/redis-server.js';
import type { Commands, Tick } from './schedule-worker.js';
import { onBothStores } from './stores.js';

const HOUR = 3_600_000;

onBothStores((start) => {
  it('keeps a released lock past its lease, and reports no loss', async () => {
    const { locks, eventsOf, logs } = await start();
    const lock = (await locks.tryAcquire('job', { lease: '1s', holdAtLeast: '1h' }))!;

    expect([await lock.release(), await lock.release()]).toEqual([true, false]);

    await sleep(1_100);
    expect(await locks.tryAcquire('job')).toBeNull();
    expect([await lock.isHeld(), lock.signal.aborted]).toEqual([false, false]);
    expect([...eventsOf('error'), ...logs]).toEqual([]);
  });

  it('lets a waiter in after the hold, and not only after the lease', async () => {
    const { locks } = await start();
    const began = performance.now();
    await (await locks.acquire('job', { lease: '1h', holdAtLeast: '300ms' })).release();

    await locks.acquire('job');

    expect(performance.now() - began).toBeGreaterThan(295);
  });

  it('frees the lock at once when the work has outlasted the hold', async () => {
    const { locks } = await start();
    await locks.withLock('job', () => sleep(30), { holdAtLeast: '20ms' });
    expect(await locks.tryAcquire('job')).not.toBeNull();
  });

  it('holds after a withLock that throws, and for a nested one that asks', async () => {
    const { locks } = await start();
    const options = { holdAtLeast: '1h' };
    await rejection(locks.withLock('fails', () => Promise.reject(new Error()), options));
    await locks.withLock('nested', () => locks.withLock('nested', async () => {}, options));

    expect([await locks.tryAcquire('fails'), await locks.tryAcquire('nested')]).toEqual([
      null,
      null,
    ]);
  });

  it("neither revives a lock that was lost, nor extends its next holder's", async () => {
    const { locks } = await start();
    const lost = await locks.acquire('job', { lease: '1s', autoRenew: false, holdAtLeast: '1h' });
    const next = await locks.acquire('job');

    expect(await lost.release()).toBe(false);

    expect(await next.release()).toBe(true);
    expect(await locks.tryAcquire('job')).not.toBeNull();
  });

  it('refuses a hold that is no duration, and warns of one that looks like seconds', async () => {
    const { locks, logs } = await start();
    await expect(locks.tryAcquire('job', { holdAtLeast: Infinity })).rejects.toThrow(
      CacheConfigError,
    );
    await locks.tryAcquire('job', { holdAtLeast: 30 });
    expect(logs).toMatchObject([
      { message: expect.stringContaining('`holdAtLeast: 30` is in mil') },
    ]);
  });
});

describe('on three servers', () => {
  let servers: RedisServer[];
  const quorum = () => ({ lock: { quorum: servers.map(({ url }) => url) } });
  beforeAll(async () => void (servers = await times(3, () => RedisServer.start())));

  it('a hold is counted from the grant, on every server, and outlives its process', async () => {
    const app = await startApp({ redis: servers[0]!.url, namespace: 'held', ...quorum() });
    const lock = await app.locks.acquire('job', { holdAtLeast: '1h' });
    await sleep(200);
    await lock.release();
    const timesLeft = () => Promise.all(servers.map(({ admin }) => admin.pttl('held:{job}:lock')));
    await until(async () => (await timesLeft()).every((left) => left > HOUR / 2));

    await app.close();

    for (const left of await timesLeft()) expect(left).toBeGreaterThan(HOUR / 2);
    for (const left of await timesLeft()) expect(left).toBeLessThan(HOUR - 190);
  });

  it('a job that two processes schedule runs once a tick', async () => {
    const file = new URL('./schedule-worker.ts', import.meta.url);
    const workers = await times(2, () => startWorker<Commands>(file));
    const base = { ...PATIENT, redis: servers[0]!.url };
    const holdAtLeast = 700;
    const jobs = [
      ['no hold', base, {}],
      ['one server', base, { holdAtLeast: `${holdAtLeast}ms` }],
      ['quorum', { ...base, ...quorum() }, { holdAtLeast: `${holdAtLeast}ms` }],
    ] as const;
    for (const [job, module, options] of jobs) {
      await times(2, (index) => workers[index]!.call.schedule(job, module, options, index * 100));
    }
    const ticksOf = async (job: string) =>
      (await times(2, (index) => workers[index]!.call.ticks(job))).flat();
    // On a busy machine a process may be later than the hold, and that is not a second run.
    const doubled = (ticks: Tick[]) => {
      const runs = ticks.filter(({ ran }) => ran).sort((a, b) => a.answeredAt - b.answeredAt);
      return runs
        .slice(1)
        .filter((run, at) => run.answeredAt - runs[at]!.askedAt < holdAtLeast - 5);
    };

    await until(async () => doubled(await ticksOf('no hold')).length >= 3);
    for (const job of ['one server', 'quorum']) {
      const count = async (ran: boolean) =>
        (await ticksOf(job)).filter((t) => t.ran === ran).length;
      await until(async () => (await count(true)) >= 3 && (await count(false)) >= 3);
      expect(doubled(await ticksOf(job))).toEqual([]);
    }
    expect(await times(2, (index) => workers[index]!.call.errors())).toEqual([0, 0]);
  });
});
