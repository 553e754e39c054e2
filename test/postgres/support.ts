import { beforeAll } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, postgresMigration } from 'nestjs-cache-guard';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import pg from 'pg';
import { startApp } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';

export const BLOG = `
  CREATE TABLE author (id int PRIMARY KEY, name text, karma int DEFAULT 0);
  CREATE TABLE post (
    id int PRIMARY KEY, author_id int REFERENCES author ON DELETE CASCADE,
    slug varchar(80) UNIQUE, title text, views int DEFAULT 0);
  CREATE TABLE comment (id int PRIMARY KEY, post_id int REFERENCES post ON DELETE CASCADE, body text);
  INSERT INTO author VALUES (1, 'Ann'), (2, 'Bob');
  INSERT INTO post VALUES (1, 1, 'one', 'One'), (2, 2, 'two', 'Two');
  INSERT INTO comment VALUES (1, 1, 'First'), (2, 2, 'Second');`;

let databases = 0;

/** A new database with its tables watched. `outside` runs SQL as another service would. */
export async function createDatabase(server: PostgresServer, schema = BLOG, watch = true) {
  const name = `test_${++databases}`;
  await server.psql('postgres', `CREATE DATABASE ${name}`);
  const outside = (sql: string) => server.psql(name, sql);
  await outside(`${schema}; ${watch ? postgresMigration() : ''}`);
  return { name, url: server.urlOf(name), outside };
}

export function openPool(url: string, options: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: url, ...options }).on('error', () => {});
  onCleanUp(() => pool.end());
  return pool;
}

export async function connect(url: string) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  onCleanUp(() => client.end());
  return client;
}

/** Runs statements as another request would, so that the test is in no transaction that they begin. */
export function inAnotherRequest(client: pg.ClientBase, ...statements: string[]) {
  let outcome: Promise<unknown> | undefined;
  const running = (async () => {
    for (const statement of statements) await client.query(statement);
  })();
  const end = () => (outcome = running);
  running.then(end, end);
  return until(() => outcome !== undefined).then(() => outcome);
}

/** An application whose cached method runs any query. */
export async function startReader(
  redis: string,
  url: string,
  options: Partial<CacheGuardOptions> & { maxLag?: number; poolSize?: number } = {},
) {
  const { maxLag = 60_000, poolSize, ...rest } = options;
  const pool = openPool(url, { max: poolSize });
  let loads = 0;

  @Injectable()
  class Reader {
    @HotCache({ ttl: '1h' })
    async rows(text: string, values: unknown[]) {
      loads++;
      return (await pool.query(text, values)).rows;
    }
  }

  const postgres = { url, driver: pg, maxLag };
  const app = await startApp({ redis, postgres, settleTime: 0, ...rest }, { providers: [Reader] });
  const reader = app.module.get(Reader);
  const read = (text: string, ...values: unknown[]) => reader.rows(text, values);
  const isHit = async (text: string, ...values: unknown[]) => {
    const before = loads;
    await read(text, ...values);
    return loads === before;
  };
  /** Caches any work under a key, and says whether it had to run. */
  const load = async <T>(key: string, work: () => Promise<T>) => {
    let ran = false;
    const value = await app.cache.getOrLoad(key, () => ((ran = true), work()), { ttl: '1h' });
    return { value, ran };
  };
  /** Resolves once the leader has evicted all that was committed before the call. */
  const caughtUp = async () => {
    const began = performance.now();
    await until(() => app.cache.stats().postgres!.lag + 20 < performance.now() - began);
  };
  const errors = () => app.eventsOf('error').map(({ error }) => (error as Error).message);
  const title = async () => (await read(TITLE))[0]?.title;
  return { ...app, title, pool, read, isHit, load, caughtUp, errors };
}

/** The servers of a test file. */
export function useServers() {
  const servers = {} as { postgres: PostgresServer; redis: RedisServer };
  beforeAll(async () => {
    const [postgres, redis] = await Promise.all([PostgresServer.start(), RedisServer.start()]);
    Object.assign(servers, { postgres, redis });
  });
  const start = async (schema = BLOG, options: Parameters<typeof startReader>[2] = {}) => {
    const database = await createDatabase(servers.postgres, schema);
    return { ...database, ...(await startReader(servers.redis.url, database.url, options)) };
  };
  return { servers, start };
}

export const TITLE = 'SELECT title FROM post WHERE id = 1';
export const retitle = (title: string) => `UPDATE post SET title = '${title}' WHERE id = 1`;

export type ReaderApp = Awaited<ReturnType<typeof startReader>>;
