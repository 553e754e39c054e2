import { beforeAll, describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import { connect } from 'node:net';
import { startEmbeddedPostgres } from '../../sample-app/database/embedded-postgres.js';
import { readSettings } from '../../sample-app/settings.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { run, serve } from './program.js';

const SLOW = 240_000;
const DEMO = 'sample-app/demo/main.ts';

describe('settings', () => {
  it('take an empty variable as unset', () => {
    expect(readSettings({ PORT: '', REDIS_URL: '' })).toEqual(readSettings({}));
  });

  it.each([
    ['PORT', '70000'],
    ['QUERY_LATENCY_MS', 'slow'],
    ['MAX_CONCURRENT_LOADS', '0'],
    ['DATABASE_URL', 'mysql://user:secret@127.0.0.1/shop'],
  ])('name a bad %s, and do not print it', (name, value) => {
    expect(() => readSettings({ [name]: value })).toThrow(name);
    expect(() => readSettings({ [name]: value })).not.toThrow('secret');
  });
});

it(
  'the app serves with no server set up, and stops on a signal with a connection open',
  async () => {
    const app = await serve('sample-app/main.ts');
    expect(app.output()).toContain('database: embedded, cache: in-process');
    expect(await (await fetch(`${app.origin}/sale/1`)).json()).toMatchObject({ id: 1 });
    expect(await (await fetch(app.origin)).text()).toContain('Cache failures, live');
    const spare = connect(Number(new URL(app.origin).port), '127.0.0.1').on('error', () => {});
    await once(spare, 'connect');

    app.signal('SIGTERM');

    expect(await app.exited).toBe('SIGTERM');
    expect(app.output()).not.toMatch(/error/i);
  },
  SLOW,
);

describe('the demo', () => {
  // One database for all runs: an embedded one takes seconds to start.
  let DATABASE_URL: string;
  beforeAll(async () => {
    const postgres = await startEmbeddedPostgres();
    onCleanUp(() => postgres.stop());
    DATABASE_URL = postgres.url;
  }, SLOW);

  async function expectFullRun(env: NodeJS.ProcessEnv, fleet: string) {
    const settings = { DATABASE_URL, MAX_CONCURRENT_LOADS: '2', ...env };
    const demo = run([DEMO, '--requests', '30'], settings);
    expect([await demo.exited, demo.output()]).toEqual([0, expect.stringContaining(fleet)]);
    const rows = demo.output().matchAll(/^ {2}(\S.*?) +(\d+) +(\d+) +(\S+) +\d+ ms +\d+ ms +0$/gm);
    const some = expect.stringMatching(/^[1-9]/);
    expect([...rows].map((row) => row.slice(1))).toEqual([
      ['unguarded', '30', some, '-'],
      ['mutex', '1', '1', some],
      ['logical-expire', '1', '1', '0'],
      ['no limit', '30', some, '30'],
      ['maxConcurrentLoads: 2', '30', '2', '30'],
    ]);
    expect(demo.signalGroup(0)).toBe(false);
  }

  it(
    "runs three processes on the user's Redis, and spares what is there",
    async () => {
      const redis = await RedisServer.start();
      const mine = 'flash-sale:{product:1}:entry';
      await redis.admin.set(mine, 'mine');
      const env = { REDIS_URL: redis.url, CACHE_NAMESPACE: 'flash-sale' };
      await expectFullRun(env, '3 app processes on the Redis at REDIS_URL');
      expect(await redis.admin.get(mine)).toBe('mine');
      expect(await redis.admin.keys('*:entry')).toEqual([mine]);
    },
    SLOW,
  );

  it(
    'runs one process where there is no Redis, and says so',
    () => expectFullRun({ PATH: '', REDIS_SERVER: '' }, '1 app process'),
    SLOW,
  );

  it(
    'stops its Redis and its app processes when it is interrupted',
    async () => {
      const demo = run([DEMO], { DATABASE_URL });
      await demo.printed(/3 app processes on a .* started for this run[^]*Stampede/);

      // To the demo alone. Ctrl-C reaches the children too, which is the easier case.
      demo.signal('SIGINT');

      expect(await demo.exited).toBe(130);
      expect(demo.signalGroup(0)).toBe(false);
    },
    SLOW,
  );
});
