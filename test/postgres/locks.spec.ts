import { describe, expect, it } from '@jest/globals';
import { postgresMigration } from 'nestjs-cache-guard';
import { sleep, times, until } from '../support/async.js';
import { startBouncer } from '../support/postgres-bouncer.js';
import { useServers } from '../support/postgres-topology.js';
import { BLOG, connect, createDatabase, inAnotherRequest, retitle, TITLE } from './support.js';

const { servers, start, join } = useServers();
const DOWN = postgresMigration([], { down: true });
const WAITING = 'SELECT 1 FROM pg_locks WHERE NOT granted';
const RENAME = `UPDATE author SET name = 'Renamed' WHERE id = 1`;

describe('the migration', () => {
  it.each([
    ['that watches both', false, postgresMigration(['author', 'post'])],
    ['that removes it', true, DOWN],
  ])('%s lets a transaction write two tables in the other order', async (_, isWatched, sql) => {
    const { url, outside } = await createDatabase(servers.postgres, BLOG, isWatched);
    const [writer, observer] = [await connect(url), await connect(url)];
    await writer.query(`BEGIN; ${retitle('Written')}`);
    // So the writer would be the one to find a deadlock, and to die of it.
    const migrating = outside(`SET deadlock_timeout = '1min'; ${sql}`);
    await until(async () => (await observer.query(WAITING)).rowCount);
    await Promise.all([writer.query(`${RENAME}; COMMIT`), migrating]);
    expect(await outside(`${TITLE}; SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal`)).toBe(
      `Written\n${isWatched ? 0 : 4}`,
    );
  });

  it('waits for no writer and evicts nothing if all is in place, and keeps lock_timeout', async () => {
    const app = await start();
    const [writer, migrator] = [await connect(app.url), await connect(app.url)];
    await app.title();
    await inAnotherRequest(writer, 'BEGIN', RENAME);
    const sql = `BEGIN; SET lock_timeout = '7s'; ${postgresMigration()} SHOW lock_timeout; COMMIT`;
    expect(((await migrator.query(sql)) as any)[3].rows).toEqual([{ lock_timeout: '7s' }]);
    await writer.query('COMMIT');
    expect(await app.isHit(TITLE)).toBe(true);
  });

  it('takes in a new column behind a long reader, but only after an open write', async () => {
    const app = await start();
    await app.outside('ALTER TABLE post ADD kind int; CREATE INDEX ON post (kind)');
    const [reader, writer] = [await connect(app.url), await connect(app.url)];
    await inAnotherRequest(reader, 'BEGIN', 'TABLE post');
    await inAnotherRequest(writer, 'BEGIN', 'UPDATE post SET kind = 5 WHERE id = 1');
    const migrating = app.outside(postgresMigration());
    await until(async () => (await app.pool.query(WAITING)).rowCount);
    await writer.query('COMMIT');
    await migrating;
    expect(await app.outside(`SELECT cache_guard.watched('post') -> 'keys'`)).toContain('kind');
  });

  it('lets reads pass while its way back waits for a long reader', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const [long, other] = [await connect(url), await connect(url)];
    await long.query('BEGIN; TABLE post');
    const migrating = outside(DOWN);
    await until(async () => (await other.query(WAITING)).rowCount);
    expect((await other.query(TITLE)).rows).toEqual([{ title: 'One' }]);
    await Promise.all([long.query('COMMIT'), migrating]);
  });
});

it('a first load does not notice a transaction that alters other tables under views', async () => {
  const app = await start();
  await app.outside(`CREATE TABLE a (id int); CREATE TABLE b (id int);
    CREATE VIEW of_a AS TABLE a; CREATE VIEW of_b AS TABLE b`);
  const altering = await connect(app.url);
  await inAnotherRequest(altering, 'BEGIN', 'ALTER TABLE b ADD x int');
  expect([await app.title(), await app.isHit(TITLE)]).toEqual(['One', true]);
  await altering.query('ALTER TABLE a ADD x int; COMMIT');
});

