import { beforeAll, describe, expect, it } from '@jest/globals';
import {
  beginLoad,
  boot,
  each,
  ENDLESS_LEASE,
  fleetOptions,
  loadLockOf,
  type Member,
  reaches,
  startMember,
  startServer,
  total,
  urlAs,
} from '../fleet/members.js';
import { sleep, times, until } from '../support/async.js';
import type { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
let a: Member, b: Member, c: Member;

beforeAll(async () => {
  const members = times(3, startMember) as Promise<[Member, Member, Member]>;
  [server, [a, b, c]] = await Promise.all([startServer(), members]);
}, 120_000);

const EVICT = {
  evict: ({ call }: Member) => call.evict('key'),
  evictTags: ({ call }: Member) => call.evictTags('tag'),
  clear: ({ call }: Member) => call.clear(),
  expire: ({ call }: Member) => call.expire('key'),
};
type Operation = keyof typeof EVICT;

const tagged = (redis = server.url) =>
  fleetOptions(server, { ...ENDLESS_LEASE, redis, defaults: { tags: 'tag' } });

describe.each(Object.keys(EVICT) as Operation[])('%s in another process', (operation) => {
  /** A load in `a` has read `row`; `b` updates it and evicts. */
  async function overtakeLoad(notice: 'heard' | 'lost', row: string | null = 'old') {
    const options = tagged();
    await boot([a], options);
    await boot([b], notice === 'heard' ? options : { ...options, redis: urlAs(server, 'mute') });
    await a.call.setRow(row);
    const load = await beginLoad(a, 'key');
    await each([a, b], (call) => call.setRow('new'));
    await EVICT[operation](b);
    return load;
  }

  it.each(['heard', 'lost'] as const)(
    'keeps a load in flight from storing the old row, with its notice %s',
    async (notice) => {
      const { answer } = await overtakeLoad(notice);

      await a.call.finishLoads();

      expect(await answer).toEqual(['old']);
      expect(await b.call.peek('key')).toBeUndefined();
      expect(await each([a, b], (call) => call.read('key'))).toEqual([['new'], ['new']]);
    },
  );

  // With the notice lost, nothing but the join rule stands between the late call and the old row.
  it.each([
    ['the old row', 'old'],
    ['a 404', null],
  ])('keeps a later call that joined that load from taking %s', async (_, row) => {
    await overtakeLoad('lost', row);
    const late = a.call.read('key');
    await reaches([a], 'waits', 1);
    expect(await total([a], 'loads')).toBe(1);

    await a.call.finishLoads();

    expect(await late).toEqual(['new']);
  });
});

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

describe('100,000 one-off keys and tags', () => {
  it("leave only the fleet's own keys in Redis without an expiry, and nothing in the process", async () => {
    const own = await startServer();
    await boot([a], fleetOptions(own, ENDLESS_LEASE));

    const heapBefore = await a.call.readOneOffs(0, 10_000);
    const heapAfter = await a.call.readOneOffs(10_000, 100_000);

    const [, keys, expiring] = /keys=(\d+),expires=(\d+)/.exec(await own.admin.info('keyspace'))!;
    expect(Number(keys)).toBeGreaterThanOrEqual(200_000);
    // The ledger, and the record of evictions.
    expect(Number(keys) - Number(expiring)).toBeLessThanOrEqual(2);
    // To remember a key at all would cost more than this.
    expect((heapAfter - heapBefore) / 90_000).toBeLessThan(40);
  }, 300_000);
});
