import { describe, expect, it } from '@jest/globals';
import { getEventListeners, once } from 'node:events';
import {
  CacheConfigError,
  CacheUnavailableError,
  type Lock,
  LockLostError,
  LockTimeoutError,
} from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { onBothStores } from './stores.js';

const ENDLESS = { lock: { lease: '10m' } };

const lossOf = async ({ signal }: Lock) => (
  signal.aborted || (await once(signal, 'abort')),
  signal.reason
);

onBothStores((start) => {
  describe('tryAcquire', () => {
    it('gives the lock to one of many, and again once it is released', async () => {
      const { locks } = await start(ENDLESS);

      const won = (await times(20, () => locks.tryAcquire('job'))).filter((lock) => lock !== null);

      expect(won).toHaveLength(1);
      expect(await won[0]!.isHeld()).toBe(true);
      expect(await won[0]!.release()).toBe(true);
      expect(await won[0]!.isHeld()).toBe(false);
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('keeps names apart, however alike', async () => {
      const { locks } = await start(ENDLESS);
      const long = 'x'.repeat(1_000);
      const names = ['a', 'A', 'a ', '}a', '{a}', '~a', '*', '\ud800', '\ud801', long, `${long}y`];

      for (const name of names) expect(await locks.tryAcquire(name)).not.toBeNull();
      for (const name of names) expect(await locks.tryAcquire(name)).toBeNull();
    });

    it("leaves the next holder's lock alone on a second release", async () => {
      const { locks } = await start(ENDLESS);
      const first = await locks.acquire('job');
      await first.release();
      const second = await locks.acquire('job');

      expect(await first.release()).toBe(false);
      expect(await second.isHeld()).toBe(true);
    });
  });

  describe('waiting', () => {
    it("serves one process's waiters in order, one at a time", async () => {
      const { locks } = await start(ENDLESS);
      const log: string[] = [];

      await times(30, (index) =>
        locks.withLock('job', async () => {
          log.push(`in ${index}`);
          await sleep(1);
          log.push(`out ${index}`);
        }),
      );

      expect(log).toEqual((await times(30, (index) => [`in ${index}`, `out ${index}`])).flat());
    });

    it.each([0, 50])('ends with a 503 after a waitTimeout of %d ms', async (waitTimeout) => {
      const { locks } = await start(ENDLESS);
      const held = await locks.acquire('job');

      const errors = await times(3, () => rejection(locks.acquire('job', { waitTimeout })));

      for (const error of errors) {
        expect(error).toBeInstanceOf(LockTimeoutError);
        expect(error).toMatchObject({ code: 'LOCK_TIMEOUT', lockName: 'job', status: 503 });
      }
      await held.release();
      expect(await (await locks.acquire('job', { waitTimeout })).isHeld()).toBe(true);
    });

    it("ends with the signal's reason, wherever in the line, and the others move up", async () => {
      const { locks } = await start(ENDLESS);
      const held = await locks.acquire('job');
      const controller = new AbortController();
      const options = { signal: controller.signal, waitTimeout: Infinity };
      const quitters = times(2, () => rejection(locks.acquire('job', options)));
      const patient = locks.acquire('job');
      await held.isHeld();

      controller.abort('enough');

      expect(await quitters).toEqual(['enough', 'enough']);
      expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
      await held.release();
      expect(await (await patient).isHeld()).toBe(true);
    });

    it('takes nothing with a signal that has already aborted', async () => {
      const { locks } = await start(ENDLESS);
      const options = { signal: AbortSignal.abort('enough') };
      const enter = () => rejection(locks.withLock('job', async () => {}, options));

      expect(await rejection(locks.tryAcquire('job', options))).toBe('enough');
      expect(await rejection(locks.acquire('job', options))).toBe('enough');
      expect(await enter()).toBe('enough');
      expect(await locks.withLock('job', enter, { waitTimeout: 0 })).toBe('enough');
    });

    it('takes nothing when the signal aborts while the request is on its way', async () => {
      const { locks } = await start(ENDLESS);
      const controller = new AbortController();
      const acquired = locks.tryAcquire('job', { signal: controller.signal });
      await Promise.resolve();

      controller.abort('enough');

      expect(await rejection(acquired)).toBe('enough');
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('keeps a lock that is held when the signal aborts', async () => {
      const { locks } = await start(ENDLESS);
      const controller = new AbortController();
      const lock = await locks.acquire('job', { signal: controller.signal });

      controller.abort();

      expect(await lock.isHeld()).toBe(true);
      expect(lock.signal.aborted).toBe(false);
    });

    it('ends when the app closes, and holders are told', async () => {
      const { locks, close } = await start(ENDLESS);
      const held = await locks.acquire('job');
      const waiters = times(3, () => rejection(locks.acquire('job', { waitTimeout: '10s' })));
      await held.isHeld();

      await close();

      for (const error of await waiters) expect(error).toBeInstanceOf(CacheUnavailableError);
      expect(held.signal.reason).toBeInstanceOf(LockLostError);
      await expect(locks.tryAcquire('other')).rejects.toThrow(CacheUnavailableError);
    });
  });

  describe('a lease', () => {
    it('that is fixed ends by itself, and its holder is told before the next one starts', async () => {
      const { locks, eventsOf } = await start(ENDLESS);
      const first = await locks.acquire('job', { lease: 500, autoRenew: false });

      const second = await locks.acquire('job');

      expect(first.signal.reason).toBeInstanceOf(LockLostError);
      expect(first.signal.reason).toMatchObject({ code: 'LOCK_LOST', lockName: 'job' });
      expect(eventsOf('error')).toMatchObject([{ phase: 'lock', error: first.signal.reason }]);
      expect(await first.isHeld()).toBe(false);
      expect(await first.release()).toBe(false);
      expect(await second.isHeld()).toBe(true);
    });

    it('that is fixed is not extended by isHeld', async () => {
      const { locks } = await start();
      const lock = await locks.acquire('job', { lease: 500, autoRenew: false });

      await until(async () => !(await lock.isHeld()));

      expect(await lossOf(lock)).toBeInstanceOf(LockLostError);
    });

    it('that ends just before the release costs the caller nothing', async () => {
      const { locks } = await start();
      const work = (lock: Lock) => lossOf(lock).then(() => 'done');

      expect(await locks.withLock('job', work, { lease: 500, autoRenew: false })).toBe('done');
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('raises no alarm after a release, even one that overtakes a check', async () => {
      const { locks, eventsOf } = await start(ENDLESS);
      const lock = await locks.acquire('job');

      const [, released] = await Promise.all([lock.isHeld(), lock.release(), lock.isHeld()]);

      expect(released).toBe(true);
      expect(lock.signal.aborted).toBe(false);
      expect(eventsOf('error')).toEqual([]);
    });
  });

  describe('withLock', () => {
    it('gives what the work gives, and releases however it ends', async () => {
      const { locks } = await start(ENDLESS);
      const error = new Error('no');
      const throwing = () => {
        throw error;
      };
      const now = { waitTimeout: 0 };

      expect(await locks.withLock('job', async () => 7, now)).toBe(7);
      expect(await rejection(locks.withLock('job', () => Promise.reject(error), now))).toBe(error);
      expect(await rejection(locks.withLock('job', throwing, now))).toBe(error);
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('is re-entrant for what the work awaits, and releases only at the outermost end', async () => {
      const { locks, cache } = await start(ENDLESS);
      const enter = () => locks.withLock('job', async (lock) => lock, { waitTimeout: 0 });

      await locks.withLock('job', async (outer) => {
        await sleep(1);
        expect(await enter()).toBe(outer);
        expect(await locks.withLock('other', enter)).toBe(outer);
        expect(await cache.getOrLoad('key', async () => (await enter()) === outer)).toBe(true);
        expect(await outer.isHeld()).toBe(true);
      });

      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('stays held for a nested block that outlives the outer one', async () => {
      const { locks } = await start(ENDLESS);
      const finish = gate();
      let nested!: Promise<void>;
      await locks.withLock('job', async () => void (nested = locks.withLock('job', finish.pass)));

      expect(await locks.tryAcquire('job')).toBeNull();
      finish.open();
      await nested;
      expect(await locks.tryAcquire('job')).not.toBeNull();
    });

    it('is not re-entrant for another task, nor through acquire or tryAcquire', async () => {
      const { locks } = await start(ENDLESS);
      const now = { waitTimeout: 0 };
      const inside = gate();
      const block = locks.withLock('job', async () => {
        await inside.pass();
        expect(await locks.tryAcquire('job')).toBeNull();
        await expect(locks.acquire('job', now)).rejects.toThrow(LockTimeoutError);
      });
      await inside.reached;

      await expect(locks.withLock('job', async () => {}, now)).rejects.toThrow(LockTimeoutError);
      inside.open();
      await block;
    });

    it('is not re-entrant for work that outlives its block', async () => {
      const { locks } = await start(ENDLESS);
      const [later, nestedEnd] = [gate(), gate()];
      let stray!: Promise<unknown>;
      await locks.withLock('job', async () => {
        void locks.withLock('job', nestedEnd.pass);
        stray = later.pass().then(() => locks.withLock('job', async () => {}, { waitTimeout: 0 }));
      });

      later.open();

      await expect(stray).rejects.toThrow(LockTimeoutError);
      nestedEnd.open();
    });

    it('is not re-entrant for a background refresh that it set off', async () => {
      const { locks, cache, eventsOf } = await start({ defaults: { strategy: 'logical-expire' } });
      await cache.set('key', 'old');
      await cache.expire('key');
      const load = () => locks.withLock('job', async () => 'new', { waitTimeout: 0 });

      await locks.withLock('job', async () => {
        expect(await cache.getOrLoad('key', load)).toBe('old');
        await until(() => eventsOf('load').length > 0);
      });

      expect(eventsOf('error')).toMatchObject([
        { phase: 'refresh', error: { code: 'LOCK_TIMEOUT' } },
      ]);
    });

    it('refuses to re-enter a lock that is lost', async () => {
      const { locks } = await start();
      const work = async (lock: Lock) => {
        await lossOf(lock);
        return locks.withLock('job', async () => {});
      };

      const block = locks.withLock('job', work, { lease: 500, autoRenew: false });

      await expect(block).rejects.toThrow(LockLostError);
    });

    it('takes the lock anew after the work has released it', async () => {
      const { locks } = await start(ENDLESS);

      await locks.withLock('job', async (outer) => {
        await outer.release();
        expect(await locks.withLock('job', (inner) => inner.isHeld())).toBe(true);
      });
    });
  });

  describe('beside the cache', () => {
    it('neither holds up the load of a key of its name, nor is held up by it', async () => {
      const { locks, cache } = await start(ENDLESS);
      await locks.acquire('first');

      expect(await cache.getOrLoad('first', async () => 1, { waitTimeout: 0 })).toBe(1);
      const load = async () => (await locks.tryAcquire('second')) !== null;
      expect(await cache.getOrLoad('second', load)).toBe(true);
    });

    it('survives every kind of invalidation', async () => {
      const { locks, cache } = await start(ENDLESS);
      const names = ['job', 'job}:entry', 'job}:load'];
      const held = await Promise.all(names.map((name) => locks.acquire(name)));

      await cache.set('job', 1, { tags: 'job' });
      await cache.expire(names);
      await cache.evict(names);
      await cache.evictTags(names);
      await cache.clear();

      expect(await Promise.all(held.map((lock) => lock.isHeld()))).toEqual([true, true, true]);
    });

    it('spans scopes, and works while the cache is disabled', async () => {
      let tenant: string | undefined = 'a';
      const { locks } = await start({ ...ENDLESS, enabled: false, scope: () => tenant });
      await locks.acquire('job');

      for (tenant of ['b', undefined]) expect(await locks.tryAcquire('job')).toBeNull();
    });
  });
});

describe('a line of 50,000 waiters', () => {
  it('turns the next away and says why, but leaves free locks to be taken', async () => {
    const { locks } = await startApp({ redis: 'in-process', ...ENDLESS });
    await locks.acquire('job');
    const waiters = times(50_000, () => locks.acquire('job', { waitTimeout: Infinity }));
    waiters.catch(() => {});

    const error = await rejection(locks.acquire('job'));

    expect(error).toBeInstanceOf(LockTimeoutError);
    expect(error.message).toMatch(/50000 calls already wait/);
    expect(await (await locks.acquire('other')).isHeld()).toBe(true);
  });
});

describe('bad input', () => {
  it.each<[unknown, unknown, RegExp]>([
    ['', undefined, /`name` must be a string that is not empty/],
    [undefined, undefined, /`name` must be a string/],
    [7, undefined, /`name` must be a string/],
    ['job', 5_000, /the options must be an object/],
    ['job', { ttl: '5s' }, /`ttl` is not an option. Use: lease, waitTimeout/],
    ['job', { lease: 0 }, /`lease` must be a duration/],
    ['job', { lease: Infinity }, /`lease` must be a duration/],
    ['job', { lease: 'soon' }, /`lease` must be a duration/],
    ['job', { waitTimeout: -1 }, /`waitTimeout` must be a duration/],
    ['job', { autoRenew: 'maybe' }, /`autoRenew` must be true or false/],
    ['job', { signal: new AbortController() }, /`signal` must be an AbortSignal/],
    ['job', { signal: { aborted: false } }, /`signal` must be an AbortSignal/],
  ])('%p with %p is refused by every method', async (name: any, options: any, message) => {
    const { locks } = await startApp({ redis: 'in-process' });

    const errors = {
      tryAcquire: await rejection(locks.tryAcquire(name, options)),
      acquire: await rejection(locks.acquire(name, options)),
      withLock: await rejection(locks.withLock(name, async () => {}, options)),
    };

    for (const [method, error] of Object.entries(errors)) {
      expect(error).toBeInstanceOf(CacheConfigError);
      expect(error.message).toMatch(message);
      expect(error.message).toContain(method);
    }
  });

  it('work that is no function is refused before the lock is taken', async () => {
    const { locks } = await startApp({ redis: 'in-process' });

    await expect(locks.withLock('job', Promise.resolve() as any)).rejects.toThrow(/`work` must be/);
    expect(await locks.tryAcquire('job')).not.toBeNull();
  });
});
