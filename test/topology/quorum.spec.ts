import { beforeAll, describe, expect, it } from '@jest/globals';
import { type Fleet, forkFleet, overlaps, read, start } from '../outage/helpers.js';
import { UNAVAILABLE } from '../outage/helpers.js';
import { type App, uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { overlapping } from '../outage/overlapping.js';

let main: RedisServer;
let fleet: Fleet;
beforeAll(async () => void ([main, fleet] = await Promise.all([RedisServer.start(), forkFleet()])));

async function startQuorum(redis = main) {
  const members = (await times(3, () => RedisServer.start())) as [
    RedisServer,
    RedisServer,
    RedisServer,
  ];
  const namespace = uniqueNamespace();
  const options = {
    namespace,
    lock: { quorum: members.map(({ url }) => url), lease: '1m' },
  } as const;
  const key = `${namespace}:{job}:lock`;
  const holders = () => Promise.all(members.map(({ admin }) => admin.exists(key)));
  return { members, options, key, holders, app: () => start(redis.url, options) };
}

const servers = (app: App, type: 'degraded' | 'recovered') =>
  app.eventsOf(type).map(({ server }) => server);

describe('a quorum of three', () => {
  it('excludes across processes with one server dead, and is unavailable with two', async () => {
    const { members, options } = await startQuorum();
    await fleet.start([{ own: main.url }], options);
    const contend = async () => (await fleet.each(({ call }) => call.contend('job', 6))).flat();

    const whileItDies = contend();
    await members[0].kill();
    const holds = [...(await whileItDies), ...(await contend())];
    expect(holds).toHaveLength(36);
    expect(overlaps(holds)).toBe(0);

    await members[1].kill();
    await fleet.each(({ call }) =>
      expect(call.contend('job', 1)).rejects.toMatchObject(UNAVAILABLE),
    );
    await fleet.expectWell();
  });
});

overlapping('a quorum of three', (it) => {
  it('is busy while another holds it, and free on every server after the release', async () => {
    const { app, holders } = await startQuorum();
    const [a, b] = [await app(), await app()];
    const lock = await a.locks.acquire('job');
    await until(async () => !(await holders()).includes(0));

    expect(await b.locks.tryAcquire('job')).toBeNull();
    await expect(b.locks.acquire('job', { waitTimeout: 50 })).rejects.toMatchObject({
      code: 'LOCK_TIMEOUT',
    });
    expect(await lock.release()).toBe(true);
    await until(async () => !(await holders()).includes(1));
  });

  it('gives back a minority at once, and wins with a majority', async () => {
    const { app, members, key, holders } = await startQuorum();
    const { locks } = await app();
    for (const { admin } of members.slice(0, 2)) await admin.set(key, 'other', 'PX', 60_000);
    expect(await locks.tryAcquire('job')).toBeNull();
    expect(await holders()).toEqual([1, 1, 0]);

    await members[1].admin.del(key);
    await (await locks.tryAcquire('job'))!.release();
    await until(async () => String(await holders()) === '1,0,0');
  });

  it('does not wait for a frozen minority, and names it', async () => {
    const { members, options, holders } = await startQuorum();
    const patient = await start(main.url, { ...options, redisTimeout: '10m' });
    const app = await start(main.url, options);
    members[2].freeze();
    for (const { locks } of [patient, app]) await locks.withLock('job', async () => {});

    await until(() => servers(app, 'degraded').length > 0);
    expect(app.cache.stats().degraded).toBe(false);
    await patient.close();
    members[2].thaw();
    await until(() => servers(app, 'recovered').length > 0);
    expect(servers(app, 'degraded')).toEqual(['lock.quorum[2]']);
    expect((await holders()).slice(0, 2)).toEqual([0, 0]);
  });

  it('is unavailable, not busy, without a majority, and leaves nothing locked', async () => {
    const { app, members, key } = await startQuorum();
    const { locks } = await app();
    await members[0].kill();
    await members[1].admin.config('SET', 'maxmemory', 1);

    await expect(locks.tryAcquire('job')).rejects.toMatchObject(UNAVAILABLE);
    await expect(locks.acquire('job')).rejects.toMatchObject(UNAVAILABLE);
    expect(await members[2].admin.exists(key)).toBe(0);
  });

  it('grants no lock whose majority came after its lease', async () => {
    const { members, options, key } = await startQuorum();
    const { locks } = await start(main.url, { ...options, redisTimeout: '10s' });
    await locks.withLock('job', async () => {});
    await members[0].admin.set(key, 'other', 'PX', 60_000);
    members[1].freeze();

    const attempt = locks.tryAcquire('job', { lease: 100 }).catch((error) => error);
    await sleep(150);
    await members[2].admin.set(key, 'other', 'PX', 60_000);
    members[1].thaw();
    expect(await attempt).toMatchObject(UNAVAILABLE);
  });

  it('renews on a majority, and is lost when a majority no longer has it', async () => {
    const { app, members, key } = await startQuorum();
    const { locks } = await app();
    const lock = await locks.acquire('job', { lease: 1_500 });
    await members[0].kill();
    await sleep(1_800);
    expect(await lock.isHeld()).toBe(true);

    for (const { admin } of members.slice(1)) await admin.del(key);
    await until(() => lock.signal.aborted);
    expect(lock.signal.reason).toMatchObject({ code: 'LOCK_LOST' });
    expect(await lock.release()).toBe(false);
    expect(await members[1].admin.exists(key)).toBe(0);
  });

  it('cannot say while a majority is away, and is lost when the lease ends', async () => {
    const { app, members } = await startQuorum();
    const { locks } = await app();
    const [long, short] = [await locks.acquire('job'), await locks.acquire('b', { lease: 1_000 })];
    for (const member of members.slice(1)) await member.kill();

    await expect(long.isHeld()).rejects.toMatchObject(UNAVAILABLE);
    await until(() => short.signal.aborted);
    expect(short.signal.reason).toMatchObject({ code: 'LOCK_LOST' });
    expect(long.signal.aborted).toBe(false);
  });
});

describe('while the Redis of the entries is away', () => {
  it('loads of one key take turns across processes', async () => {
    const redis = await RedisServer.start();
    const { options } = await startQuorum();
    await fleet.start([{ own: redis.url }], options);
    await redis.kill();
    await fleet.degraded();

    const loads = await fleet.stampede();
    expect(loads).toHaveLength(3);
    expect(overlaps(loads)).toBe(0);
    await redis.restart();
    await fleet.expectWell();
  });

  it('a load goes on without a lock if the quorum is away too', async () => {
    const redis = await RedisServer.start();
    const { app, members } = await startQuorum(redis);
    for (const server of [redis, members[0], members[1]]) await server.kill();
    const [a, b] = [await app(), await app()];

    const load = gate<string>();
    const first = a.cache.getOrLoad('key', load.pass);
    await load.reached;
    expect(await read(b, 'key', 'b')).toBe('b');
    load.open('a');
    expect(await first).toBe('a');
  });
});
