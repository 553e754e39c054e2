import { describe, expect, it } from '@jest/globals';
import { ENDLESS_LEASE, STRATEGIES } from '../support/app.js';
import { rejection, sleep, times, until } from '../support/async.js';
import { MINUTE } from '../support/clock.js';
import {
  type Member,
  a,
  b,
  beginLoad,
  begun,
  boot,
  bootFleet,
  c,
  each,
  fleet,
  fleetOptions,
  isAwaited,
  loadLockOf,
  order,
  peak,
  queries,
  reaches,
  setRow,
  startMember,
  total,
  useFleet,
} from '../support/members.js';
import { urlAs } from '../support/redis-users.js';
import { server } from '../support/stores.js';

useFleet(4);

const HELD = { held: true };
const logical = { strategy: 'logical-expire', ttl: '1h' } as const;
const gaps = async () =>
  (await queries()).flatMap(({ began }, index, all) =>
    index > 0 ? [began - all[index - 1]!.began] : [],
  );

const repeat = (value: string, count: number) => Array<string>(count).fill(value);

describe('a cold key', () => {
  /** The load ends only when all the other 999 calls wait for it. */
  async function stampede(key: string) {
    const waits = await total(fleet, 'waits');
    await each(fleet, (call) => call.holdLoads());
    const answers = each(fleet, (call) => call.read(key, 250));
    await reaches(fleet, 'waits', waits + 999);
    await each(fleet, (call) => call.finishLoads());
    expect((await answers).flat()).toEqual(repeat('old', 1_000));
  }

  it.each(STRATEGIES)(
    'costs 4 processes x 250 calls one load and at most 80 commands, under %s',
    async (strategy) => {
      await boot(fleet, fleetOptions({ defaults: { strategy } }));
      const commands = [];
      for (const round of [1, 2, 3]) {
        commands.push((await server.commandsDuring(() => stampede(`key:${round}`))).total);
        expect(await total(fleet, 'loads')).toBe(round);
      }
      // The median, as waiters add a poll for each second that the machine stalls.
      expect(commands.sort((one, other) => one - other)[1]).toBeLessThanOrEqual(80);
    },
  );

  it.each(STRATEGIES)('is loaded once when the load is instant, under %s', async (strategy) => {
    await boot(fleet, fleetOptions({ defaults: { strategy } }));
    for (let key = 0; key < 25; key++) await each(fleet, (call) => call.read(`key:${key}`, 5));
    expect(await total(fleet, 'loads')).toBe(25);
  });

  it('is loaded once by a load that is three leases long', async () => {
    const lease = 2_000;
    await boot(fleet, fleetOptions({ lock: { lease } }));
    await each(fleet, (call) => call.setLoadTime(3 * lease));

    const answers = await each(fleet, (call) => call.read('key', 50));

    expect(answers.flat()).toEqual(repeat('old', 200));
    expect(await total(fleet, 'loads')).toBe(1);
    expect(await total(fleet, 'fenced')).toBe(0);
  });

  it('that has no row is one query, and a 404 for every call', async () => {
    await bootFleet();
    await setRow(null);

    const errors = await each(fleet, (call) => times(25, () => rejection(call.read('7'))));

    expect(new Set(errors.flat().map(({ name, message }) => `${name}: ${message}`))).toEqual(
      new Set(['NotFoundException: No row 7']),
    );
    expect(await order()).toEqual(['7']);
  });

  it('is tried by one other process when the load fails', async () => {
    const options = fleetOptions(ENDLESS_LEASE);
    await boot([a], { ...options, defaults: { ttl: '1h', loadTimeout: 500 } });
    await boot([b, c], options);
    const { answer } = await beginLoad(a, 'key');

    const answers = await each([b, c], (call) => call.read('key', 10));

    await expect(answer).rejects.toMatchObject({ code: 'CACHE_LOAD_TIMEOUT' });
    expect(answers.flat()).toEqual(repeat('old', 20));
    expect(await total([b, c], 'loads')).toBe(1);
  });
});

