import { describe, expect, it } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect as dial, createServer, type Socket } from 'node:net';
import { postgresMigration } from 'nestjs-cache-guard';
import pg from 'pg';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { useServers } from '../support/postgres-topology.js';
import { HOST } from '../support/redis-server.js';
import { BLOG, connect, createDatabase, type ReaderApp, retitle, TITLE } from './support.js';

const { servers, start, join } = useServers();
const cached = (app: ReaderApp) => until(() => app.isHit(TITLE).catch(() => false));
const titleBecomes = (app: ReaderApp, title: string) =>
  until(async () => (await app.title().catch(() => '')) === title);
const logOf = (app: ReaderApp) => app.logs.map(({ message }) => message).join('\n');

describe('a dump', () => {
  const follows = async (app: ReaderApp, outside: (sql: string) => Promise<string>) => {
    await cached(app);
    await outside(`UPDATE author SET name = 'Other'`);
    await app.caughtUp();
    expect(await app.isHit(TITLE)).toBe(true);
    await outside(retitle('Restored'));
    await titleBecomes(app, 'Restored');
  };

  it('is followed on a new server, whose transaction ids are lower', async () => {
    const [old, server] = [await start(), await PostgresServer.start()];
    await old.title();
    await old.outside(`${'SELECT pg_current_xact_id();'.repeat(500)} ${retitle('Dumped')}`);
    const file = `${server.directory}/dump`;
    await servers.postgres.tool('pg_dump', '--format=custom', '-f', file, old.url);
    await server.tool('pg_restore', '--exit-on-error', '-d', server.url, file);
    const outside = (sql: string) => server.psql('postgres', sql);
    const app = await join(server.url);
    expect(await outside('SELECT count(*) FROM cache_guard.outbox')).toBe('0');
    await follows(app, outside);
  });

  it('of data alone goes into a database where the application has run', async () => {
    const from = await start();
    await from.title();
    const app = await start(`${BLOG} TRUNCATE author CASCADE`);
    expect(await app.title()).toBeUndefined();
    await app.outside(await servers.postgres.tool('pg_dump', '--data-only', from.url));
    await titleBecomes(app, 'One');
    await app.caughtUp();
    await follows(app, app.outside);
  });
});

it('follows the name in `url` to a new primary, while the old one stays up', async () => {
  const { name } = await createDatabase(servers.postgres);
  let target = servers.postgres;
  // As a name in DNS does, it leads only new connections to the new server.
  const address = createServer((client) => {
    const server = dial(target.port, HOST).on('error', () => client.destroy());
    client
      .on('error', () => server.destroy())
      .pipe(server)
      .pipe(client);
  }).listen(0, HOST);
  await once(address, 'listening');
  onCleanUp(() => void address.close());
  const url = `postgres://postgres@${HOST}:${(address.address() as AddressInfo).port}/${name}`;
  const standby = await servers.postgres.startStandby();
  const app = await join(url, { maxLag: 1_000 });
  const title = async () => {
    const work = async () => (await (await connect(url)).query(TITLE)).rows[0].title;
    return app.load('title', work);
  };
  await until(async () => !(await title()).ran);

  target = standby;
  await until(
    () => /The server is read-only/.test(logOf(app)) && !app.cache.stats().postgres!.following,
  );
  await standby.promote();
  await standby.psql(name, retitle('Moved'));
  await until(async () => !(await title()).ran);
  expect((await title()).value).toBe('Moved');
  expect(app.eventsOf('postgres').map(({ state }) => state)).toEqual(
    expect.arrayContaining(['behind', 'reset', 'following']),
  );
});

it("answers a change of schema while the library's own connection hangs", async () => {
  let held: Socket[] | undefined;
  const silent = createServer((socket) => (held ? held.push(socket) : socket.destroy()));
  await once(silent.listen(0, HOST), 'listening');
  const { url } = await createDatabase(servers.postgres);
  const connection = { port: (silent.address() as AddressInfo).port };
  const app = await join(url, { postgres: { url, connection, driver: pg } });
  const tries: Socket[] = (held = []);
  onCleanUp(() => [silent.close(), tries.map((socket) => socket.destroy())]);
  await until(() => tries.length);
  await app.pool.query('CREATE TEMP TABLE t ()');
  // The catch-up would be a second try, after the first has timed out.
  expect(tries).toHaveLength(1);
});

it('sees the commit of a transaction that was prepared before a crash', async () => {
  const { url, outside } = await createDatabase(servers.postgres);
  const app = await join(url);
  await outside(`BEGIN; ${retitle('Prepared')}; PREPARE TRANSACTION 'crash'`);
  await servers.postgres.kill();
  await servers.postgres.restart();
  await until(() => app.eventsOf('postgres').some(({ state }) => state === 'reset'));
  await cached(app);
  await outside(`COMMIT PREPARED 'crash'`);
  await titleBecomes(app, 'Prepared');
});

