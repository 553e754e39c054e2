// The release and this code on one Redis, as in a rolling deploy. Run by `npm run test:mixed`.
import { afterEach, beforeAll, describe, expect, test } from '@jest/globals';
import type { CacheGuardOptions, CachePolicy } from 'nestjs-cache-guard';
import { PATIENT } from '../support/app.js';
import { rejection, times, until } from '../support/async.js';
import { startWorker, type Worker } from '../support/fleet.js';
import { RedisServer } from '../support/redis-server.js';
import { buildRelease, releasedAcl } from './release.js';
import type { Commands, Span } from './worker.js';

type Member = Worker<Commands>;
type Version = 'release' | 'new code';

const DIRECTIONS: [Version, Version][] = [
  ['release', 'new code'],
  ['new code', 'release'],
];
const SHORT_LEASE = { lock: { lease: 200 } };
const TAGGED = { tags: ['products'] };
const EVICTIONS: [string, (member: Member) => Promise<unknown>][] = [
  ['evict', ({ call }) => call.evict('a')],
  ['expire', ({ call }) => call.expire('a')],
  ['set', ({ call }) => call.set('a', 'new', TAGGED)],
  ['evictTags', ({ call }) => call.evictTags('products')],
  ['clear', ({ call }) => call.clear()],
];

let server: RedisServer;
let start: (version: Version) => Promise<Member>;
let pool: Record<Version, Member[]>;
let opened: Member[] = [];

beforeAll(async () => {
  const LIBRARY = buildRelease();
  start = (version) =>
    startWorker(new URL('worker.ts', import.meta.url), version === 'release' ? { LIBRARY } : {});
  server = await RedisServer.start();
  await server.admin.acl('SETUSER', 'shop', ...releasedAcl());
  const pair = (version: Version) => times(2, () => start(version));
  const [released, current] = await Promise.all([pair('release'), pair('new code')]);
  pool = { release: released, 'new code': current };
}, 180_000);

afterEach(async () => {
  const members = opened.splice(0);
  for (const member of members) member.thaw();
  await Promise.all(members.map(({ call }) => call.close()));
  await server.admin.flushall();
  // ioredis names itself with CLIENT SETINFO, and goes on if it may not.
  const denials = ((await server.admin.acl('LOG')) as string[][]).map((fields) =>
    String(fields[fields.indexOf('object') + 1]),
  );
  await server.admin.acl('LOG', 'RESET');
  expect(denials.filter((command) => !command.startsWith('client'))).toEqual([]);
});

const stored = (kind: string) => server.admin.get(`shop:{a}:${kind}`);
const isHolding = ({ call }: Member) => until(() => call.holding());
const isWaiting = ({ call }: Member, calls = 1) =>
  until(async () => (await call.count('wait')) >= calls);

function mostAtOnce(spans: Span[]) {
  return Math.max(
    ...spans.map(([at]) => spans.filter(([from, to]) => from <= at && at < to).length),
  );
}

