import { beforeAll, describe, expect, it } from '@jest/globals';
import { CacheUnavailableError, LockLostError } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));

async function start(namespace = uniqueNamespace()) {
  const app = await startApp({ redis: server.url, namespace, lock: { lease: '10m' } });
  return { ...app, namespace, key: `${namespace}:{job}:lock` };
}

/** Holds back replies. The server then runs, in order, what it was sent meanwhile. */
function freeze() {
  onCleanUp(() => server.thaw());
  server.freeze();
}

describe('a lock that Redis has lost', () => {
  it('is found lost by the next renewal, which does not make it again', async () => {
    const { locks, key, eventsOf } = await start();
    const lock = await locks.acquire('job', { lease: '1500ms' });

    await server.admin.del(key);

    expect(await until(() => lock.signal.reason)).toBeInstanceOf(LockLostError);
    expect(await server.admin.exists(key)).toBe(0);
    expect(eventsOf('error')).toMatchObject([{ phase: 'lock' }]);
  });

  it("is found lost by isHeld, and its release spares the next holder's", async () => {
    const { locks, key } = await start();
    const first = await locks.acquire('job');
    await server.admin.del(key);
    const second = await locks.acquire('job');

    expect(await first.isHeld()).toBe(false);
    expect(first.signal.reason).toBeInstanceOf(LockLostError);
    expect(await first.release()).toBe(false);
    expect(await second.isHeld()).toBe(true);
  });

  it('is reported by release, if nothing found out before', async () => {
    const { locks, key } = await start();
    const lock = await locks.acquire('job');
    await server.admin.del(key);

    expect(await lock.release()).toBe(false);
  });
});

describe('slow replies', () => {
  it('let a release land during a renewal, with no alarm and no timer left', async () => {
    const { locks, key, eventsOf } = await start();
    // Redis now knows each script, so none is sent twice.
    await locks.withLock('job', (lock) => lock.isHeld());
    const lock = await locks.acquire('job', { lease: '3s' });

    const during = await server.commandsDuring(async () => {
      freeze();
      await sleep(1_050);
      const released = lock.release();
      server.thaw();
      expect(await released).toBe(true);
    });
    const after = await server.commandsDuring(() => sleep(1_100));

    expect(during.byName.pexpire).toBeGreaterThan(0);
    expect(after.byName.evalsha).toBeUndefined();
    expect(await server.admin.exists(key)).toBe(0);
    expect(lock.signal.aborted).toBe(false);
    expect(eventsOf('error')).toEqual([]);
  });

  it('abort the signal when the lease may have ended, with no word from Redis', async () => {
    const { locks } = await start();
    const lock = await locks.acquire('job', { lease: '1s' });

    freeze();

    expect(await until(() => lock.signal.reason)).toBeInstanceOf(LockLostError);
  });

  it('never start work on a grant that took its whole lease to arrive', async () => {
    const { locks } = await start();
    freeze();
    const block = locks.withLock('job', (lock) => sleep(5).then(() => lock.isHeld()), {
      lease: '1s',
    });
    await sleep(1_100);

    server.thaw();

    expect(await block).toBe(true);
  });

  it('bring the first renewal forward, so that a late grant is kept', async () => {
    const { locks } = await start();
    freeze();
    const acquired = locks.acquire('job', { lease: '3s' });
    await sleep(2_000);
    server.thaw();
    const lock = await acquired;

    await sleep(1_100);

    expect(await lock.isHeld()).toBe(true);
  });

  it('that always take the whole lease end in an error that says so', async () => {
    const { locks, key } = await start();
    const stall = setInterval(
      () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 15),
      0,
    );
    onCleanUp(() => clearInterval(stall));

    const error = await until(() =>
      locks.withLock('job', async () => {}, { lease: 10 }).catch((error) => error),
    );

    expect(error).toBeInstanceOf(CacheUnavailableError);
    expect(error.cause.message).toMatch(/longer `lease`/);
    expect(await server.admin.exists(key)).toBe(0);
  });
});

describe('between apps', () => {
  it('one namespace excludes, and another does not', async () => {
    const one = await start();
    const [same, other] = [await start(one.namespace), await start(`${one.namespace}:v2`)];
    await one.locks.acquire('job');

    expect(await same.locks.tryAcquire('job')).toBeNull();
    expect(await other.locks.tryAcquire('job')).not.toBeNull();
  });

  it("one app's block is not re-entrant for another's", async () => {
    const one = await start();
    const same = await start(one.namespace);
    const enter = () => same.locks.withLock('job', async () => {}, { waitTimeout: 0 });

    await expect(one.locks.withLock('job', enter)).rejects.toMatchObject({ code: 'LOCK_TIMEOUT' });
  });

  it('a lock that is held at shutdown is left to its lease, as its work may go on', async () => {
    const { locks, key, close } = await start();
    await locks.acquire('job');

    await close();

    expect(await server.admin.pttl(key)).toBeGreaterThan(0);
  });

  it('500 waiters in one process ask Redis as one', async () => {
    const { locks, key } = await start();
    await locks.acquire('job');

    const { byName } = await server.commandsDuring(async () => {
      times(500, () => locks.acquire('job')).catch(() => {});
      await until(() => server.admin.exists(`${key}-queue`));
      await sleep(200);
    });

    expect(byName.evalsha).toBeLessThan(20);
  });
});
