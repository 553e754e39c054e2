import { beforeAll, describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import pg from 'pg';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { readSettings } from '../../sample-app/settings.js';
import { times, until } from '../support/async.js';
import { PostgresServer } from '../support/postgres-server.js';
import { startOneShard } from '../support/topologies.js';
import { run, serve } from './program.js';

const SLOW = 240_000;
const APP = 'sample-app/main.ts';
const DEMO = 'sample-app/demo/main.ts';

let postgres: PostgresServer;

beforeAll(async () => {
  postgres = await PostgresServer.start();
});

const some = expect.stringMatching(/^[1-9]/);
const any = expect.any(String);

/** Each row is a label, and the queries, peak, misses and refusals of a run with no failure. */
async function expectFullRun(env: NodeJS.ProcessEnv, fleet: string, lastRows: unknown[] = []) {
  const processes = String(parseInt(fleet));
  const settings = { MAX_CONCURRENT_LOADS: '2', ...env };
  const demo = run([DEMO, '--requests', '30', '--processes', processes], settings);
  expect([await demo.exited, demo.output()]).toEqual([0, expect.stringContaining(fleet)]);
  const row = /^ {2}(\S.*?) {2,}(\d+) +(\d+) +(\S+)(?: +(?:\d+ ms|-)){2} +(\d+) +0$/gm;
  const rows = [...demo.output().matchAll(row)].map((match) => match.slice(1));
  expect(rows).toEqual([
    ['unguarded', '30', some, '-', '0'],
    ['mutex', '1', '1', some, '0'],
    ['logical-expire', '1', '1', '0', '0'],
    ['no limit', '30', some, '30', '0'],
    ['maxConcurrentLoads: 2', '30', '2', '30', '0'],
    ['the same, @HotCacheMany', some, some, '30', '0'],
    ['unguarded', '30', some, '-', '0'],
    ['knownIds', any, any, '30', any],
    ...lastRows,
  ]);
  const prices =
    /^ {2}ttl only +(\d+) +\1 +(\d+) +\2 +-\n {2}followed +\1 +(\d+) +\2 +\d+ +\d+ ms$/m;
  const [, before, , after] = prices.exec(demo.output()) ?? [];
  expect(Number(after)).toBe(Number(before) + 100);
  const [batched, knownIds] = [rows[5]!, rows[7]!];
  expect(Number(batched[1])).toBeLessThan(30);
  expect(Number(knownIds[1]) + Number(knownIds[4])).toBe(30);
  expect(demo.signalGroup(0)).toBe(false);
  return demo.output();
}

/** The directory of the server whose URL the app printed. */
async function databaseFiles(output: string) {
  const sql = new pg.Client(/postgres:\/\/\S+/.exec(output)![0]);
  await sql.connect();
  const { rows } = await sql.query('SHOW data_directory').finally(() => sql.end());
  expect(existsSync(rows[0].data_directory)).toBe(true);
  return rows[0].data_directory as string;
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
    const app = await serve(APP);
    const files = await databaseFiles(app.output());
    expect(await (await fetch(`${app.origin}/sale/1`)).json()).toMatchObject({ id: 1 });
    expect(await (await fetch(app.origin)).text()).toContain('Cache failures, live');
    const spare = connect(Number(new URL(app.origin).port), '127.0.0.1').on('error', () => {});
    await once(spare, 'connect');

    app.signal('SIGTERM');

    expect(await app.exited).toBe('SIGTERM');
    expect(app.output()).not.toMatch(/error/i);
    await until(() => !existsSync(files));
  },
  SLOW,
);

it(
  'a temporary PostgreSQL ends with its program, even if that is killed',
  async () => {
    const app = run(['test/sample-app/postgres-owner.ts']);
    await app.printed(/postgres:.*\n/);
    const files = await databaseFiles(app.output());

    app.signalGroup('SIGKILL');

    await until(() => !existsSync(files));
    await expect(databaseFiles(app.output())).rejects.toThrow('ECONNREFUSED');
  },
  SLOW,
);

