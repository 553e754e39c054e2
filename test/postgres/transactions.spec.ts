import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCacheEvict } from 'nestjs-cache-guard';
import pg from 'pg';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import {
  BLOG,
  connect,
  createDatabase,
  inAnotherRequest,
  type ReaderApp,
  retitle,
  TITLE,
  useServers,
} from './support.js';
import type { Commands } from './worker.js';

const { servers, start } = useServers();

/** A cached read that runs on the connection of whoever calls it. */
const readOn = async (app: ReaderApp, on: pg.Pool | pg.ClientBase, text: string) =>
  Object.values((await app.load(text, async () => (await on.query(text)).rows[0])).value)[0];

it("lets calls hit that were already waiting when a process's first transaction began", async () => {
  const { url } = await createDatabase(servers.postgres);
  const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: 'first-transaction' };
  const { call } = await startWorker<Commands>(new URL('./worker.ts', import.meta.url), env);
  expect(await call.readBesideTransaction(TITLE)).toBe(3);
});

describe('a call inside a transaction', () => {
  it('loses no update of a locked row, in two processes', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: 'locked-rows' };
    const file = new URL('./worker.ts', import.meta.url);
    const workers = await times(2, () => startWorker<Commands>(file, env));
    await Promise.all(
      workers.map(async ({ call }) => {
        for (let done = 0; done < 30; done++) await call.countView();
      }),
    );
    expect(await outside('SELECT views FROM post WHERE id = 1')).toContain('60');
  });

  it('takes part in the checks of SERIALIZABLE', async () => {
    const app = await start();
    const count = 'SELECT count(*)::int FROM comment';
    await readOn(app, app.pool, count);
    const haveRead = [gate(), gate()];
    const removeOne = async (index: number) => {
      const client = await connect(app.url);
      await client.query('BEGIN ISOLATION LEVEL SERIALIZABLE');
      expect(await readOn(app, client, count)).toBe(2);
      void haveRead[index]!.pass();
      await haveRead[1 - index]!.reached;
      await client.query('DELETE FROM comment WHERE id = $1', [index + 1]);
      await client.query('COMMIT');
    };
    const outcomes = await times(2, (index) => removeOne(index).catch((error) => error.code));
    expect(outcomes.sort()).toEqual(['40001', undefined]);
  });

  it('sees one snapshot under REPEATABLE READ', async () => {
    const app = await start(`${BLOG} UPDATE author SET karma = 50`);
    const karma = (on: pg.Pool | pg.Client, id: number) =>
      readOn(app, on, `SELECT karma FROM author WHERE id = ${id}`) as Promise<number>;
    const warm = () => times(2, (index) => karma(app.pool, index + 1));
    await warm();
    const [client, between] = [await connect(app.url), gate()];
    const sum = (async () => {
      await client.query('BEGIN ISOLATION LEVEL REPEATABLE READ');
      const first = await karma(client, 1);
      await between.pass();
      return first + (await karma(client, 2));
    })();
    await until(() => app.eventsOf('bypass').length > 0);
    await app.pool.query('UPDATE author SET karma = karma + CASE id WHEN 1 THEN -30 ELSE 30 END');
    expect(await warm()).toEqual([20, 80]);
    between.open();
    expect(await sum).toBe(100);
  });

  it('waits for no load and no slot, though transactions hold the whole pool', async () => {
    const app = await start(BLOG, { poolSize: 2, maxConcurrentLoads: 1 });
    let [begun, isAsked] = [0, false];
    const inside = times(2, async (index) => {
      const client = await app.pool.connect();
      await client.query('BEGIN');
      begun++;
      await until(() => isAsked);
      const answer = await readOn(
        app,
        client,
        index ? TITLE : 'SELECT name FROM author WHERE id = 1',
      );
      await client.query('COMMIT');
      client.release();
      return answer;
    });
    await until(() => begun === 2);
    const outside = readOn(app, app.pool, TITLE);
    await until(() => app.pool.waitingCount === 1);
    isAsked = true;
    expect([await inside, await outside]).toEqual([['Ann', 'One'], 'One']);
  });

  it('runs uncached from a callback too', async () => {
    const app = await start();
    await readOn(app, app.pool, TITLE);
    const client = await connect(app.url);
    const seen = await new Promise((resolve) =>
      client.query(`BEGIN; ${retitle('Draft')}`, () => resolve(readOn(app, client, TITLE))),
    );
    expect(seen).toBe('Draft');
    expect(app.eventsOf('bypass')).toMatchObject([{ reason: 'transaction' }]);
  });

  it('evicts again when it ends, so that a load in between does not last', async () => {
    const { url } = await createDatabase(servers.postgres);
    const [writer, reader] = [await connect(url), await connect(url)];
    @Injectable()
    class Posts {
      @HotCacheEvict({ key: () => 'title' })
      async retitle(title: string) {
        await writer.query(retitle(title));
      }
    }
    const options = { redis: servers.redis.url, postgres: { url, driver: pg } };
    const { cache, module } = await startApp(options, { providers: [Posts] });
    const load = async () => (await reader.query(TITLE)).rows[0].title;
    const title = () => cache.getOrLoad('title', load, { ttl: '1h', postgres: false });
    let hasWritten = false;
    void writer.query('BEGIN').then(async () => {
      await module.get(Posts).retitle('New');
      hasWritten = true;
    });
    await until(() => hasWritten);
    expect(await title()).toBe('One');
    await writer.query('COMMIT');
    expect(await title()).toBe('New');
  });
});