describe('a loading process', () => {
  it('that is killed is replaced by one other when its lease ends', async () => {
    const lease = 2_000;
    // A takeover that took much longer than a lease would fail the callers.
    const options = fleetOptions({ lock: { lease }, defaults: { waitTimeout: 4 * lease } });
    const victim = await startMember();
    await boot([victim, a, b, c], options);
    await each([a, b, c], (call) => call.setRow('new'));
    await beginLoad(victim, 'key');
    const answers = each([a, b, c], (call) => call.read('key', 100));
    await reaches([a, b, c], 'waits', 300);

    await victim.kill();

    expect(await server.admin.pttl(loadLockOf(options, 'key'))).toBeLessThanOrEqual(lease);
    expect((await answers).flat()).toEqual(repeat('new', 300));
    expect(await total([a, b, c], 'loads')).toBe(1);
    expect(await total([a, b, c], 'errors')).toBe(0);
  });

  it('that shuts down hands over at once', async () => {
    const options = fleetOptions(ENDLESS_LEASE);
    await boot([a, b], options);
    await b.call.setRow('new');
    await beginLoad(a, 'key');
    const answer = b.call.read('key');
    await isAwaited(loadLockOf(options, 'key'));

    await a.call.close();

    expect(await answer).toEqual(['new']);
  });

  describe('that is stopped past its lease', () => {
    async function stopWhileLoading() {
      const options = fleetOptions(ENDLESS_LEASE);
      await boot([a], { ...options, lock: { lease: 300 } });
      await boot([b], options);
      await b.call.setRow('new');
      const { answer } = await beginLoad(a, 'key');
      a.freeze();
      const resume = async () => {
        a.thaw();
        await a.call.finishLoads();
        expect(await answer).toEqual(['old']);
      };
      return { resume, lock: loadLockOf(options, 'key') };
    }

    it('cannot overwrite the newer value', async () => {
      const { resume } = await stopWhileLoading();
      expect(await b.call.read('key')).toEqual(['new']);

      await resume();

      expect(await each([a, b], (call) => call.read('key'))).toEqual([['new'], ['new']]);
      expect(await total([a], 'fenced')).toBe(1);
    });

    it("can neither free nor shorten its successor's lock", async () => {
      const { resume, lock } = await stopWhileLoading();
      const successor = await beginLoad(b, 'key');

      await resume();

      expect(await server.admin.pttl(lock)).toBeGreaterThan(MINUTE);
      await b.call.finishLoads();
      expect(await successor.answer).toEqual(['new']);
      expect(await a.call.peek('key')).toEqual({ value: 'new', stale: false });
    });
  });
});

describe('with host clocks 15 minutes apart', () => {
  async function bootSkewed(strategy: (typeof STRATEGIES)[number]) {
    const options = fleetOptions({ defaults: { strategy, ttl: '5m' } });
    const offsets = [15, 0, -15, 0];
    for (const [index, member] of fleet.entries()) {
      await boot([member], options, offsets[index]! * MINUTE);
      for (const time of await member.call.clocks()) {
        expect((time - Date.now()) / MINUTE).toBeCloseTo(offsets[index]!, 0);
      }
    }
    return { fast: a, slow: c };
  }

  it.each(['fast', 'slow'] as const)(
    'a key that the %s host wrote, once expired, makes no caller wait and is refreshed once',
    async (writer) => {
      const hosts = await bootSkewed('logical-expire');
      await hosts[writer].call.set('key', 'old', { ttl: 100, staleTtl: '5m' });
      await sleep(200);
      await each(fleet, (call) => call.setRow('new'));
      await each(fleet, (call) => call.holdLoads());

      // No load can end yet, so a caller that waited for one would never be answered.
      const answers = await each(fleet, (call) => call.read('key', 250));

      expect(answers.flat()).toEqual(repeat('old', 1_000));
      expect(await total(fleet, 'staleHits')).toBe(1_000);
      await reaches(fleet, 'loads', 1);
      await each(fleet, (call) => call.finishLoads());
      await until(async () => (await a.call.peek('key'))?.value === 'new');
      expect((await each(fleet, (call) => call.read('key'))).flat()).toEqual(repeat('new', 4));
      expect(await total(fleet, 'loads')).toBe(1);
      expect(await total(fleet, 'waits')).toBe(0);
    },
  );

  it.each(STRATEGIES)('a fresh key is fresh for every host, under %s', async (strategy) => {
    const { slow } = await bootSkewed(strategy);
    await slow.call.read('key');

    await each(fleet, (call) => call.read('key'));

    expect(await total(fleet, 'hits')).toBe(4);
    expect(await total(fleet, 'loads')).toBe(1);
  });
});

