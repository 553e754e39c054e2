import { describe, expect, it } from '@jest/globals';
import { readFileSync } from 'node:fs';
import { CacheGuardHealthIndicator, postgresMigration } from 'nestjs-cache-guard';
import pg from 'pg';
import { run } from '../cli/command.js';
import { startApp } from '../support/app.js';
import { rejection, until } from '../support/async.js';
import { useServers } from '../support/postgres-topology.js';
import { BLOG, createDatabase, retitle, TITLE } from './support.js';

const { servers, start, join } = useServers();
const VERSION_2 = readFileSync(
  new URL('../fixtures/postgres-schema-2.sql', import.meta.url),
  'utf8',
);
const TRIGGERS = `SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'cache_guard%'`;

describe('the migration', () => {
  it("is still version 2, which users' migrations hold", () => {
    expect(postgresMigration()).toBe(VERSION_2);
  });

  it('runs twice without a superuser, lets any role write, and has a way back', async () => {
    const { name, outside } = await createDatabase(servers.postgres, '', false);
    await outside('CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN');
    await outside(`ALTER DATABASE ${name} OWNER TO owner`);
    const asOwner = (sql: string) => servers.postgres.psql(name, sql, 'owner');
    await asOwner(`${BLOG} GRANT ALL ON post TO app; ${VERSION_2} ${postgresMigration('post')}`);
    expect(await outside(TRIGGERS)).toBe('6');

    const app = await join(servers.postgres.urlOf(name, 'app'));
    await app.pool.query(retitle('Allowed'));
    expect(app.logs.map(({ message }) => message)).toEqual([
      expect.stringContaining('GRANT USAGE'),
    ]);
    await asOwner('GRANT USAGE ON SCHEMA cache_guard TO app');
    await until(() => app.isHit(TITLE));

    await asOwner(postgresMigration('post', { down: true }));
    expect(await outside(TRIGGERS)).toBe('4');
    await asOwner(postgresMigration([], { down: true }).repeat(2));
    expect(await outside(TRIGGERS)).toBe('0');
    await app.pool.query(retitle('Still allowed'));
  });

  it('needs no right on the database if an administrator has made its schema', async () => {
    const { name, outside } = await createDatabase(servers.postgres, '', false);
    await outside(`CREATE ROLE tenant LOGIN; GRANT CREATE ON SCHEMA public TO tenant;
      CREATE SCHEMA cache_guard AUTHORIZATION tenant`);
    await servers.postgres.psql(name, `${BLOG} ${postgresMigration()}`, 'tenant');
    expect(await outside(TRIGGERS)).toBe('6');
  });

  it('keeps names and values as data', async () => {
    const table = `O'd "x"; DROP TABLE post; $body$ $trigger$ %s \\ \n.é`;
    const [name, column] = [table, `k'"%I$body$\\`].map(pg.escapeIdentifier);
    const schema = `${BLOG} CREATE SCHEMA "My shop"; CREATE TABLE "My shop"."User" (id int);
      CREATE TABLE ${name} (${column} text PRIMARY KEY, "%1$s'" int, "'); --" json)`;
    const { url, outside } = await createDatabase(servers.postgres, schema, false);
    const { out, code } = await run(['sql', table, 'My shop.User', 'POST']);
    expect(code).toBe(0);
    await outside(out.join('\n'));
    expect(await outside(TRIGGERS)).toBe('6');

    const app = await join(url);
    const [text, value] = [
      `SELECT "%1$s'" AS n FROM ${name} WHERE ${column} = $1`,
      `'); DROP TABLE post; --`,
    ];
    await app.read(text, value);
    await app.pool.query(`INSERT INTO ${name} VALUES ('other', 1)`);
    expect(await app.isHit(text, value)).toBe(true);
    await app.pool.query(`INSERT INTO ${name} VALUES ($1, 1, '{}')`, [value]);
    expect(await app.read(text, value)).toEqual([{ n: 1 }]);
    expect(await app.title()).toBe('One');
  });

  it('names what it cannot watch', async () => {
    const { outside } = await createDatabase(servers.postgres, 'CREATE VIEW v AS SELECT 1');
    expect((await rejection(outside(postgresMigration('v')))).stderr).toContain(
      'cannot watch public.v',
    );
    expect((await rejection(outside(postgresMigration('typo')))).stderr).toContain(
      '"typo" does not exist',
    );
    expect(() => postgresMigration([''])).toThrow('`tables` must be a string that is not empty');
  });

  it('follows a later partition at once, and a new index when it runs again', async () => {
    const app = await start(`CREATE TABLE log (id int, kind int) PARTITION BY LIST (id);
      CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1)`);
    const text = 'SELECT id FROM log WHERE kind = 5';
    await app.pool.query('CREATE TABLE log_2 PARTITION OF log DEFAULT');
    await app.read(text);
    expect(await app.isHit(text)).toBe(true);
    for (const run of [(sql: string) => app.pool.query(sql), app.outside]) {
      await run('INSERT INTO log_2 VALUES (2, 5)');
      await until(async () => (await app.read(text)).length === 1);
      await run('TRUNCATE log_2');
      await until(async () => (await app.read(text)).length === 0);
    }

    await app.pool.query(`CREATE INDEX ON log (kind); ${postgresMigration('log')}`);
    await app.read(text);
    await app.pool.query('INSERT INTO log VALUES (2, 4)');
    expect(await app.isHit(text)).toBe(true);
    await app.pool.query('INSERT INTO log VALUES (2, 5)');
    expect(await app.read(text)).toEqual([{ id: 2 }]);
    expect(await app.outside(TRIGGERS)).toBe('4');
  });

  it('tells why a table is not followed, and mends that when it runs again', async () => {
    const { outside } = await createDatabase(servers.postgres);
    const fault = `SELECT cache_guard.watched('post') ->> 'fault';`;
    const faults = await outside(`ALTER TABLE post DISABLE TRIGGER ALL; ${fault}
      ALTER TABLE post ENABLE TRIGGER ALL; ${fault} DROP TRIGGER cache_guard_truncate ON post; ${fault}
      ${postgresMigration()} CREATE TABLE draft () INHERITS (post); ${fault}
      ${postgresMigration('post')} SELECT cache_guard.watched('post') -> 'others'`);
    expect(faults.split('\n')).toEqual([
      'disabled',
      'not always',
      'unwatched',
      'unwatched',
      '["public.draft"]',
    ]);
  });

  it('is named as the remedy after ENABLE TRIGGER ALL', async () => {
    const app = await start();
    await app.pool.query(
      'ALTER TABLE post DISABLE TRIGGER ALL; ALTER TABLE post ENABLE TRIGGER ALL',
    );
    expect([await app.title(), await app.isHit(TITLE)]).toEqual(['One', false]);
    expect(app.errors()[0]).toMatch(/ENABLE TRIGGER.*cache-guard sql/s);
  });

  it('leaves no entry behind on its way back', async () => {
    const app = await start();
    await app.title();
    await app.pool.query(postgresMigration([], { down: true }));
    await app.pool.query(retitle('Unwatched'));
    expect(await app.title()).toBe('Unwatched');
  });

  it('may run after the application has started', async () => {
    const { url, outside } = await createDatabase(servers.postgres, BLOG, false);
    const app = await join(url);
    expect(app.logs[0]?.message).toContain('Run the SQL of `cache-guard sql`');
    expect([await app.title(), await app.isHit(TITLE)]).toEqual(['One', false]);
    await outside(postgresMigration());
    await until(() => app.isHit(TITLE));
  });
});

