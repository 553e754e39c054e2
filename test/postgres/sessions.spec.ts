import { beforeAll, describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { Injectable } from '@nestjs/common';
import { type CachePolicy, HotCache, postgresMigration } from 'nestjs-cache-guard';
import pg from 'pg';
import { startApp } from '../support/app.js';
import { times } from '../support/async.js';
import {
  BLOG,
  connect,
  createDatabase,
  openPool,
  type ReaderApp,
  TITLE,
  useServers,
} from './support.js';

const { servers, start } = useServers();
beforeAll(() => servers.postgres.psql('postgres', 'CREATE ROLE member; CREATE ROLE staff'));

const TENANTS = ['red', 'blue'];
const schemaOf = (tenant: string) => `CREATE SCHEMA ${tenant}; SET search_path = ${tenant};
  CREATE TABLE item (id int PRIMARY KEY, name text); INSERT INTO item VALUES (1, '${tenant}');
  RESET search_path;`;
const ITEM = 'SELECT name FROM item WHERE id = 1';
const first = async (on: pg.Pool | pg.ClientBase, text: string, values?: unknown[]) =>
  Object.values((await on.query(text, values)).rows[0] ?? {})[0];

async function startTenants(options: Parameters<typeof start>[1] = {}) {
  const app = await start(BLOG + TENANTS.map(schemaOf).join(''), options);
  await app.pool.query(postgresMigration(['red.item', 'blue.item']));
  const pools = TENANTS.map((it) => openPool(app.url, { options: `-c search_path=${it}` }));
  return { ...app, pools };
}

/** Calls for one key, and says which of them ran. */
function caller({ cache }: Pick<ReaderApp, 'cache'>, key = 'k') {
  return async (work: () => Promise<unknown>, policy: CachePolicy = {}) => {
    let ran = false;
    const value = await cache.getOrLoad(key, () => ((ran = true), work()), {
      ttl: '1h',
      ...policy,
    });
    return { value, ran };
  };
}

describe('a schema for each tenant', () => {
  it('shares and stores nothing when no key tells the tenants apart', async () => {
    const app = await startTenants();
    const both = () => times(2, (at) => app.load('k', () => first(app.pools[at]!, ITEM)));
    const own = TENANTS.map((value) => ({ value, ran: true }));
    expect([await both(), await both()]).toEqual([own, own]);
    expect(app.errors()[0]).toContain('names item without a schema');
  });

  it('shares nothing from a function that each has its own of', async () => {
    const app = await startTenants();
    for (const it of TENANTS) {
      await app.pool.query(
        `CREATE FUNCTION ${it}.name() RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM ${it}.item'`,
      );
    }
    const call = (at: number) => app.load('k', () => first(app.pools[at]!, 'SELECT name()'));
    expect([(await call(0)).value, (await call(1)).value]).toEqual(TENANTS);
  });

  it('stops serving an entry when a second tenant gets such a table', async () => {
    const app = await start(`${BLOG} CREATE TABLE item (id int PRIMARY KEY, name text)`);
    await app.load('k', () => first(app.pool, ITEM));
    await app.pool.query(schemaOf('red'));
    const red = openPool(app.url, { options: '-c search_path=red' });
    expect((await app.load('k', () => first(red, ITEM))).value).toBe('red');
  });

  it.each(['scope', 'session'])("keeps each tenant's entry with a `%s`", async (option) => {
    const current = new AsyncLocalStorage<string>();
    const app = await startTenants(option === 'scope' ? { scope: () => current.getStore()! } : {});
    const call = (at: number) =>
      current.run(TENANTS[at]!, () =>
        caller(app)(
          () => first(app.pools[at]!, ITEM),
          option === 'session' ? { session: () => ({ search_path: TENANTS[at]! }) } : {},
        ),
      );
    await times(2, call);
    await app.pool.query(`UPDATE red.item SET name = 'rose'; ${schemaOf('green')}`);
    expect(await times(2, call)).toEqual([
      { value: 'rose', ran: true },
      { value: 'blue', ran: false },
    ]);
  });

  it.each<[string, string, string, object]>([
    ['SET and RESET', 'SET search_path = blue', 'RESET search_path', {}],
    ['SET LOCAL', 'BEGIN; SET LOCAL search_path TO "blue"', 'COMMIT', {}],
    ['set_config', `SELECT set_config('search_path', 'blue', false)`, 'DISCARD ALL', {}],
    ['a pipeline', 'SET search_path = blue', 'RESET search_path', { pipeline: true }],
  ])('follows the table that a query gets under %s', async (_, before, after, config) => {
    const app = await startTenants();
    const pool = openPool(app.url, { ...config, options: '-c search_path=red', max: 1 });
    const work = async () => {
      const client = await pool.connect();
      const answers = await Promise.all([before, ITEM, after].map((it) => client.query(it)));
      client.release();
      return answers[1]!.rows[0].name;
    };
    const call = () => caller(app)(work, { session: () => ({ search_path: 'blue' }) });
    await call();
    expect(await call()).toEqual({ value: 'blue', ran: false });
    await app.pool.query(`UPDATE blue.item SET name = 'navy'`);
    expect((await call()).value).toBe('navy');
  });
});

it("gives no tenant the result of another's database", async () => {
  const { url } = await createDatabase(servers.postgres);
  const databases = await times(2, () => createDatabase(servers.postgres));
  await databases[1]!.outside(`UPDATE post SET title = 'Theirs'`);
  const pools = [...databases.map((it) => it.url), url].map((it) => openPool(it));
  @Injectable()
  class Posts {
    @HotCache({ ttl: '1h', key: () => 'title' })
    title(tenant: number) {
      return first(pools[tenant]!, TITLE);
    }
  }
  const options = { redis: servers.redis.url, postgres: { url, driver: pg } };
  const posts = (await startApp(options, { providers: [Posts] })).module.get(Posts);
  expect(await times(2, (tenant) => posts.title(tenant))).toEqual(['One', 'Theirs']);
  // The followed database is one of the tenants' too.
  expect([await posts.title(2), await posts.title(1)]).toEqual(['One', 'Theirs']);
});

it.each([
  ['SHOW', `SET app.who = 'me'`, 'SHOW app.who'],
  ['current_setting', `SET app.who = 'me'`, `SELECT current_setting('app.who')`],
  ['a temporary table', `CREATE TEMP TABLE post AS SELECT 1 AS id, 'me' AS title`, TITLE],
  ['SELECT INTO', `SELECT 1 AS id, 'me' AS title INTO TEMP post`, TITLE],
])('gives each caller its own result of %s', async (_, setUp, text) => {
  const app = await start();
  const clients = await times(2, () => connect(app.url));
  for (const [at, client] of clients.entries()) {
    await app.load(`warm ${at}`, () => first(client, TITLE));
    await client.query(setUp.replace('me', `caller ${at}`));
  }
  const both = () =>
    times(2, async (at) => (await app.load('k', () => first(clients[at]!, text))).value);
  expect([...(await both()), ...(await both())]).toEqual([
    'caller 0',
    'caller 1',
    'caller 0',
    'caller 1',
  ]);
});

it('needs a `session` for a day, once requests set different time zones', async () => {
  const app = await start();
  const zones = ['Asia/Tokyo', 'America/Lima'];
  const clients = await times(2, () => connect(app.url));
  await times(2, (at) => clients[at]!.query(`SET TIME ZONE '${zones[at]}'`));
  const text = `SELECT '2020-01-02 00:00Z'::timestamptz::date::text`;
  const day = (at: number, policy = {}) => caller(app)(() => first(clients[at]!, text), policy);
  expect([(await day(0)).value, (await day(1)).value]).toEqual(['2020-01-02', '2020-01-01']);
  const declared = () => day(1, { session: () => ({ timezone: zones[1] }) });
  await declared();
  expect(await declared()).toEqual({ value: '2020-01-01', ran: false });
});

const NOTES = `CREATE TABLE note (id int PRIMARY KEY, owner text, body text);
  CREATE TABLE share (note_id int, reader text);
  INSERT INTO note VALUES (1, 'ann', 'Hers'), (2, 'bob', 'His');
  CREATE SCHEMA auth; GRANT USAGE ON SCHEMA auth TO member;
  CREATE FUNCTION auth.uid() RETURNS text STABLE LANGUAGE sql
    AS $$ SELECT nullif(current_setting('request.jwt.claims', true), '')::json ->> 'sub' $$;
  CREATE FUNCTION shared_with(text) RETURNS SETOF int STABLE SECURITY DEFINER SET search_path = public
    LANGUAGE sql AS 'SELECT note_id FROM share WHERE reader = $1';
  CREATE FUNCTION become(who text) RETURNS void LANGUAGE plpgsql
    AS $$ BEGIN PERFORM set_config('app.who', who, false); END $$;
  GRANT SELECT ON note, share TO member; ALTER TABLE note ENABLE ROW LEVEL SECURITY;`;
const BODIES = `SELECT string_agg(body, ' ' ORDER BY id) FROM note`;
const WHO = `current_setting('app.who')`;
const BY_OWNER = `${NOTES} CREATE POLICY own ON note USING (owner = ${WHO})`;
const GIVE = `UPDATE note SET owner = 'ann'`;
const SHARE = `INSERT INTO share VALUES (2, 'ann')`;

describe('row-level security', () => {
  const sessionOf = (who: string) => ({
    role: 'member',
    'app.who': who,
    'request.jwt.claims': JSON.stringify({ sub: who }),
  });
  const bodiesFor = async ({ pool }: ReaderApp, who: string) => {
    const client = await pool.connect();
    await client.query('BEGIN');
    for (const setting of Object.entries(sessionOf(who))) {
      await client.query('SELECT set_config($1, $2, true)', setting);
    }
    const bodies = await first(client, BODIES);
    await client.query('COMMIT');
    client.release();
    return bodies;
  };
  const call = (app: ReaderApp, who: string) =>
    caller(app)(() => bodiesFor(app, who), { session: () => sessionOf(who) });

  it.each([
    ['a setting', `owner = ${WHO}`, GIVE],
    ['a function, as in Supabase', 'owner = (SELECT auth.uid())', GIVE],
    [
      'another table',
      `owner = ${WHO} OR EXISTS (SELECT FROM share WHERE note_id = id AND reader = ${WHO})`,
      SHARE,
    ],
    [
      "a function with its owner's rights",
      `owner = ${WHO} OR id IN (SELECT shared_with(${WHO}))`,
      SHARE,
    ],
    ['a setting, until it is altered', `owner = ${WHO}`, 'ALTER POLICY own ON note USING (true)'],
  ])('is followed with a policy that reads %s', async (_, condition, write) => {
    const app = await start(`${NOTES} CREATE POLICY own ON note USING (${condition})`);
    const both = () => Promise.all([call(app, 'ann'), call(app, 'bob')]);
    await both();
    expect(await both()).toEqual([
      { value: 'Hers', ran: false },
      { value: 'His', ran: false },
    ]);
    await app.pool.query(write);
    expect((await call(app, 'ann')).value).toBe('Hers His');
  });

  it('is followed when a role joins another', async () => {
    const app = await start(`${BY_OWNER}; CREATE POLICY every ON note TO staff USING (true)`);
    expect((await call(app, 'ann')).value).toBe('Hers');
    await app.pool.query('GRANT staff TO member');
    expect((await call(app, 'ann')).value).toBe('Hers His');
    await app.pool.query('REVOKE staff FROM member');
  });

  it('is neither shared nor stored with no `session`', async () => {
    const app = await start(BY_OWNER);
    const both = () =>
      Promise.all(['ann', 'bob'].map((who) => app.load('k', () => bodiesFor(app, who))));
    await both();
    expect(await both()).toEqual([
      { value: 'Hers', ran: true },
      { value: 'His', ran: true },
    ]);
    expect(app.errors()[0]).toContain('Declare that with `session`');
  });

  it.each([
    ['SET', [`SET app.who = 'bob'`]],
    ['a function', [`SELECT become('bob')`]],
    ['a DO block', [`DO $$ BEGIN PERFORM become('bob'); END $$`]],
    ['RESET ROLE', ['RESET ROLE']],
    ['a rollback', [`SET app.who = 'bob'`, 'BEGIN', `SET app.who = 'ann'`, 'ROLLBACK']],
    [
      'the end of SET LOCAL',
      [`SET app.who = 'bob'`, 'BEGIN', `SET LOCAL app.who = 'ann'`, 'COMMIT'],
    ],
    [
      'a savepoint',
      [`BEGIN; SET app.who = 'bob'; SAVEPOINT a; SET app.who = 'ann'`, 'ROLLBACK TO a', 'COMMIT'],
    ],
    ['an error', [`SET app.who = 'bob'`, 'BEGIN', `SET app.who = 'ann'`, 'SELECT 1 / 0', 'COMMIT']],
  ])('stores nothing after %s has left the connection with other values', async (_, texts) => {
    const app = await start(BY_OWNER);
    const client = await connect(app.url);
    await client.query(`SET ROLE member; SET app.who = 'ann'`);
    const session = () => ({ role: 'member', 'app.who': 'ann' });
    const read = (key: string) => caller(app, key)(() => first(client, BODIES), { session });
    await read('before');
    for (const text of texts) await client.query(text).catch(() => {});
    expect((await read('after')).value).toContain('His');
    expect([(await read('before')).ran, (await read('after')).ran]).toEqual([false, true]);
    expect(app.errors()[0]).toMatch(/ran with another (app.who|role) than `session` gives/);
  });
});