describe('a waiter that gets no message', () => {
  const CASES: [string, 'mute' | 'deaf'][] = [
    ['it is subscribed and the message is lost', 'mute'],
    ['the server allows no pub/sub', 'deaf'],
  ];

  it.each(CASES)('takes the loaded value when %s', async (_, user) => {
    const options = fleetOptions({ ...ENDLESS_LEASE, redis: urlAs(server, user) });
    await boot([a, b], options);
    await b.call.setRow('loaded twice');
    await beginLoad(a, 'key');
    const answers = b.call.read('key', 10);
    await isAwaited(loadLockOf(options, 'key'));

    const { byName } = await server.commandsDuring(async () => {
      await a.call.finishLoads();
      expect(await answers).toEqual(repeat('old', 10));
    });

    expect(byName.publish ?? 0).toBe(0);
  });

  it.each(CASES)('takes a released lock when %s', async (_, user) => {
    const options = fleetOptions({ ...ENDLESS_LEASE, redis: urlAs(server, user) });
    await boot([a, b], options);
    await a.call.acquire('job');
    const acquired = b.call.acquire('job');
    await isAwaited(`${options.namespace}:{job}:lock`);

    await a.call.release();

    await acquired;
    expect(await b.call.lockState()).toEqual({ isHeld: true });
  });
});

describe('a hot key in a fleet', () => {
  it('under refreshAhead has one refresh a cycle, and no caller waits', async () => {
    await bootFleet();
    // A cycle of 300 ms, with so much freshness to spare that a busy machine cannot use it up.
    const policy = { ttl: 60_300, refreshAhead: 60_000, jitter: 0 };
    await a.call.readKeys(['hot'], policy, { ms: 50 });
    const readers = each(fleet, (call) => call.keepReading('hot', policy, { ms: 50 }));
    await begun(4);
    await each(fleet, (call) => call.stopReading());

    expect((await readers).flat()).toEqual(Array(4).fill('row'));
    expect([await total(fleet, 'misses'), await total(fleet, 'waits'), await peak()]).toEqual([
      1, 0, 1,
    ]);
    // A second refresh in a cycle would overlap the first, or follow it at once.
    expect(Math.min(...(await gaps()))).toBeGreaterThan(200);
  });

  it('is not refreshed again by a process that still has the old entry', async () => {
    const { cache } = await bootFleet();
    const inMemory = { ttl: 3_600_000, jitter: 0, memoryTtl: '1h' };
    const ahead = { ...inMemory, refreshAhead: 3_599_990 };
    await b.call.readKeys(['hot'], inMemory);
    await setRow('new row');
    await until(
      async () => (await a.call.readKeys(['hot'], { ...ahead, ttl: '2h' }))[0] === 'new row',
    );
    expect(await cache.peek('hot')).toMatchObject({ value: 'new row' });

    expect(await b.call.readKeys(['hot'], ahead)).toEqual(['row']);
    await until(async () => (await b.call.readKeys(['hot'], inMemory))[0] === 'new row');
    expect(await total(fleet, 'loads')).toBe(2);
  });

  it('is refreshed and renewed while the memory tier serves it', async () => {
    const { cache } = await bootFleet();
    const renew = { below: 60_100, maxAge: 60_400 };
    const policy = { ttl: 60_200, refreshAhead: 60_000, renew, jitter: 0, memoryTtl: '1h' };
    await a.call.readKeys(['hot'], policy);
    await setRow('new row');
    const readers = each(fleet, (call) => call.keepReading('hot', policy));
    await until(async () => (await cache.peek('hot'))?.value === 'new row');
    await each(fleet, (call) => call.stopReading());
    await readers;

    await each(fleet, (call) =>
      until(async () => (await call.readKeys(['hot'], policy))[0] !== 'row'),
    );
    expect([await total(fleet, 'misses'), await peak()]).toEqual([1, 1]);
    expect(await total(fleet, 'renewals')).toBeGreaterThan(0);
    expect(await total(fleet, 'memoryHits')).toBeGreaterThan(0);
  });
});

describe('a fleet whose database fails', () => {
  it('serves every call the stale value, and tries once a second', async () => {
    const { cache } = await bootFleet();
    await cache.set('hot', 'old', logical);
    await cache.expire('hot');
    await setRow('down');
    const readers = each(fleet, (call) => call.keepReading('hot', logical));
    await begun(4);
    await each(fleet, (call) => call.stopReading());

    expect((await readers).flat()).toEqual(Array(4).fill('old'));
    expect(await total(fleet, 'misses')).toBe(0);
    expect(Math.min(...(await gaps()))).toBeGreaterThanOrEqual(1_000);

    await setRow('new');
    await until(async () => (await b.call.readKeys(['hot'], logical))[0] === 'new');
  });

  it('under staleIfError gives every process its stale value after one failure', async () => {
    const { cache } = await bootFleet();
    const policy = { ttl: '1h', staleIfError: true };
    await cache.set('hot', 'old', policy);
    await cache.expire('hot');
    await setRow('down');
    const values = each(fleet, (call) => call.readKeys(Array(50).fill('hot'), policy, HELD));
    await until(async () => (await total(fleet, 'waits')) === 199);
    await Promise.race(fleet.map(({ call }) => call.finish('hot')));
    expect(new Set((await values).flat())).toEqual(new Set(['old']));
    expect(await total(fleet, 'loads')).toBe(1);
  });
});