describe('a change of schema by another client', () => {
  it('evicts, and never fails a write', async () => {
    const app = await start(`${BLOG} CREATE VIEW v AS SELECT title FROM post WHERE id = 1`);
    const follows = async (text: string, change: string) => {
      const before = JSON.stringify(await app.read(text));
      await app.outside(change);
      await until(async () => JSON.stringify(await app.read(text)) !== before);
      expect(await app.read(text)).toEqual((await app.pool.query(text)).rows);
    };
    await follows('TABLE v', 'CREATE OR REPLACE VIEW v AS SELECT title FROM post WHERE id = 2');
    await follows('SELECT * FROM post WHERE id = 1', 'ALTER TABLE post ADD likes int');
    await follows('SELECT likes FROM post WHERE id = 1', 'UPDATE post SET likes = 1');
    await follows(
      'SELECT * FROM post WHERE id = 1',
      'ALTER TABLE post DROP slug; ALTER TABLE post RENAME views TO seen',
    );
    await follows('SELECT seen FROM post WHERE id = 1', 'UPDATE post SET seen = 5');
    await follows(
      TITLE,
      `BEGIN; ALTER TABLE post DISABLE TRIGGER USER; ${retitle('Unseen')}; COMMIT`,
    );
    expect(await app.isHit(TITLE)).toBe(false);
    await app.outside('DROP TABLE cache_guard.outbox CASCADE');
    await app.pool.query(`UPDATE author SET name = 'x'`);
  });

  it.each([
    [
      'a unique index, which spared a join',
      'CREATE UNIQUE INDEX once ON comment (post_id)',
      'SELECT p.id FROM post p LEFT JOIN comment c ON c.post_id = p.id',
      'DROP INDEX once; INSERT INTO comment VALUES (3, 1)',
    ],
    [
      'a check, which spared a child table',
      'CREATE TABLE guest (CONSTRAINT high CHECK (id > 9)) INHERITS (author)',
      'SELECT id FROM author WHERE id = 3',
      'ALTER TABLE guest DROP CONSTRAINT high; INSERT INTO guest VALUES (3)',
    ],
  ])('evicts if it drops %s', async (_, schema, text, change) => {
    const app = await start(`${BLOG} ${schema}`);
    const before = await app.read(text);
    await app.pool.query(change);
    expect(await app.read(text)).toHaveLength(before.length + 1);
  });

  it('evicts only the entries that used what it changed', async () => {
    const app = await start();
    await Promise.all([app.title(), app.read('TABLE author')]);
    await app.pool
      .query(`CREATE TABLE scratch (id int); CREATE TEMP TABLE t (id int); TRUNCATE comment;
      CREATE SCHEMA other; CREATE VIEW titles AS SELECT title FROM post; CREATE TYPE mood AS ENUM ();
      CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE INDEX ON post (views)`);
    await app.pool.query('VACUUM ANALYZE');
    await app.pool.query('DROP TABLE scratch; ALTER TABLE author ADD born date');
    expect([await app.isHit(TITLE), await app.isHit('TABLE author')]).toEqual([true, false]);
    expect(app.eventsOf('postgres')).toEqual([]);
  });

  it('is seen within maxLag among very many definitions', async () => {
    const app = await start(BLOG, { maxLag: 3_000 });
    await until(() => app.isHit(TITLE));
    // In parts of the usual size, these would take minutes. They are of no kind, so quick to compare.
    await app.outside(`INSERT INTO cache_guard.used SELECT '', '', n FROM generate_series(1, 20000) n;
      ALTER TABLE post ALTER title TYPE text USING 'Altered'`);
    const changed = `SELECT count(*) FROM cache_guard.outbox WHERE source = 'catalog'`;
    await until(
      async () => (await app.title()) === 'Altered' && (await app.outside(changed)) !== '0',
    );
  });
});