describe.each([
  ['with every permission', ''],
  ['under the released ACL', 'shop:secret@'],
])('%s', (_, credentials) => {
  // Lapsed leases take time, so they are tried only under the ACL, which is the harder case.
  const leases = credentials ? ['holds', 'has lapsed'] : ['holds'];

  function open({ call }: Member, options: Partial<CacheGuardOptions> = {}) {
    const redis = server.url.replace('//', `//${credentials}`);
    return call.open({ ...PATIENT, redis, namespace: 'shop', defaults: { ttl: '1h' }, ...options });
  }

  /** A new application for each version named, each in a process of its own. */
  async function fleet(versions: Version[], options?: Partial<CacheGuardOptions>) {
    const free = { release: [...pool.release], 'new code': [...pool['new code']] };
    opened = versions.map((version) => free[version].shift()!);
    await Promise.all(opened.map((member) => open(member, options)));
    return [...opened] as [Member, Member, ...Member[]];
  }

  describe.each(DIRECTIONS)('first the %s, then the %s', (first, second) => {
    test('entries open, under the same keys', async () => {
      const [{ call: writer }, { call: reader }] = await fleet([first, second]);
      expect([await writer.isRelease(), await reader.isRelease()]).toEqual(
        [first, second].map((version) => version === 'release'),
      );
      const rich = { at: new Date(5), big: 2n ** 70n, map: new Map([[1, new Set(['é\n'])]]) };
      const cases: [key: string, row: unknown, policy?: object][] = [
        ['rich', rich],
        ['null', null],
        ['undefined', undefined],
        ['tagged', 1, TAGGED],
        ['scoped', 2, { scope: 'acme' }],
        ['k'.repeat(300), 3],
        ['~}', 4],
      ];
      for (const [key, row, policy] of cases) {
        const written = await writer.get(key, row, policy);
        expect(await reader.get(key, 'a miss', policy)).toEqual(written);
      }
      for (const query of [7, 'q'.repeat(300), rich, [undefined, { b: 1, a: 2 }]]) {
        await writer.search(query, 'found');
        expect(await reader.search(query, 'a miss')).toBe('found');
      }
      await rejection(writer.getMissing('missing'));
      expect(await rejection(reader.get('missing', 'a miss'))).toMatchObject({
        name: 'NotFoundException',
        message: 'No such row',
      });
      await writer.expire('tagged');
      expect(await reader.peek('tagged')).toEqual({ value: 1, stale: true });
      expect([...(await writer.warnings()), ...(await reader.warnings())]).toEqual([]);
    });

    test.each<[string, CachePolicy]>([
      ['cold', {}],
      ['cold', { strategy: 'logical-expire', ...TAGGED }],
      ['expired', TAGGED],
    ])('a stampede on a key that is %s is one load, with %j', async (state, policy) => {
      const [loader, ...others] = await fleet([first, second, first, second]);
      if (state === 'expired') {
        await loader.call.set('a', 'old', policy);
        await loader.call.expire('a');
      }
      const own = loader.call.getHeld('a', 'one load', policy);
      await isHolding(loader);
      const calls = others.map(({ call }) => times(20, () => call.get('a', 'another', policy)));
      await Promise.all(others.map((member) => isWaiting(member, 20)));
      await loader.call.finish();
      expect((await Promise.all([own, ...calls])).flat()).toEqual(Array(61).fill('one load'));
    });

    describe.each(EVICTIONS)('%s', (_, evict) => {
      test('wins over a stored entry, and over its copy in memory', async () => {
        const [{ call }, writer] = await fleet([first, second]);
        const policy = { ...TAGGED, memoryTtl: '1h' };
        await call.get('a', 'old', policy);
        expect(await call.get('a', 'a miss', policy)).toBe('old');
        await evict(writer);
        expect(await writer.call.get('a', 'new', TAGGED)).toBe('new');
        await until(async () => (await call.get('a', 'new', policy)) === 'new');
      });

      const cases = leases.flatMap((lease) => ['a cold', 'an expired'].map((key) => [key, lease]));
      test.each(cases)('wins over a load of %s key, whose lease %s', async (state, lease) => {
        const lapses = lease === 'has lapsed';
        const [loader, writer] = await fleet([first, second], lapses ? SHORT_LEASE : {});
        if (state === 'an expired') {
          await loader.call.set('a', 'older', TAGGED);
          await loader.call.expire('a');
        }
        const load = loader.call.getHeld('a', 'old', TAGGED);
        await isHolding(loader);
        if (lapses) {
          loader.freeze();
          await until(async () => (await stored('load')) === null);
        }
        await evict(writer);
        loader.thaw();
        await loader.call.finish();
        await load;
        for (const { call } of [writer, loader])
          expect(await call.get('a', 'new', TAGGED)).toBe('new');
      });
    });

    test('a call that begins after an eviction does not take the load before it', async () => {
      const [loader, waiter] = await fleet([first, second]);
      const load = loader.call.getHeld('a', 'old', TAGGED);
      await isHolding(loader);
      await waiter.call.evictTags('products');
      const late = waiter.call.get('a', 'new', TAGGED);
      await until(() => waiter.call.count('miss'));
      await loader.call.finish();
      expect(await Promise.all([load, late])).toEqual(['old', 'new']);
    });

    test('a load that fails is taken over', async () => {
      const [loader, waiter] = await fleet([first, second], { lock: { lease: '1h' } });
      const failure = rejection(loader.call.getHeld('a', 'none'));
      await isHolding(loader);
      const call = waiter.call.get('a', 'taken over');
      await isWaiting(waiter);
      await loader.call.fail();
      expect(await call).toBe('taken over');
      expect((await failure).message).toBe('The database is down.');
    });

    if (leases.includes('has lapsed')) {
      test('a killed loader is taken over, with its slot', async () => {
        const options = { lock: { lease: 500 }, maxConcurrentLoads: 1 };
        const [[waiter], loader] = await Promise.all([fleet([second], options), start(first)]);
        await open(loader, options);
        const lost = rejection(loader.call.getHeld('a', 'none'));
        await isHolding(loader);
        const call = waiter.call.get('a', 'taken over');
        await until(() => waiter.call.count('miss'));
        await Promise.all([loader.kill(), lost]);
        expect(await call).toBe('taken over');
        expect(await waiter.call.get('a', 'a miss')).toBe('taken over');
      });
    }

    test("a user's lock excludes, and passes to the one that waits", async () => {
      const [holder, waiter] = await fleet([first, second], { lock: { lease: '1h' } });
      const work = holder.call.holdLock('a');
      await isHolding(holder);
      expect(await waiter.call.isFree('a')).toBe(false);
      const next = waiter.call.holdLock('a');
      await until(async () => (await stored('lock'))!.endsWith('+'));
      expect(await waiter.call.holding()).toBe(0);
      await Promise.all([holder.call.finish(), work, isHolding(waiter)]);
      expect(await holder.call.isFree('a')).toBe(false);
      await Promise.all([waiter.call.finish(), next]);
      expect(await holder.call.isFree('a')).toBe(true);
    });

    test('the last slot passes to the one that waits', async () => {
      const options = { maxConcurrentLoads: 1, lock: { lease: '1h' } };
      const [holder, waiter] = await fleet([first, second], options);
      const load = holder.call.getHeld('a', 1);
      await isHolding(holder);
      const next = waiter.call.get('b', 2);
      await isWaiting(waiter);
      expect(await waiter.call.count('load')).toBe(0);
      await holder.call.finish();
      expect(await Promise.all([load, next])).toEqual([1, 2]);
    });
  });

  test('four processes work under one lock, one at a time', async () => {
    const members = await fleet(DIRECTIONS.flat(), { lock: { lease: '1h' } });
    const spans = (await Promise.all(members.map(({ call }) => call.workUnderLock('a', 5)))).flat();
    expect([spans.length, mostAtOnce(spans)]).toEqual([20, 1]);
  });

  test('four processes load each key once, within one limit', async () => {
    const members = await fleet(DIRECTIONS.flat(), {
      maxConcurrentLoads: 3,
      lock: { lease: '1h' },
    });
    const loads = members.map(({ call }, index) => call.loadKeys(`${index >> 1}-`, 30));
    const spans = (await Promise.all(loads)).flat();
    expect(spans).toHaveLength(60);
    expect(mostAtOnce(spans)).toBeLessThanOrEqual(3);
  });

  test('the release reads the placeholder of a killed or slow loader as a miss', async () => {
    const [loader, { call: release }] = await fleet(['new code', 'release'], SHORT_LEASE);
    const load = loader.call.getHeld('a', 'slow');
    await isHolding(loader);
    loader.freeze();
    await until(async () => (await stored('load')) === null);
    expect(await stored('entry')).toContain('|not-found|');

    const lenient = { strategy: 'logical-expire', staleTtl: Infinity } as const;
    expect(await release.peek('a', lenient)).toBeUndefined();
    expect(await release.get('a', 'taken over', lenient)).toBe('taken over');
    expect(await release.count('error')).toBe(0);
    loader.thaw();
    await Promise.all([loader.call.finish(), load]);
    expect(await release.get('a', 'a miss')).toBe('taken over');
  });

  describe('an entry with a version', () => {
    const VERSIONED = { ...TAGGED, version: 2 };

    test("is a miss for the release, and the release's is one for it", async () => {
      const [{ call: current }, { call: release }] = await fleet(['new code', 'release']);
      await current.get('a', 'new shape', { version: 2 });
      expect(await release.peek('a')).toBeUndefined();
      expect(await release.get('a', 'old shape', { strategy: 'logical-expire' })).toBe('old shape');
      expect(await release.get('a', 'a miss')).toBe('old shape');
      expect(await current.get('a', 'new shape', { version: 2 })).toBe('new shape');
      expect(await release.count('error')).toBe(0);
    });

    test.each(EVICTIONS)("goes with either side's %s", async (_, evict) => {
      const [current, release] = await fleet(['new code', 'release']);
      for (const writer of [release, current]) {
        await current.call.set('a', 'old', VERSIONED);
        expect(await current.call.get('a', 'a miss', VERSIONED)).toBe('old');
        await evict(writer);
        expect(await current.call.get('a', 'new', VERSIONED)).toBe('new');
      }
    });
  });
});
