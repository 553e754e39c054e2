import { beforeAll, expect, jest, test } from '@jest/globals';
import { NOTES_KEPT_FOR } from '../../lib/store/redis/ledgers.js';
import { TRIM } from '../../lib/store/redis/scripts/ledger.js';
import { read, start } from '../outage/helpers.js';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { gate, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';

/** As the manual states it. */
const LEDGER_BYTES = 3_000_000;

let redis: RedisServer;
beforeAll(async () => void (redis = await RedisServer.start()));

const tags = (length: number, stem = 'row') => Array.from({ length }, (_, at) => `${stem}:${at}`);

async function setUp(server = redis, options = {}) {
  const namespace = uniqueNamespace();
  const app = await start(server.url, { ...PATIENT, namespace, ...options });
  const [key, { admin }] = [`${namespace}:{0}:ledger`, server];
  /** As if a minute had passed. */
  const age = `
    local pairs = redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
    for at = 1, #pairs, 2 do
      local score = tonumber(pairs[at + 1])
      local isTime = pairs[at] ~= 'keep' and pairs[at] ~= 'epoch'
      if isTime then redis.call('ZADD', KEYS[1], score + (score > 0 and -6e7 or 6e7), pairs[at]) end
    end`;
  const timers = jest.spyOn(globalThis, 'setTimeout');
  onCleanUp(() => timers.mockRestore());
  const trims = () => timers.mock.calls.filter(([, delay]) => delay === NOTES_KEPT_FOR);
  const notes = () => admin.zcount(key, 0, '+inf');
  return {
    app,
    key,
    /** Fires the timer that drops old notes, and gives how many are left. */
    async trim() {
      const { length } = trims();
      trims().at(-1)![0]();
      await until(async () => trims().length > length || (await notes()) === 0);
      return notes();
    },
    passMinute: () => admin.eval(age, 1, key),
  };
}

test('a flood of evictions pushes no entry out, and only the loads that it overlaps go unstored', async () => {
  const small = await RedisServer.start({
    config: ['maxmemory 7mb', 'maxmemory-policy volatile-lru'],
  });
  // No notices, which a process that is busy evicting would leave in Redis's memory.
  await small.admin.call('acl', 'setuser', 'default', '-publish');
  const { app, key } = await setUp(small);
  await times(100, (index) => read(app, `kept-${index}`, 'x'.repeat(1_000)));
  const slow = gate<string>();
  const overlapped = app.cache.getOrLoad('overlapped', slow.pass);
  await slow.reached;

  for (let part = 0; part < 30; part++) await app.cache.evictTags(tags(2_000, `part-${part}`));
  slow.open('loaded');

  expect(await overlapped).toBe('loaded');
  expect(await small.admin.memory('USAGE', key, 'SAMPLES', 0)).toBeLessThan(LEDGER_BYTES);
  expect(await small.admin.keys('*:entry')).toHaveLength(100);
  await read(app, 'later', 'stored');
  expect(await read(app, 'later', 'loaded again')).toBe('stored');
});

test('old notes go though nothing is evicted or loaded, also from a Redis that is full', async () => {
  const { app, trim, passMinute } = await setUp();
  onCleanUp(() => redis.admin.config('SET', 'maxmemory', 0));
  await app.cache.evictTags(tags(50));
  expect(await trim()).toBe(50);

  await passMinute();
  await redis.admin.config('SET', 'maxmemory', 1);
  expect(await trim()).toBe(0);
});

test('notes are kept while a slow load runs, and not afterwards', async () => {
  const { app, key, trim, passMinute } = await setUp(redis, { lock: { lease: 900 } });
  const slow = gate<string>();
  const call = app.cache.getOrLoad('report', slow.pass, { loadTimeout: '1d' });
  await slow.reached;
  await app.cache.evictTags(tags(50));
  await passMinute();
  const renewedAt = async () => -Number(await redis.admin.zscore(key, 'held')) / 1_000;
  await until(async () => (await renewedAt()) > Date.now() - 30_000);
  expect(await trim()).toBe(50);

  slow.open('done');
  await call;
  await passMinute();
  expect(await trim()).toBe(0);
});

test('notes are kept for `settleTime`', async () => {
  const { app, trim, passMinute } = await setUp(redis, { settleTime: '90s' });
  await app.cache.evict('key');
  await passMinute();
  expect(await trim()).toBe(1);
  await passMinute();
  expect(await trim()).toBe(0);
});

test('a load that is older than a dropped note is not stored', async () => {
  const { app, key, trim } = await setUp(redis, { lock: { lease: '30s' } });
  const slow = gate<string>();
  const early = app.cache.getOrLoad('row', slow.pass, { resultTags: () => ['row:1'] });
  await slow.reached;
  await app.cache.evictTags('row:1');
  // As if the load's process had been blocked for longer than notes are kept.
  await redis.admin.eval(TRIM.source, 1, key, 0);
  expect(await trim()).toBe(0);
  slow.open('old');

  expect([await early, await read(app, 'row', 'new')]).toEqual(['old', 'new']);
});

test('a new ledger has the members without which earlier releases begin it anew', async () => {
  const { app, key } = await setUp();
  await app.cache.clear();
  expect(await redis.admin.zmscore(key, 'epoch', 'floor', 'last', 'keep')).not.toContain(null);
});

test('a lease is renewed with no complaint while Redis is full', async () => {
  const { app, key } = await setUp(redis, { lock: { lease: 900 } });
  onCleanUp(() => redis.admin.config('SET', 'maxmemory', 0));
  const slow = gate<string>();
  const call = app.cache.getOrLoad('report', slow.pass, { tags: 'reports' });
  await slow.reached;
  await redis.admin.config('SET', 'maxmemory', 1);
  await read(app, 'cold', 1);
  const renewedAt = () => redis.admin.zscore(key, 'held');
  for (let renewals = 0; renewals < 3; renewals++) {
    const last = await renewedAt();
    await until(async () => (await renewedAt()) !== last);
  }
  slow.open('done');
  await call;
  expect(app.eventsOf('error').filter(({ phase }) => phase === 'lock')).toEqual([]);
});

test('`clear` leaves no stamp of entries that never expire', async () => {
  const { app, key } = await setUp();
  const policy = { strategy: 'logical-expire', staleTtl: Infinity, tags: ['tag'] } as const;
  await app.cache.getOrLoad('outer', () => read(app, 'inner', 1, policy), policy);
  const kinds = async () =>
    (await redis.admin.keys(key.replace(/\{.*/, '*'))).map((each) => each.split(':').at(-1));
  expect(await kinds()).toEqual(expect.arrayContaining(['entry', 'stamp', 'tag']));

  await app.cache.clear();
  expect((await kinds()).sort()).toEqual(['fleet', 'ledger']);
});
