import { beforeAll, expect, jest, test } from '@jest/globals';
import { NOTES_KEPT_FOR } from '../../lib/store/store.interface.js';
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
  return {
    app,
    key,
    notes: () => admin.zcount(key, 0, '+inf'),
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
  const { app, notes, passMinute } = await setUp();
  const timers = jest.spyOn(globalThis, 'setTimeout');
  onCleanUp(() => (timers.mockRestore(), redis.admin.config('SET', 'maxmemory', 0)));
  const trims = () => timers.mock.calls.filter(([, delay]) => delay === NOTES_KEPT_FOR);
  await app.cache.evictTags(tags(50));
  trims()[0]![0]();
  await until(() => trims().length === 2);
  expect(await notes()).toBe(50);

  await passMinute();
  await redis.admin.config('SET', 'maxmemory', 1);
  trims()[1]![0]();
  await until(async () => (await notes()) === 0);
});

test('notes are kept while a load with a long `loadTimeout` runs, and not afterwards', async () => {
  const { app, key, notes, passMinute } = await setUp(redis, { lock: { lease: 900 } });
  const slow = gate<string>();
  const call = app.cache.getOrLoad('report', slow.pass, { loadTimeout: '1d' });
  await slow.reached;
  await app.cache.evictTags(tags(50));
  await passMinute();
  // Its next renewal asks again.
  await until(async () => -Number(await redis.admin.zscore(key, 'ends')) > Date.now() * 1_000);
  await app.cache.evictTags('another');
  expect(await notes()).toBe(51);

  slow.open('done');
  await call;
  await passMinute();
  await app.cache.evictTags('one more');
  expect(await notes()).toBe(1);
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
