import { describe, expect, it, jest } from '@jest/globals';
import { context, trace } from '@opentelemetry/api';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import pg from 'pg';
import { uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { useServers } from '../support/postgres-topology.js';
import { BLOG, connect, createDatabase, inAnotherRequest, retitle, TITLE } from './support.js';

const { servers, start, join } = useServers();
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

  it('is pruned by writers while no application runs, and the tables that lost rows are evicted', async () => {
    const namespace = uniqueNamespace();
    const app = await start(BLOG, { namespace });
    await Promise.all([app.title(), app.read('TABLE comment')]);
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
    const next = await join(app.url, { namespace });
    expect([await next.title(), await next.isHit('TABLE comment')]).toEqual(['Pruned', true]);
  });

  it('is pruned by writers before any application has run', async () => {
    const { outside } = await createDatabase(servers.postgres);
    await outside(busy(1_000) + 'UPDATE author SET karma = karma + 1 WHERE id = 1;'.repeat(510));
    expect(Number(await outside(ROWS))).toBeLessThan(1_000);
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

  it('names a whole table that has a large backlog', async () => {
    const app = await start();
    const other = 'SELECT name FROM author WHERE id = 2';
    await Promise.all([app.title(), app.read(other)]);
    await app.outside(busy(2_001));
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
    await template.outside('SELECT cache_guard.poll(NULL, NULL)');
    const url = servers.postgres.urlOf('copy');
    const remake = () =>
      servers.postgres.psql(
        'postgres',
        `DROP DATABASE IF EXISTS copy (FORCE); CREATE DATABASE copy TEMPLATE ${template.name}`,
      );
    await remake();
    const app = await join(url, { namespace });
    await app.pool.query(retitle('Dropped'));
    await until(() => app.isHit(TITLE));
    await remake();
    await app.caughtUp();
    expect(await app.title()).toBe('One');
  });

  it('is moved by a few processes at a time while the database is slow', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const namespace = uniqueNamespace();
    const apps = await times(8, () => join(url, { namespace }));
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

it('tells of each eviction, by whichever client wrote', async () => {
  const app = await start();
  await app.pool.query(retitle('Own'));
  await app.outside(`UPDATE author SET name = 'Outside'`);
  await app.caughtUp();
  const evictions = app.eventsOf('evict');
  const told = evictions.flatMap(({ operation, tables }) =>
    tables!.map((it) => `${operation} ${it}`),
  );
  expect(new Set(told)).toEqual(new Set(['postgres public.post', 'postgres public.author']));
  expect(app.cache.stats().evictions).toBe(evictions.length);
});

it('evicts by row what another process has read', async () => {
  const namespace = uniqueNamespace();
  const first = await start(BLOG, { namespace });
  await first.title();
  await first.close();
  const second = await join(first.url, { namespace });
  await second.pool.query(`UPDATE post SET title = 'Other' WHERE id = 2`);
  expect(await second.isHit(TITLE)).toBe(true);
});

it('makes no trace of its polls', async () => {
  new NodeTracerProvider().register();
  onCleanUp(() => [trace.disable(), context.disable()]);
  const app = await start();
  // As an instrumentation does, it starts a span for each query of a pool.
  const traced = new Map<string, boolean>();
  const { query } = pg.Pool.prototype;
  const spy = jest.spyOn(pg.Pool.prototype, 'query').mockImplementation(function (
    this: any,
    ...args: any[]
  ) {
    traced.set(
      (args[0].text ?? args[0]).slice(0, 23),
      trace.getTracer('test').startSpan('query').isRecording(),
    );
    return query.apply(this, args as any);
  });
  onCleanUp(() => spy.mockRestore());
  await app.pool.query('SELECT 1');
  await app.caughtUp();
  expect(Object.fromEntries(traced)).toEqual({
    'SELECT 1': true,
    'SELECT cache_guard.poll': false,
  });
});