describe('a call outside', () => {
  it('hits while another request has written in an open transaction', async () => {
    const app = await start();
    await app.title();
    await inAnotherRequest(await connect(app.url), 'BEGIN', retitle('Draft'));
    expect(new Set(await times(1_000, app.title))).toEqual(new Set(['One']));
    expect(app.cache.stats()).toMatchObject({ loads: 1, hits: 1_000 });
  });

  it('shares nothing that it read in a transaction of somebody else', async () => {
    const app = await start();
    const client = await connect(app.url);
    await inAnotherRequest(client, 'BEGIN', retitle('Draft'));
    const answers = await Promise.all([readOn(app, client, TITLE), readOn(app, app.pool, TITLE)]);
    expect(answers).toEqual(['Draft', 'One']);
    expect(app.errors()).toEqual([
      expect.stringContaining('a transaction that the method did not'),
    ]);
  });
});

describe('a transaction that a load begins', () => {
  const inTransaction = async (client: pg.Client, begin: string, between?: () => unknown) => {
    await client.query(begin);
    await between?.();
    const { rows } = await client.query(TITLE);
    await client.query('COMMIT');
    return rows[0].title as string;
  };

  it.each([
    'BEGIN',
    'BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY',
    'START TRANSACTION; SAVEPOINT a',
  ])('is followed: %s', async (begin) => {
    const app = await start();
    const client = await connect(app.url);
    const title = () => app.load('k', () => inTransaction(client, begin));
    await title();
    expect(await title()).toEqual({ value: 'One', ran: false });
    await app.pool.query(retitle('New'));
    expect((await title()).value).toBe('New');
  });

  it('is not stored if a write has overtaken its snapshot', async () => {
    const app = await start();
    const client = await connect(app.url);
    const begin = 'BEGIN ISOLATION LEVEL REPEATABLE READ';
    let step = 'starting';
    const old = app.load('k', () =>
      inTransaction(client, begin, async () => {
        await client.query('SELECT FROM author WHERE id = 1 UNION SELECT');
        step = 'waiting';
        await until(() => step === 'written');
      }),
    );
    await until(() => step === 'waiting');
    await app.pool.query(retitle('New'));
    step = 'written';
    expect((await old).value).toBe('One');
    expect((await app.load('k', () => inTransaction(client, begin))).value).toBe('New');
  });

  it('is not stored if somebody else writes in it', async () => {
    const app = await start();
    const client = await connect(app.url);
    let step = 'starting';
    const draft = app.load('k', async () => {
      await client.query('BEGIN');
      step = 'waiting';
      await until(() => step === 'written');
      const { rows } = await client.query(TITLE);
      await client.query('ROLLBACK');
      return rows[0].title;
    });
    await until(() => step === 'waiting');
    await inAnotherRequest(client, retitle('Draft'));
    step = 'written';
    expect((await draft).value).toBe('Draft');
    expect((await app.load('k', () => inTransaction(client, 'BEGIN'))).value).toBe('One');
  });

  it('is not stored if it takes over an older snapshot', async () => {
    const app = await start();
    const [exporter, client] = [await connect(app.url), await connect(app.url)];
    let id: string | undefined;
    void exporter
      .query('BEGIN ISOLATION LEVEL REPEATABLE READ')
      .then(() => exporter.query('SELECT pg_export_snapshot() AS id'))
      .then(({ rows }) => (id = rows[0].id));
    await until(() => id);
    await app.pool.query(retitle('New'));
    const begin = `BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '${id}'`;
    expect((await app.load('k', () => inTransaction(client, begin))).value).toBe('One');
    expect((await app.load('k', () => inTransaction(client, 'BEGIN'))).value).toBe('New');
  });
});

describe('the driver', () => {
  it('keeps the options that a query object inherits, cached or not', async () => {
    const app = await start();
    const query = Object.assign(Object.create({ rowMode: 'array' }), { text: TITLE });
    const client = await connect(app.url);
    const rows = async () => (await client.query(query)).rows;
    expect([await rows(), (await app.load('k', rows)).value]).toEqual([[['One']], [['One']]]);
  });

  it("keeps the order of a connection's queries, though a load's are held back", async () => {
    const app = await start();
    const client = await connect(app.url);
    let write!: Promise<unknown>;
    const sent = gate();
    const read = app.load('k', () => {
      const rows = client.query(TITLE);
      void sent.pass();
      return rows.then((it) => it.rows[0].title);
    });
    await sent.reached.then(() => void (write = client.query(retitle('New'))));
    expect((await read).value).toBe('One');
    await write;
  });

  it('gives a load the error of a value that cannot be sent, and goes on', async () => {
    const app = await start(BLOG, { poolSize: 1 });
    const value = { toPostgres: () => JSON.parse('{') };
    const bad = app.load('bad', () => app.pool.query('SELECT $1::text', [value]));
    expect((await rejection(bad)).name).toBe('SyntaxError');
    expect(await app.title()).toBe('One');
  });
});
