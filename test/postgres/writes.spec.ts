import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import pg from 'pg';
import { gate, rejection, until } from '../support/async.js';
import { startBouncer } from '../support/postgres-bouncer.js';
import { useServers } from '../support/postgres-topology.js';
import { BLOG, connect, createDatabase, inAnotherRequest, retitle, TITLE } from './support.js';
import type { ReaderApp } from './support.js';

const { servers, join } = useServers();
const WRITE = retitle('New');
const SCHEMA = `${BLOG}
  CREATE PROCEDURE half() LANGUAGE plpgsql AS $$ BEGIN ${WRITE}; COMMIT; RAISE 'late'; END $$`;

describe.each(['directly', 'behind PgBouncer'])('a write that is made %s', (route) => {
  let app: ReaderApp;
  let client: pg.Client;
  let url: string;
  let outside: (sql: string) => Promise<string>;

  beforeAll(async () => {
    const database = await createDatabase(servers.postgres, SCHEMA);
    const host = route === 'directly' ? servers.postgres : await startBouncer(servers.postgres);
    [url, outside] = [host.urlOf(database.name), database.outside];
    app = await join(url);
  });
  beforeEach(async () => {
    client = await connect(url);
    await client.query(retitle('One'));
    await app.caughtUp();
    expect(await app.title()).toBe('One');
  });
  const run = async (...statements: string[]) => {
    for (const statement of statements) await client.query(statement);
  };

  it.each([
    ['a transaction', ['BEGIN', WRITE, 'COMMIT']],
    ['COMMIT AND CHAIN', ['BEGIN', WRITE, 'COMMIT AND CHAIN']],
    ['a text that begins another transaction', [`BEGIN; ${WRITE}; COMMIT; BEGIN`]],
    ['a text that ends in a rollback', [`BEGIN; ${WRITE}; COMMIT; BEGIN; ROLLBACK`]],
    [
      'a rollback to a savepoint',
      ['BEGIN', WRITE, 'SAVEPOINT s', retitle('x'), 'ROLLBACK TO s', 'END'],
    ],
    ['COMMIT PREPARED', ['BEGIN', WRITE, `PREPARE TRANSACTION 'p'`, `COMMIT PREPARED 'p'`]],
    ['a function', [`DO $$ BEGIN ${WRITE}; END $$`]],
    ['a change of schema', [`ALTER TABLE post ALTER title TYPE text USING 'New'`]],
  ])('is seen at once after %s', async (_, statements) => {
    await run(...statements);
    expect(await app.title()).toBe('New');
  });

  it('is seen at once in a callback, and after a query object', async () => {
    const title = new Promise((resolve) => client.query(WRITE, () => resolve(app.title())));
    expect(await title).toBe('New');
    await once(client.query(new pg.Query(retitle('Newer'))), 'end');
    expect(await app.title()).toBe('Newer');
  });

  it('is seen at once if a procedure commits it and then fails', async () => {
    expect(await rejection(client.query('CALL half()'))).toMatchObject({ message: 'late' });
    expect(await app.title()).toBe('New');
  });

  it('evicts nothing if it is rolled back', async () => {
    await run('BEGIN', WRITE, 'ROLLBACK');
    await app.caughtUp();
    expect(await app.isHit(TITLE)).toBe(true);
  });

  it('is evicted only once', async () => {
    // On a busy machine the writer's note can be late, which costs one more load.
    await until(async () => {
      await run(WRITE);
      await app.title();
      await app.caughtUp();
      return app.isHit(TITLE);
    }, 10_000);
  });

  it('is seen by its open transaction alone', async () => {
    const inside = () => app.load('k', async () => (await client.query(TITLE)).rows[0].title);
    expect(await inside()).toEqual({ value: 'One', ran: true });
    await run('BEGIN', WRITE);
    expect(await inside()).toEqual({ value: 'New', ran: true });
    expect(await app.title()).toBe('One');
    await run('ROLLBACK');
    expect((await inside()).value).toBe('One');
  });

  it('is not shared with a call that waits for a load in its transaction', async () => {
    await inAnotherRequest(client, 'BEGIN', WRITE);
    const held = gate();
    const first = app.load('shared', async () => {
      const { rows } = await client.query(TITLE);
      return held.pass().then(() => rows);
    });
    // The transaction's result wakes whoever awaits `held.reached`, who then counts as inside it.
    await until(() => held.arrivals);
    const second = app.load('shared', async () => (await app.pool.query(TITLE)).rows);
    await until(() => app.eventsOf('wait').some(({ key }) => key === 'shared'));
    held.open();
    expect([(await first).value, (await second).value]).toEqual([
      [{ title: 'New' }],
      [{ title: 'One' }],
    ]);
  });

  it('is seen by its transaction beside a load whose reads are unknown', async () => {
    await run('BEGIN', WRITE);
    const titleBy = (runner: pg.Pool | pg.Client) =>
      app.load('unknown', async () => (await runner.query(`${TITLE} AND now() IS NOT NULL`)).rows);
    const [other, own] = await Promise.all([titleBy(app.pool), titleBy(client)]);
    expect([other.value, own.value]).toEqual([[{ title: 'One' }], [{ title: 'New' }]]);
  });

  it('overrules a load that read the row before it', async () => {
    const held = gate();
    const work = async () => {
      const { rows } = await app.pool.query(TITLE);
      return held.pass().then(() => rows[0].title);
    };
    const slow = app.load('slow', work);
    await held.reached;
    await run(WRITE);
    held.open();
    await slow;
    expect((await app.load('slow', work)).value).toBe('New');
  });

  it.each([
    ['that is followed', TITLE],
    ['that cannot be followed', `${TITLE} AND now() IS NOT NULL`],
  ])('is seen by a later call that joins an earlier load %s', async (key, text) => {
    const held = gate();
    const work = async () => {
      const { rows } = await app.pool.query(text);
      return held.pass().then(() => rows[0].title);
    };
    const earlier = app.load(key, work);
    await held.reached;
    await run(WRITE);
    const later = app.load(key, work);
    await until(() => held.arrivals > 1 || app.eventsOf('wait').some((it) => it.key === key));
    held.open();
    await earlier;
    expect((await later).value).toBe('New');
  });

  it('is seen when psql makes it, by COPY too', async () => {
    await outside(WRITE);
    await app.caughtUp();
    expect(await app.title()).toBe('New');
    const copied = 'SELECT name FROM author WHERE id = 9';
    expect(await app.read(copied)).toEqual([]);
    await outside('COPY author (id, name) FROM STDIN;\n9\tCy\n\\.\n');
    await app.caughtUp();
    expect(await app.read(copied)).toEqual([{ name: 'Cy' }]);
  });
});