describe('the app, given a DATABASE_URL,', () => {
  const withPassword = () => postgres.url.replace('postgres@', 'postgres:secret@');

  it(
    'waits for a server that is away, names each outage once, and recovers by itself',
    async () => {
      const outage = new RegExp(
        `PostgreSQL at 127.0.0.1:${postgres.port} does not answer \\(.+\\)`,
        'g',
      );
      await postgres.kill();
      const app = run([APP], { DATABASE_URL: withPassword() });
      await app.printed(/Waiting for it. Start it, or correct DATABASE_URL/);
      expect(app.output()).not.toContain('Open http');
      await postgres.restart();
      const [, origin] = await app.printed(/Open (http:\S+) /);
      const get = async (path: string) => (await fetch(origin + path)).json();
      expect(await get('/products/7')).toMatchObject({ id: 7 });
      expect(app.output().match(outage)).toHaveLength(1);

      await postgres.kill();
      const cached = await get('/sale/2');
      const others = await times(5, (n) => get(`/products/${n + 10}`));
      const status = await get('/status');
      await postgres.restart();

      expect(cached).toMatchObject({ id: 2 });
      expect(others).toMatchObject(
        Array(5).fill({ statusCode: 503, code: 'DATABASE_UNAVAILABLE' }),
      );
      expect(status).toMatchObject({ trouble: 'database' });
      expect(await get('/products/10')).toMatchObject({ id: 10 });
      await app.printed(/PostgreSQL answers again\./);
      expect(app.output().match(outage)).toHaveLength(2);
      expect(app.output() + JSON.stringify(status)).not.toContain('secret');
    },
    SLOW,
  );

  it(
    'ends, and says why, if the server turns it down',
    async () => {
      const app = run([APP], { DATABASE_URL: withPassword().replace('/postgres?', '/typo?') });
      expect(await app.exited).toBe(1);
      expect(app.output()).toContain('database "typo" does not exist. Check DATABASE_URL');
      expect(app.output()).not.toContain('secret');
    },
    SLOW,
  );
});

describe('the demo', () => {
  it(
    'kills only a Redis that it started, and goes on without it',
    async () => {
      await expectFullRun(
        { MAX_LOADS_IN_OUTAGE: '1' },
        `2 app processes on a ${redisBinary()} started for this run`,
        [
          ['seen before: outageTtl', '0', '0', '0', '0'],
          ['new: maxLoadsInOutage: 1', '30', expect.stringMatching(/^[12]$/), '30', '0'],
        ],
      );
    },
    SLOW,
  );

  it(
    'runs one process if it is told to use no Redis, and says so',
    async () => {
      await expectFullRun({ DATABASE_URL: postgres.url, REDIS_URL: 'in-process' }, '1 app process');
    },
    SLOW,
  );

  it(
    'stops its Redis and its app processes when it is interrupted',
    async () => {
      const demo = run([DEMO, '--processes', '1'], { DATABASE_URL: postgres.url });
      await demo.printed(/1 app process on a .* started for this run[^]*Stampede/);

      // To the demo alone. Ctrl-C reaches the children too, which is the easier case.
      demo.signal('SIGINT');

      expect(await demo.exited).toBe(130);
      expect(demo.signalGroup(0)).toBe(false);
    },
    SLOW,
  );
});

it(
  'the demo runs on a PostgreSQL server and a one-shard cluster given as a plain URL',
  async () => {
    const shard = await startOneShard();
    const env = { DATABASE_URL: postgres.url, REDIS_URL: shard.url };

    // The demo spares what is in the user's Redis, even in the namespace that is set.
    const mine = 'flash-sale:{mine}:entry';
    await shard.admin.set(mine, 'mine');
    const demoEnv = { ...env, CACHE_NAMESPACE: 'flash-sale' };
    const output = await expectFullRun(demoEnv, '1 app process on the Redis at REDIS_URL');
    expect(output).not.toMatch(/warn|error/i);
    expect(await shard.admin.keys('*:entry')).toEqual([mine]);
    expect(await shard.admin.get(mine)).toBe('mine');
  },
  SLOW,
);
