import { beforeAll, expect, it } from '@jest/globals';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import type { PostgresServer } from '../support/postgres-server.js';
import { connect, retitle, TITLE, useServers } from './support.js';

const { servers, start } = useServers();
let standby: PostgresServer;
beforeAll(async () => void (standby = await servers.postgres.startStandby()));

async function startOnStandby(...around: string[]) {
  const app = await start();
  const isThere = () =>
    standby.psql(app.name, 'SELECT FROM cache_guard.outbox LIMIT 0').then(
      () => true,
      (error) => /recovery/.test(error.message),
    );
  await until(isThere);
  const client = await connect(standby.urlOf(app.name));
  const read = async () => {
    if (around[0]) await client.query(around[0]);
    const { rows } = await client.query(TITLE);
    if (around[1]) await client.query(around[1]);
    return rows[0].title as string;
  };
  const title = () => app.load('k', read);
  return { ...app, title, hit: () => until(async () => !(await title()).ran) };
}

it.each([[[]], [['BEGIN ISOLATION LEVEL REPEATABLE READ', 'COMMIT']]])(
  'stores what a standby gives once it has replayed the last write, with %j',
  async (around) => {
    const app = await startOnStandby(...around);
    await app.hit();
    await standby.psql('postgres', 'SELECT pg_wal_replay_pause()');
    await app.pool.query(retitle('New'));
    await app.caughtUp();
    const old = { value: 'One', ran: true };
    expect([await app.title(), await app.title()]).toEqual([old, old]);

    await standby.psql('postgres', 'SELECT pg_wal_replay_resume()');
    await app.hit();
    expect(await app.title()).toEqual({ value: 'New', ran: false });
    expect(app.errors()).toEqual([]);
  },
);

it('still asks a new connection where it is, after many loads from a standby that lags', async () => {
  const app = await startOnStandby();
  await standby.psql('postgres', 'SELECT pg_wal_replay_pause()');
  onCleanUp(() => standby.psql('postgres', 'SELECT pg_wal_replay_resume()'));
  await app.pool.query(retitle('New'));
  await app.caughtUp();
  for (let call = 0; call < 80; call++) await app.title();

  for (const key of ['a', 'b', 'c']) {
    const fresh = await connect(app.url);
    await app.load(key, async () => (await fresh.query(TITLE)).rows);
  }
  expect(app.errors()).toEqual([]);
});

it('stores nothing from a standby that has become a primary of its own', async () => {
  const app = await startOnStandby();
  await app.hit();
  await standby.promote();
  await standby.psql(app.name, retitle('Theirs'));
  await app.pool.query(retitle('Ours'));
  await app.caughtUp();
  await app.title();
  expect(await app.title()).toEqual({ value: 'Theirs', ran: true });
  expect(app.errors()[0]).toContain('another database');
});