describe('a result that is not stored, in a fleet', () => {
  /** A first load leaves a pass marker. Then every process has a load in flight at once. */
  async function loadingSideBySide(row: string) {
    const app = await bootFleet();
    await setRow('draft');
    // A marker outlasts its load by two seconds.
    await a.call.readKeys(['key'], {}, { ms: 1_000 });
    await setRow(row);
    const calls = each(fleet, (call) => call.readKeys(['key'], {}, HELD));
    await begun(5);
    const finish = async () => {
      await each(fleet, (call) => call.finish('key'));
      return (await calls).flat();
    };
    return { ...app, finish };
  }

  it('is loaded by the processes side by side', async () => {
    const { finish } = await loadingSideBySide('draft 2');
    expect([await peak(), await total(fleet, 'waits')]).toEqual([4, 0]);
    expect(await finish()).toEqual(Array(4).fill('draft 2'));
  });

  it('frees all the processes that waited for it', async () => {
    await bootFleet();
    await setRow('draft');
    const first = a.call.readKeys(['key'], {}, { ...HELD, ms: 1_000 });
    await begun(1);
    const others = fleet.slice(1);
    const calls = others.map(({ call }) => call.readKeys(['key'], {}, HELD));
    await until(async () => (await total(fleet, 'waits')) === 3);

    await Promise.all([a.call.finish('key'), first, begun(4)]);
    expect(await peak()).toBe(3);
    await Promise.all([...others.map(({ call }) => call.finish('key')), ...calls]);
  });

  it('is cached again, for everyone, as soon as it can be', async () => {
    const { finish } = await loadingSideBySide('final');
    await finish();
    await setRow('changed');
    expect((await each(fleet, (call) => call.readKeys(['key']))).flat()).toEqual(
      Array(4).fill('final'),
    );
  });
});

const EVICT = {
  evict: ({ call }: Member) => call.evict('key'),
  evictTags: ({ call }: Member) => call.evictTags('tag'),
};

const tagged = (redis = server.url) =>
  fleetOptions({ ...ENDLESS_LEASE, redis, defaults: { tags: 'tag' } });

describe.each(['evict', 'evictTags'] as const)(
  'a key that %s removes faster than it loads',
  (operation) => {
    async function whileEvicting<T>(evictors: Member[], work: () => Promise<T>) {
      let done = false;
      const evicting = evictors.map(async (member) => {
        while (!done) await Promise.all([EVICT[operation](member), sleep(15)]);
      });
      return work().finally(() => ((done = true), Promise.all(evicting)));
    }

    it.each(['allowed', 'denied'])(
      'answers every caller in every process, pub/sub %s',
      async (pubSub) => {
        const fleet = [a, b, c];
        await boot(fleet, tagged(pubSub === 'denied' ? urlAs(server, 'deaf') : server.url));
        await each(fleet, (call) => call.setLoadTime(100));

        const answers = await whileEvicting(fleet, () =>
          each(fleet, (call) => call.readInTurns('key', 20, 3)),
        );

        expect(answers.flat(2)).toEqual(Array(3 * 20 * 3).fill('old'));
        expect(await total(fleet, 'fenced')).toBeGreaterThan(0);
      },
    );

    it('runs two loads at most, and a call that waits for that alone does not time out', async () => {
      const options = tagged();
      await boot([a], options);
      await boot([b], { ...options, defaults: { ...options.defaults, waitTimeout: 0 } });
      await b.call.setRow('new');
      for (let load = 0; load < 2; load++) {
        await beginLoad(a, 'key');
        await EVICT[operation](a);
        await until(async () => !(await server.admin.exists(loadLockOf(options, 'key'))));
      }

      const answer = b.call.read('key');
      await reaches([b], 'waits', 1);
      expect(await total([a, b], 'loads')).toBe(2);

      await a.call.finishLoads();
      expect(await answer).toEqual(['new']);
    });
  },
);
