import { describe, expect, it } from '@jest/globals';
import { CacheGuardHealthIndicator } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import {
  BLOG,
  connect,
  createDatabase,
  retitle,
  startReader,
  TITLE,
  useServers,
} from './support.js';
import type { ReaderApp } from './support.js';
import type { Commands } from './worker.js';

const { servers, start } = useServers();
const cached = (app: ReaderApp) => until(() => app.isHit(TITLE).catch(() => false));
const titleBecomes = (app: ReaderApp, title: string) =>
  until(async () => (await app.title().catch(() => '')) === title);

describe('a fleet', () => {
  it("sees each other's writes at once, and those of others after its leader is killed", async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: uniqueNamespace() };
    const join = () => startWorker<Commands>(new URL('worker.ts', import.meta.url), env);
    const first = await join();
    // A process that starts takes a step, and so is the leader.
    const leader = await join();
    for (let turn = 0; turn < 30; turn++) {
      const [writer, reader] = turn % 2 ? [first, leader] : [leader, first];
      await reader.call.read(TITLE);
      await writer.call.query(retitle(`Turn ${turn}`));
      expect(await reader.call.read(TITLE)).toEqual([{ title: `Turn ${turn}` }]);
    }
    expect((await first.call.stats()).hits).toBeGreaterThan(0);

    await leader.kill();
    await until(async () => {
      const { hits } = await first.call.stats();
      await first.call.read(TITLE);
      return (await first.call.stats()).hits > hits;
    });
    await outside(retitle('Outside'));
    await until(async () => (await first.call.read(TITLE))[0].title === 'Outside');
    await first.call.close();
    expect(await first.letGo()).toBe(0);
  });

  it('keeps its entries over a restart of every process, but for what was written meanwhile', async () => {
    const namespace = uniqueNamespace();
    const before = await start(BLOG, { namespace });
    await Promise.all([before.title(), before.read('TABLE author')]);
    await before.close();
    await before.outside(retitle('Meanwhile'));
    const after = await startReader(servers.redis.url, before.url, { namespace });
    expect([await after.title(), await after.isHit('TABLE author')]).toEqual(['Meanwhile', true]);
  });

  it("does not take another fleet's evictions for its own", async () => {
    const app = await start();
    const other = await startWorker<Commands>(new URL('worker.ts', import.meta.url), {
      REDIS: servers.redis.url,
      DATABASE: app.url,
      NAMESPACE: uniqueNamespace(),
    });
    await cached(app);
    await other.call.query(retitle('Other'));
    await titleBecomes(app, 'Other');
  });
});

describe('the outbox', () => {
  it('gives a long transaction its turn after later ones, and after pruning', async () => {
    const app = await start();
    const long = await connect(app.url);
    // As psql, whose writes the hook is not told of.
    await long.query(`SET application_name = psql; BEGIN; ${retitle('Late')}`);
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
    const halfAMinute = `UPDATE cache_guard.state SET due_since = now() - interval '31 seconds';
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

  it('takes 501 rows at most for a table in a transaction', async () => {
    const { outside } = await createDatabase(servers.postgres);
    await outside('INSERT INTO author SELECT generate_series(3, 20000)');
    expect(await outside('SELECT count(*) FROM cache_guard.outbox')).toBe('501');
  });
});

describe('an outage', () => {
  it('of the follower ends hits after maxLag, until it has caught up', async () => {
    const app = await start(BLOG, { maxLag: 1_000 });
    await cached(app);
    const blocker = await connect(app.url);
    await blocker.query('BEGIN; LOCK cache_guard.evicted');
    await app.outside(retitle('Behind'));
    await until(() => !app.cache.stats().postgres?.following);
    expect([await app.title(), await app.isHit(TITLE)]).toEqual(['Behind', false]);
    const { cache } = await app.module.get(CacheGuardHealthIndicator).check();
    expect(cache.mode).toBe('degraded');
    await blocker.query('ROLLBACK');
    await cached(app);
  });

  it('of every connection loses no write', async () => {
    const app = await start();
    await cached(app);
    await app.outside(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE datname = current_database() AND pid <> pg_backend_pid(); ${retitle('Cut')}`);
    await titleBecomes(app, 'Cut');
    await cached(app);
  });

  it('of a connection in a transaction lets the entry be served again', async () => {
    const app = await start();
    const client = await connect(app.url);
    await cached(app);
    await client.query(`BEGIN; ${retitle('Lost')}`);
    expect(await app.isHit(TITLE)).toBe(false);
    await app.outside(`SELECT pg_terminate_backend(${(client as any).processID})`);
    await cached(app);
    expect(await app.title()).toBe('One');
  });

  it('of PostgreSQL, which empties the outbox, loses no write', async () => {
    const [server, namespace] = [await PostgresServer.start(), uniqueNamespace()];
    const { url, outside } = await createDatabase(server);
    const app = await startReader(servers.redis.url, url, { namespace });
    await cached(app);
    const blocker = await connect(url);
    await blocker.query('BEGIN; LOCK cache_guard.evicted');
    await outside(retitle('Crashed'));
    await server.kill();
    await server.restart();
    await titleBecomes(app, 'Crashed');
    await cached(app);
  });

  it('of Redis fails no write, and loses none', async () => {
    const redis = await RedisServer.start();
    const { url, outside } = await createDatabase(servers.postgres);
    const app = await startReader(redis.url, url, { redisTimeout: 300 });
    await cached(app);
    redis.freeze();
    await app.pool.query(retitle('Frozen'));
    expect(await app.title()).toBe('Frozen');
    redis.thaw();
    await cached(app);
    expect(await app.title()).toBe('Frozen');

    await redis.admin.save();
    await outside(retitle('Restarted'));
    await titleBecomes(app, 'Restarted');
    await redis.kill();
    await redis.restart();
    await cached(app);
    await app.caughtUp();
    expect(await app.title()).toBe('Restarted');
  });
});
