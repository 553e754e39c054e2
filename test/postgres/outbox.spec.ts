import { describe, expect, it } from '@jest/globals';
import { postgresMigration } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import {
  BLOG,
  connect,
  createDatabase,
  inAnotherRequest,
  retitle,
  startReader,
  TITLE,
  useServers,
} from './support.js';

const { servers, start } = useServers();
const ROWS = 'SELECT count(*) FROM cache_guard.outbox';
const HALF_A_MINUTE = `UPDATE cache_guard.state SET due_since = now() - interval '31 seconds';`;
const busy = (rows: number) => `INSERT INTO cache_guard.outbox
  SELECT pg_current_xact_id(), 'mark', 'public.author', '[["id=1"],[],[]]' FROM generate_series(1, ${rows});`;

describe('the outbox', () => {
  it('gives a long transaction its turn after later ones, and after pruning', async () => {
    const app = await start();
    const long = await connect(app.url);
    // As psql, whose writes the hook is not told of.
    await inAnotherRequest(long, `SET application_name = psql; BEGIN; ${retitle('Late')}`);
    await Promise.all([app.title(), app.read('TABLE comment')]);
    for (const name of ['A', 'B']) {
      await app.outside(`UPDATE author SET name = '${name}'`);
      await app.caughtUp();
      await app.outside(`SELECT cache_guard.prune('0')`);
      await app.caughtUp();
    }
    expect(await app.isHit(TITLE)).toBe(true);
    await long.query('COMMIT');
    await app.caughtUp();
    expect([await app.title(), await app.isHit('TABLE comment')]).toEqual(['Late', true]);
  });

  it('is pruned by writers while no application runs, and what was lost is evicted', async () => {
    const namespace = uniqueNamespace();
    const app = await start(BLOG, { namespace });
    await app.title();
    await app.close();
    await app.outside(retitle('Pruned'));
    const halfAMinute = `${HALF_A_MINUTE}
      ${'UPDATE author SET karma = karma + 1 WHERE id = 1;'.repeat(260)}`;
    await app.outside(halfAMinute.repeat(5));
    const [rows, posts] = (
      await app.outside(
        `SELECT count(*), count(*) FILTER (WHERE source = 'public.post') FROM cache_guard.outbox`,
      )
    ).split('|');
    expect([Number(rows) < 2 * 260 + 20, posts]).toEqual([true, '0']);
    expect(await (await startReader(servers.redis.url, app.url, { namespace })).title()).toBe(
      'Pruned',
    );
  });

  it('takes 101 rows at most for a table in a transaction', async () => {
    const { outside } = await createDatabase(servers.postgres);
    await outside('INSERT INTO author SELECT generate_series(3, 20000)');
    expect(await outside(ROWS)).toBe('101');
  });

  it('gives a writer only a small part to prune', async () => {
    const { outside } = await createDatabase(servers.postgres);
    await outside(`${busy(5_000)} SELECT cache_guard.poll(NULL, NULL); ${HALF_A_MINUTE}`);
    await outside('UPDATE author SET karma = karma + 1 WHERE id = 1;'.repeat(251));
    expect(Number(await outside(ROWS))).toBeGreaterThan(3_000);
    expect(Number(await outside(ROWS))).toBeLessThan(5_000);
  });

  it('names whole tables in a backlog that would take long to sort', async () => {
    const app = await start();
    const other = 'SELECT name FROM author WHERE id = 2';
    await Promise.all([app.title(), app.read(other)]);
    await app.outside(busy(20_001));
    await app.caughtUp();
    expect([await app.isHit(other), await app.isHit(TITLE)]).toEqual([false, true]);
  });
});

describe('the cursor', () => {
  it('is one for each database, though they share a namespace', async () => {
    const namespace = uniqueNamespace();
    const apps = [await start(BLOG, { namespace }), await start(BLOG, { namespace })];
    for (const [index, app] of apps.entries()) {
      const title = () => app.load(`k${index}`, async () => (await app.pool.query(TITLE)).rows);
      await until(async () => !(await title()).ran);
      await app.outside(retitle('Own'));
      await app.caughtUp();
      expect((await title()).value).toEqual([{ title: 'Own' }]);
    }
  });

  it('starts anew when the database is made again from a template', async () => {
    const namespace = uniqueNamespace();
    const template = await createDatabase(servers.postgres);
    await template.outside(`SELECT cache_guard.prune('1 hour')`);
    const url = servers.postgres.urlOf('copy');
    const remake = () =>
      servers.postgres.psql(
        'postgres',
        `DROP DATABASE IF EXISTS copy (FORCE); CREATE DATABASE copy TEMPLATE ${template.name}`,
      );
    await remake();
    const app = await startReader(servers.redis.url, url, { namespace });
    await app.pool.query(retitle('Dropped'));
    await until(() => app.isHit(TITLE));
    await remake();
    await app.caughtUp();
    expect(await app.title()).toBe('One');
  });

  it('is moved by a few processes at a time while the database is slow', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const namespace = uniqueNamespace();
    const apps = await times(8, () => startReader(servers.redis.url, url, { namespace }));
    const blocker = await connect(url);
    await blocker.query('BEGIN; LOCK cache_guard.state');
    await until(() => apps[0]!.cache.stats().postgres!.lag > 1_000);
    const [waiting, seconds] = (
      await outside(`SELECT count(*), extract(epoch FROM now() - min(query_start))
        FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
    ).split('|');
    await blocker.query('ROLLBACK');
    expect(Number(waiting)).toBeLessThanOrEqual(2 + Number(seconds) * 4);
  });
});

describe('while a transaction writes', () => {
  it('the migration runs again without waiting for it, and evicts nothing', async () => {
    const app = await start();
    const writer = await connect(app.url);
    await app.title();
    await writer.query(`BEGIN; UPDATE author SET name = 'x'`);
    await app.pool.query(`SET LOCAL lock_timeout = '1s'; ${postgresMigration()}`);
    await writer.query('COMMIT');
    expect(await app.isHit(TITLE)).toBe(true);
  });

  it('the way back does not deadlock with it', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const writer = await connect(url);
    await writer.query('BEGIN; UPDATE post SET views = 1 WHERE false');
    const down = outside(postgresMigration([], { down: true }));
    await until(async () => (await outside('SELECT 1 FROM pg_locks WHERE NOT granted')) !== '');
    await Promise.all([writer.query(`${retitle('Written')}; COMMIT`), down]);
    expect(await outside(TITLE)).toBe('Written');
  });
});