it("lets loads go on that hold all of PgBouncer's connections while the catalog needs one", async () => {
  const { name } = await createDatabase(servers.postgres);
  const app = await join((await startBouncer(servers.postgres)).urlOf(name));
  let begun = 0;
  const load = (id: number) =>
    app.load(`k${id}`, async () => {
      const client = await app.pool.connect();
      await client.query('BEGIN');
      begun++;
      await until(() => begun >= 5);
      const { rows } = await client.query(TITLE);
      await client.query('COMMIT');
      client.release();
      return rows[0].title;
    });
  expect((await times(5, load)).map(({ value }) => value)).toEqual(Array(5).fill('One'));
  expect(app.errors()[0]).toContain('No answer in a second');
  await until(async () => !(await load(0)).ran);
});

describe('before the first boot', () => {
  const rows = (first: number) =>
    Array.from({ length: 300 }, (_, n) => `INSERT INTO author VALUES (${first + n});`).join('');
  // A writer prunes at one in 251 of the sums of its transaction's id and a row's number.
  const PRUNE = `SELECT cache_guard.prune('0', true);`;

  it('two serializable imports both commit', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    const [one, other] = [await connect(url), await connect(url)];
    await one.query(`BEGIN ISOLATION LEVEL SERIALIZABLE; ${rows(1_000)} ${PRUNE}`);
    await other.query(`BEGIN ISOLATION LEVEL SERIALIZABLE; ${rows(2_000)} ${PRUNE}`);
    expect(await outside(`SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'`)).toBe('0');
    await Promise.all([one.query('COMMIT'), other.query('COMMIT')]);
    expect(await outside('SELECT count(*) FROM author')).toBe('602');
  });

  it('an import that is still open does not keep the cache off', async () => {
    const { url, outside } = await createDatabase(servers.postgres);
    await outside(RENAME);
    await inAnotherRequest(await connect(url), `BEGIN; ${rows(1_000)} ${PRUNE}`);
    const app = await join(url);
    expect([await app.title(), await app.isHit(TITLE)]).toEqual(['One', true]);
  });
});

it('a busy application is neither failed nor held up by migrations and a dump', async () => {
  const { url, outside } = await createDatabase(servers.postgres, BLOG, false);
  // The server judges the waits: a statement that waits for a lock for a second fails.
  await outside(`CREATE VIEW titles AS SELECT id, title FROM post; CREATE ROLE busy SUPERUSER LOGIN;
    ALTER ROLE busy SET lock_timeout = '1s'`);
  const app = await join(url.replace('postgres@', 'busy@'), { poolSize: 3 });
  let isBusy = true;
  let commits = 0;
  const transaction = async (id: number) => {
    const client = await app.pool.connect();
    const writes = [
      `UPDATE post SET views = views + 1 WHERE id = ${id}`,
      `UPDATE author SET karma = karma + 1 WHERE id = ${id}`,
    ];
    try {
      for (const sql of ['BEGIN', ...(id === 1 ? writes : writes.reverse()), 'COMMIT'])
        await client.query(sql);
      commits++;
    } finally {
      client.release();
    }
  };
  const reads = ['SELECT views FROM post WHERE id = 1', 'SELECT karma FROM author', 'TABLE titles'];
  const traffic = times(5, async (caller) => {
    for (; isBusy; await sleep(30))
      await (caller < 2 ? transaction(caller + 1) : app.read(reads[caller - 2]!));
  });
  const operations = async () => {
    for (const operation of [
      () => outside(postgresMigration()),
      () => until(() => app.isHit('TABLE titles')),
      () => outside('ALTER TABLE post ADD likes int'),
      () => outside('CREATE OR REPLACE VIEW titles AS SELECT id, title, likes FROM post'),
      () => Promise.all([servers.postgres.tool('pg_dump', url), outside(postgresMigration())]),
      () => outside(DOWN),
      () => outside(postgresMigration()),
    ]) {
      await operation();
      const before = commits;
      await until(() => commits > before + 1);
    }
  };
  await Promise.all([operations().finally(() => (isBusy = false)), traffic]);

  await app.caughtUp();
  await until(() => app.isHit(reads[0]!));
  for (const text of reads) expect(await app.read(text)).toEqual((await app.pool.query(text)).rows);
  expect(await outside('SELECT sum(views) FROM post')).toBe(String(commits));
});
