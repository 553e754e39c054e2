import { beforeAll, describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import { connect } from 'node:net';
import { startEmbeddedPostgres } from '../../sample-app/database/embedded-postgres.js';
import { readSettings } from '../../sample-app/settings.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { startOneShard } from '../support/topologies.js';
import { run, serve } from './program.js';
import { startShop } from './shop.js';

const SLOW = 240_000;
const DEMO = 'sample-app/demo/main.ts';

async function expectFullRun(env: NodeJS.ProcessEnv, fleet: string) {
  const settings = { MAX_CONCURRENT_LOADS: '2', ...env };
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
  return demo.output();
}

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

  it(
    "runs three processes on the user's Redis, and spares what is there",
    async () => {
      const redis = await RedisServer.start();
      const mine = 'flash-sale:{product:1}:entry';
      await redis.admin.set(mine, 'mine');
      const env = { DATABASE_URL, REDIS_URL: redis.url, CACHE_NAMESPACE: 'flash-sale' };
      await expectFullRun(env, '3 app processes on the Redis at REDIS_URL');
      expect(await redis.admin.get(mine)).toBe('mine');
      expect(await redis.admin.keys('*:entry')).toEqual([mine]);
    },
    SLOW,
  );

  it(
    'runs one process where there is no Redis, and says so',
    async () => {
      await expectFullRun({ DATABASE_URL, PATH: '', REDIS_SERVER: '' }, '1 app process');
    },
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

it(
  'the demo and the app run on a PostgreSQL server and a one-shard cluster given as a plain URL',
  async () => {
    const [postgres, shard] = await Promise.all([PostgresServer.start(), startOneShard()]);
    const env = { DATABASE_URL: postgres.url, REDIS_URL: shard.url };

    const output = await expectFullRun(env, '3 app processes on the Redis at REDIS_URL');
    expect(output).not.toMatch(/warn|error/i);
    expect(await shard.admin.keys('*:entry')).toEqual([]);

    // The boot reads three keys in one tick, a list has a tag, and a write evicts several slots.
    const shop = await startShop(env);
    const paths = ['/sale/2', '/products/2', '/products?category=games'];
    const prices = async () => {
      const answers = await Promise.all(paths.map(shop.get));
      return answers.map(({ body }) => [body].flat()[0].priceCents);
    };
    await prices();
    await shop.send('PUT', '/products/2/price', { priceCents: 5 });
    expect(await prices()).toEqual([5, 5, 5]);

    const sql = await postgres.client();
    const { rowCount } = await sql.query('UPDATE cache_guard_sample_products SET price_cents = 6');
    expect(rowCount).toBe(500);
    expect(await prices()).toEqual([5, 5, 5]);
  },
  SLOW,
);