describe('a role', () => {
  it('that is read-only and serializable by default needs only the documented grant', async () => {
    const hardened = `${BLOG} ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC`;
    const { name, outside } = await createDatabase(servers.postgres, hardened);
    await outside(`CREATE ROLE viewer LOGIN; GRANT SELECT ON post TO viewer;
      ALTER ROLE viewer SET default_transaction_read_only = on;
      ALTER ROLE viewer SET default_transaction_isolation = serializable;
      GRANT USAGE ON SCHEMA cache_guard TO viewer`);
    const app = await join(servers.postgres.urlOf(name, 'viewer'));
    expect([await app.title(), await app.isHit(TITLE), app.logs]).toEqual(['One', true, []]);
    await outside(retitle('Seen'));
    await titleBecomes(app, 'Seen');
  });

  it('learns no secret key from a notice, the outbox or Redis', async () => {
    const token = '0e0b7c1a-5f3d-4b7e-9a41-c2d86f5e7a10';
    const app =
      await start(`CREATE TABLE account (id int, name text, reset_token uuid UNIQUE, code text UNIQUE);
      INSERT INTO account VALUES (1, 'Ann', '${token}', 'open-sesame')`);
    const byToken = () => app.read('SELECT name FROM account WHERE reset_token = $1', token);
    await byToken();
    const keys = await servers.redis.admin.keys('*~pg*');
    const notices: unknown[] = [];
    const client = (await connect(app.url)).on('notice', (notice) => notices.push({ ...notice }));
    await client.query(`UPDATE account SET name = 'Anna'`);
    const outbox = await app.outside(`SELECT cache_guard.poll('1:1:', NULL)`);
    for (const seen of [JSON.stringify(notices), outbox]) expect(seen).toContain('reset_token=');
    expect(JSON.stringify([notices, outbox, keys])).not.toMatch(/0e0b7c1a|sesame/);
    expect(await byToken()).toEqual([{ name: 'Anna' }]);
  });
});

it("connects with pg's options, beside a URL or in its place", async () => {
  const { name, url, outside } = await createDatabase(servers.postgres);
  const { directory, port } = servers.postgres;
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test';
  const files = [
    '-keyout',
    'server.key',
    '-out',
    'server.crt',
    '-addext',
    `subjectAltName=IP:${HOST},DNS:localhost`,
  ];
  execFileSync('openssl', [...request.split(' '), ...files], { cwd: directory, stdio: 'ignore' });
  const { uid, gid } = statSync(directory);
  chownSync(`${directory}/server.key`, uid, gid);
  const rules = `hostssl all secure ${HOST}/32 scram-sha-256\nhost all postgres ${HOST}/32 trust`;
  writeFileSync(`${directory}/pg_hba.conf`, rules);
  await outside(`SET password_encryption = 'scram-sha-256'; CREATE ROLE secure SUPERUSER LOGIN PASSWORD 'word';
    ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()`);
  await until(async () => (await outside('SHOW ssl')) === 'on');

  const secrets = {
    ssl: { ca: readFileSync(`${directory}/server.crt`) },
    password: async () => 'word',
  };
  for (const given of [
    { url: `postgres://secure@${HOST}:${port}/${name}`, connection: secrets },
    { connection: { host: HOST, port, database: name, user: 'secure', ...secrets } },
  ]) {
    const app = await join(url, { postgres: { ...given, driver: pg, maxLag: '1m' } });
    expect([await app.title(), await app.isHit(TITLE), app.logs]).toEqual(['One', true, []]);
  }
});

describe('an upgrade from schema 1', () => {
  const VERSION_1 = readFileSync(
    new URL('../fixtures/postgres-schema-1.sql', import.meta.url),
    'utf8',
  );
  /** What a process that needs schema 1 polls with. */
  const OLD_POLL = `SELECT cache_guard.prune('20 seconds'); SELECT cache_guard.changes('fleet', NULL, NULL)`;

  it.each(['migration', 'deploy'])('gives no old answer if the %s comes first', async (first) => {
    const { url, outside } = await createDatabase(servers.postgres, `${BLOG} ${VERSION_1}`, false);
    await outside(`${OLD_POLL}; ${retitle('Old')}`);
    const namespace = uniqueNamespace();
    const stamps = ['database', 'public.post'].map((it) => `${namespace}:{~pg ${it}}:tag`);
    const keepOldEntry = () =>
      Promise.all(stamps.map((key) => servers.redis.admin.set(key, 'stamp')));
    const hasStamps = () => Promise.all(stamps.map((key) => servers.redis.admin.exists(key)));
    await keepOldEntry();
    // The tables that it does not name are upgraded too.
    const migrate = () => outside(postgresMigration('author'));
    if (first === 'migration') await migrate();
    const app = await join(url, { namespace, redis: servers.redis.url });
    if (first === 'deploy') {
      expect(logOf(app)).toContain('Run the SQL of `cache-guard sql`');
      expect([await app.title(), await app.isHit(TITLE)]).toEqual(['Old', false]);
      await app.pool.query(retitle('Between'));
      expect([await app.title(), await hasStamps()]).toEqual(['Between', [1, 0]]);
      await migrate();
    }
    await cached(app);
    expect((await hasStamps())[0]).toBe(0);
    await app.pool.query(retitle('New'));
    expect(await app.title()).toBe('New');
    await expect(outside(OLD_POLL)).rejects.toThrow('does not exist');
    const left = `SELECT count(*) FROM pg_proc WHERE proname ~ '^note_[0-9a-f]+$'`;
    expect(await outside(`${left}; SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal`)).toBe(
      '3\n6',
    );
  });

  it('is undone by the old SQL, and can then be made again', async () => {
    const app = await start(BLOG, { maxLag: 1_000 });
    await cached(app);
    await app.outside(`${VERSION_1} ${OLD_POLL}; ${retitle('Back')}`);
    await titleBecomes(app, 'Back');
    await until(() => !app.cache.stats().postgres!.following);
    await app.outside(postgresMigration());
    await cached(app);
  });
});
