import { beforeAll, describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import pg from 'pg';
import { rejection } from '../support/async.js';
import { BLOG, connect, createDatabase, openPool, retitle, TITLE, useServers } from './support.js';

const { servers, start } = useServers();
const SCHEMA = `${BLOG}
  CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE plpgsql AS
    $$ BEGIN RETURN (SELECT count(*) FROM comment); END $$;
  CREATE FUNCTION score(post) RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN total(); END $$;
  CREATE FUNCTION plus(int, int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN total(); END $$;
  CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = plus);
  CREATE AGGREGATE gather(int) (SFUNC = plus, STYPE = int);
  CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN $1 * 2; END $$;
  CREATE FUNCTION through_sql() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT total()';
  CREATE FUNCTION writing() RETURNS void LANGUAGE sql AS 'UPDATE post SET views = views';
  CREATE VIEW limited AS SELECT id FROM post LIMIT total();
  CREATE MATERIALIZED VIEW frozen AS SELECT id FROM post;
  CREATE TABLE secret (id int); ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
  CREATE TABLE guarded (id int) PARTITION BY LIST (id); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
  CREATE TABLE guarded_1 PARTITION OF guarded DEFAULT;
  CREATE FUNCTION since(int, timestamptz DEFAULT now()) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
    $$ BEGIN RETURN extract(day FROM $2); END $$;
  CREATE TABLE part (id int) PARTITION BY LIST (id);
  CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
  CREATE FOREIGN TABLE remote (id int) SERVER files OPTIONS (filename '/dev/null')`;

describe('a load that cannot be followed', () => {
  let app: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => {
    app = await start(SCHEMA);
    await app.pool.query(
      `CREATE TABLE late (id int); CREATE TABLE part_1 PARTITION OF part DEFAULT;
      CREATE TABLE bare (id int) PARTITION BY LIST (id)`,
    );
  });

  async function expectUnstored(key: string, work: () => Promise<unknown>, cause: string) {
    const known = app.errors().length;
    await app.load(key, work);
    expect(app.errors()[known]).toContain(cause);
    expect((await app.load(key, work)).ran).toBe(true);
  }

  it.each([
    ['SELECT * FROM late', 'cache-guard sql public.late'],
    ['SELECT * FROM frozen', 'materialized view public.frozen'],
    ['SELECT * FROM remote', 'foreign table'],
    ['SELECT * FROM secret', 'row-level security'],
    ['SELECT * FROM guarded', 'row-level security'],
    ['SELECT * FROM bare', 'cache-guard sql public.bare'],
    ['SELECT count(*) FROM post, pg_locks', "pg_locks, a part of PostgreSQL's own catalog"],
    ['SELECT total() FROM post', 'uses total()'],
    ['SELECT p.score FROM post p', 'uses score()'],
    ['SELECT id ### 1 FROM post', 'uses ###'],
    ['SELECT gather(id) FROM post', 'uses gather()'],
    ['SELECT * FROM limited', 'uses total()'],
    ['SELECT * FROM post, (VALUES (total()), (2)) v', 'uses total()'],
    [`SELECT id, current_setting('role') FROM post`, 'uses current_setting()'],
    ['SELECT current_setting(title, true) FROM post', 'uses current_setting()'],
    ['SELECT current_user', 'uses current_user'],
    ['SELECT through_sql()', 'uses total()'],
    ['SELECT writing()', 'not a plain read'],
    ['SELECT id FROM post ORDER BY random()', 'uses random()'],
    ['SELECT id FROM post TABLESAMPLE system (50)', 'random sample'],
    ['SELECT id FROM post FOR UPDATE', 'not a plain read'],
    [`${retitle('One')} RETURNING id`, 'not a plain read'],
    [`WITH w AS (${retitle('One')}) SELECT id FROM author`, 'not a plain read'],
    ['SELECT id FROM post; SELECT 1', 'several statements'],
    [`SELECT id /* /* */ ' */ FROM post LIMIT total() -- '`, 'uses total()'],
    [`SELECT id FROM post LIMIT U&"tot\\0061l"()`, 'uses total()'],
  ])('is returned unstored: %s', (text, cause) =>
    expectUnstored(text, async () => (await app.pool.query(text)).rowCount, cause),
  );

  it('is one that writes in its transaction, reads by a cursor, or elsewhere, or that goes on after a failure', async () => {
    const client = await connect(app.url);
    const other = openPool((await createDatabase(servers.postgres)).url);
    const inTransaction = async () => {
      for (const text of ['BEGIN', retitle('Draft'), TITLE, 'ROLLBACK']) await client.query(text);
    };
    await expectUnstored('transaction', inTransaction, 'not a plain read');
    await expectUnstored(
      'cursor',
      () => once(client.query(new pg.Query(TITLE)), 'end').then(() => 1),
      'cursor',
    );
    await expectUnstored(
      'elsewhere',
      async () => (await other.query(TITLE)).rows,
      'another database',
    );
    const failing = () => app.pool.query('SELECT 1 / views FROM post').then(String, () => 0);
    await expectUnstored('failure', failing, 'failed');
  });

  it('is logged once, without its values', async () => {
    for (const id of [1, 2, 3])
      await app.read(`SELECT * FROM late WHERE id = ${id} AND 'hunter2' <> ''`);
    expect(
      app.logs.filter(({ message }) => message.includes('late WHERE')).map((it) => it.message),
    ).toEqual([
      'Reader.rows: A result was not stored. The query `SELECT * FROM late WHERE id = ? AND ? <> ?` ' +
        'reads public.late, which is not watched. Run the SQL of ' +
        '`cache-guard sql public.late`, or give the method `postgres: false` to rely on its ttl and tags.',
    ]);
  });

  it('is stored with `postgres: false`', async () => {
    const work = async () => (await app.pool.query('SELECT now()::text')).rows;
    const call = () => app.cache.getOrLoad('out', work, { ttl: '1h', postgres: false });
    expect(await call()).toEqual(await call());
  });

  it.each([
    `SELECT twice(id), to_char(id, '9'), json_build_object('user', id), id AS user FROM post`,
    `SELECT 'now() is text' AS "now()" FROM post -- random()`,
    `SELECT id FROM post WHERE title = 'today'`,
    `SELECT id FROM post WHERE to_tsvector('english', title) @@ plainto_tsquery('english', 'news today')`,
    'SELECT 1',
    'SELECT * FROM part',
    '/* hint */ (SELECT id FROM post);',
  ])('is not %s', async (text) => {
    await app.load(text, async () => (await app.pool.query(text)).rowCount);
    expect((await app.cache.inspect(text)).freshFor).toBeGreaterThan(60_000);
  });

  it.each([
    ['SELECT id, now() FROM post'],
    ['SELECT since(id) FROM post'],
    ['SELECT enumlabel FROM pg_enum JOIN pg_type t ON t.oid = enumtypid'],
    ['SELECT id, CURRENT_DATE FROM post'],
    [`SELECT id, 'today'::date - '2020-01-01'::date FROM post`],
    [`SELECT id, '[now,)'::tstzrange FROM post`],
    ['SELECT id, $1::timestamptz FROM post', '10:00 tomorrow UTC'],
  ])('is not one that reads the clock, which lasts a second: %s', async (text, ...values) => {
    await app.load(text, async () => (await app.pool.query(text, values)).rowCount);
    const { age, freshFor = 0 } = await app.cache.inspect(text);
    expect([age, freshFor <= 1_000]).toEqual([expect.any(Number), true]);
  });

  it('is not one that sets a new connection up', async () => {
    const work = async () => {
      const client = await connect(app.url);
      await client.query(`SET client_min_messages TO warning; SET TIME ZONE 'UTC';`);
      await client.query('SELECT version()');
      await client.query(`SELECT oid FROM pg_type WHERE typname = 'hstore'`);
      const results = await Promise.all([client.query(TITLE), client.query(TITLE)]);
      return results.map(({ rows }) => rows);
    };
    await app.load('set-up', work);
    expect((await app.cache.inspect('set-up')).age).toBeDefined();
  });

  it("gives the driver's own errors to its caller", async () => {
    const error = await rejection(app.read('SELECT nothing FROM post'));
    expect(error).toMatchObject({ code: '42703' });
    expect(() => new pg.Client().query(null as any)).toThrow('null or undefined query');
  });
});
