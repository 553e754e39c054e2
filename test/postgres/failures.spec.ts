import { describe, expect, it } from '@jest/globals';
import { CacheGuardHealthIndicator } from 'nestjs-cache-guard';
import { Socket } from 'node:net';
import pg from 'pg';
import { uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { startWorker } from '../support/fleet.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { useServers } from '../support/postgres-topology.js';
import { BLOG, connect, createDatabase, retitle, startReader, TITLE } from './support.js';
import type { ReaderApp } from './support.js';
import type { Commands } from './worker.js';

const { servers, start, join } = useServers();
const cached = (app: ReaderApp) => until(() => app.isHit(TITLE).catch(() => false));
const titleBecomes = (app: ReaderApp, title: string) =>
  until(async () => (await app.title().catch(() => '')) === title);

describe('a fleet', () => {
  it("sees each other's writes at once, and those of others after its leader is killed", async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: uniqueNamespace() };
    const fork = () => startWorker<Commands>(new URL('worker.ts', import.meta.url), env);
    const first = await fork();
    // A process that starts takes a step, and so is the leader.
    const leader = await fork();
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
    const after = await join(before.url, { namespace });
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

it('misses no query of a load that runs while the application closes', async () => {
  const namespace = uniqueNamespace();
  const app = await start(BLOG, { namespace });
  const client = await connect(app.url);
  const held = gate();
  const work = async () => {
    await client.query('TABLE author');
    await held.pass();
    return (await client.query(TITLE)).rows;
  };
  const loading = app.load('k', work);
  await held.reached;
  // A slow poll makes the closing last.
  const blocker = await connect(app.url);
  await blocker.query('BEGIN; LOCK cache_guard.state');
  await until(async () => (await app.outside('SELECT 1 FROM pg_locks WHERE NOT granted')) !== '');
  const closing = app.close();
  await app.outside('SELECT');
  held.open();
  await loading;
  await Promise.all([blocker.query('ROLLBACK'), closing]);
  const next = await join(app.url, { namespace });
  await client.query(retitle('Later'));
  expect((await next.load('k', work)).value).toEqual([{ title: 'Later' }]);
});

it('leaves no socket open when it closes while PostgreSQL is frozen', async () => {
  const { url, name, outside } = await createDatabase(servers.postgres);
  const sockets: Socket[] = [];
  const stream = () => {
    const socket = new Socket();
    return socket.on('connect', () => sockets.push(socket));
  };
  const postgres = { url, driver: pg, connection: { stream }, maxLag: '1h' } as const;
  const app = await startReader(servers.redis.url, url, { postgres });
  await app.caughtUp();
  const backends = await outside(`SELECT pid FROM pg_stat_activity
    WHERE datname = '${name}' AND application_name = 'nestjs-cache-guard'`);
  for (const pid of backends.split('\n').map((it) => parseInt(it))) {
    process.kill(pid, 'SIGSTOP');
    onCleanUp(() => process.kill(pid, 'SIGCONT'));
  }
  await app.close();
  await until(() => sockets.length > 0 && sockets.every(({ destroyed }) => destroyed));
});

describe('an outage', () => {
  it('of the follower ends hits after maxLag, until it has caught up', async () => {
    const app = await start(BLOG, { maxLag: 1_000 });
    await cached(app);
    const blocker = await connect(app.url);
    await blocker.query('BEGIN; LOCK cache_guard.state');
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
    const app = await join(url, { namespace });
    await cached(app);
    const blocker = await connect(url);
    await blocker.query('BEGIN; LOCK cache_guard.state');
    await outside(retitle('Crashed'));
    await server.kill();
    await server.restart();
    await titleBecomes(app, 'Crashed');
    await cached(app);
  });

  it('of Redis leaves in memory neither what was written, nor anything past maxLag', async () => {
    const redis = await RedisServer.start();
    const { url, outside } = await createDatabase(servers.postgres);
    const postgres = { url, driver: pg, maxLag: 3_000 };
    const app = await startReader(redis.url, url, { redisTimeout: 300, postgres });
    const policy = { ttl: '1h', memoryTtl: '1h', outageTtl: '1h' } as const;
    const read = (text: string) =>
      app.cache.getOrLoad(text, async () => (await app.pool.query(text)).rows, policy);
    const name = 'SELECT name FROM author WHERE id = 1';
    await Promise.all([read(TITLE), read(name)]);
    redis.freeze();
    await app.pool.query(retitle('Frozen'));
    expect(await read(TITLE)).toEqual([{ title: 'Frozen' }]);
    await read(name);
    await outside(`UPDATE author SET name = 'Anna'`);
    await until(() => !app.cache.stats().postgres?.following);
    expect(await read(name)).toEqual([{ name: 'Anna' }]);
    redis.thaw();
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

it('a process that was busy for maxLag loads only what has changed meanwhile', async () => {
  const app = await start(BLOG, { maxLag: 1_000 });
  const other = 'SELECT title FROM post WHERE id = 2';
  await cached(app);
  await until(() => app.isHit(other));
  await app.outside(retitle('New'));

  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1_100);

  const { loads } = app.cache.stats();
  const titles = await Promise.all([app.title(), app.read(other)]);
  expect(titles).toEqual(['New', [{ title: 'Two' }]]);
  expect(app.cache.stats().loads).toBe(loads + 1);
});