it('shows the lag and what an entry depends on', async () => {
  const app = await start(BLOG, { namespace: 'shown', redis: servers.redis.url });
  await app.load('k', async () => (await app.pool.query(TITLE)).rows);
  const postgres = {
    following: true,
    resting: false,
    lag: expect.any(Number),
    statements: expect.any(Number),
  };
  const health = await app.module.get(CacheGuardHealthIndicator).check();
  expect(health).toEqual({ cache: { status: 'up', mode: 'healthy', postgres } });
  const cli = (...args: string[]) => run([...args, '--namespace', 'shown'], servers.redis.url);
  const [lag, inspection] = await Promise.all([cli('lag', '--json'), cli('inspect', 'k')]);
  expect(JSON.parse(lag.out[0]!).lag).toBeLessThan(30_000);
  expect(inspection.out.join()).toContain('pg public.post id=1 [title]');
});

it.each([
  [{ url: undefined, driver: pg }, '`postgres.url` must be a string'],
  [{ url: 'postgres://me:a#b/c@127.0.0.1', driver: pg }, 'pg cannot use `postgres.url`'],
  [{ connection: 'postgres://127.0.0.1', driver: pg }, '`postgres.connection` must be an object'],
  [{ url: 'postgres://127.0.0.1', driver: pg.Pool }, '`postgres.driver` must be the pg module'],
  [{ url: 'postgres://127.0.0.1', driver: pg, maxLag: 5 }, '`postgres.maxLag` must be a duration'],
])('refuses bad options: %#', async (postgres: any, message) => {
  const error = await rejection(startApp({ redis: servers.redis.url, postgres }));
  expect(error.message).toContain(message);
});
