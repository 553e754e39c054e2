import { beforeAll, describe, expect, it } from '@jest/globals';
import { CacheGuardHealthIndicator } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { sleep, until } from '../support/async.js';
import { useServers } from '../support/postgres-topology.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';
import { BLOG, createDatabase, type ReaderApp, retitle, startReader, TITLE } from './support.js';

const { servers, start } = useServers();
const SCHEMA = `${BLOG} CREATE TABLE item (id int PRIMARY KEY, shop int, sku text UNIQUE, token uuid UNIQUE);
  CREATE INDEX ON item (shop)`;
const OTHER = 'SELECT title FROM post WHERE id = 2';

async function insert(app: ReaderApp, rows: number, size: number) {
  const sql = `INSERT INTO item SELECT n, n, n, gen_random_uuid() FROM generate_series($1::int + 1, $1 + ${size}) n`;
  for (let first = 0; first < rows; first += size) await app.pool.query(sql, [first]);
}

async function startOn(redis: RedisServer, options: Parameters<typeof startReader>[2] = {}) {
  const database = await createDatabase(servers.postgres, SCHEMA);
  const app = await startReader(redis.url, database.url, options);
  await until(() => app.isHit(TITLE));
  return { ...database, ...app };
}

// It comes to rest while the other tests run.
let idle: Awaited<ReturnType<typeof start>>;
beforeAll(async () => {
  idle = await start();
  await Promise.all([idle.title(), idle.read(OTHER)]);
});

describe('an import', () => {
  it.each([
    ['500 at a time', 20_000, 500],
    ['50 at a time, which no method reads', 1_500, 50],
  ])('of rows, %s, pushes no entry out of a small Redis', async (_, rows, size) => {
    const redis = await RedisServer.start({
      config: ['maxmemory 12mb', 'maxmemory-policy allkeys-lru'],
    });
    const namespace = uniqueNamespace();
    const app = await startOn(redis, { namespace });
    await insert(app, rows, size);
    await app.caughtUp();
    const [ledger] = await redis.admin.keys('*ledger');
    expect([await app.isHit(TITLE), (await redis.admin.zcard(ledger!)) < 20]).toEqual([true, true]);
  });

  it('that is very fast names the table, though it has readers', async () => {
    const app = await start(SCHEMA);
    const text = 'SELECT sku FROM item WHERE id = 0';
    await app.read(text);
    await insert(app, 100, 50);
    expect(await app.isHit(text)).toBe(true);
    await app.pool.query(`DO $$ BEGIN FOR n IN 101..2200 LOOP
      INSERT INTO item VALUES (n); IF n % 50 = 0 THEN COMMIT; END IF; END LOOP; END $$`);
    expect(await app.isHit(text)).toBe(false);
  });

  it('loses no entry while Redis is frozen', async () => {
    const redis = await RedisServer.start();
    const app = await startOn(redis, { redisTimeout: 300 });
    const count = async () => (await app.read('SELECT count(*)::int FROM item'))[0].count;
    await count();
    redis.freeze();
    await insert(app, 2_500, 50);
    redis.thaw();
    await until(() => !app.cache.stats().degraded);
    expect([await count(), await app.isHit(TITLE)]).toEqual([2_500, true]);
  });
});

it('goes on hitting and evicting while Redis is full', async () => {
  const redis = await RedisServer.start();
  const app = await startOn(redis);
  await app.read(OTHER);
  await redis.admin.config('SET', 'maxmemory', 1);
  await app.outside(retitle('Full'));
  await app.caughtUp();
  expect(await app.title()).toBe('Full');
  await app.caughtUp();
  expect(await app.isHit(OTHER)).toBe(true);
});

it('goes on while a shard of a Cluster is dead, and evicts there when it is back', async () => {
  const cluster = await RedisCluster.start();
  const dead = (cluster.primaryOf('~pg all') + 1) % 3;
  const ENDINGS = ['', ' *', ' * [rows]', ' * [n]', ' * [main]'];
  const lostBy = (table: string) =>
    [table, ...ENDINGS.map((it) => `~pg public.${table}${it}`)].map(
      (it) => cluster.primaryOf(it) === dead,
    );
  const tables = Array.from({ length: 1_000 }, (_, n) => `t${n}`);
  const spared = tables.find((it) => !lostBy(it).includes(true))!;
  // Only the stamp of the table itself is on the dead shard.
  const written = tables.find((it) => lostBy(it).lastIndexOf(true) === 1 && !lostBy(it)[0])!;
  const schema = [spared, written].map((it) => `CREATE TABLE ${it} AS SELECT 1 AS n`).join(';');
  const { url, outside } = await createDatabase(servers.postgres, schema);
  const app = await startReader(cluster.client() as any, url, { redisTimeout: 2_000 });
  const read = (table: string) =>
    app.load(
      table,
      async () => (await app.pool.query(`SELECT max(n) AS n FROM ${table}`)).rows[0].n,
    );
  for (const table of [spared, written]) await until(async () => !(await read(table)).ran);

  await cluster.primaries[dead]!.admin.save();
  await cluster.primaries[dead]!.kill();
  await outside(`INSERT INTO ${written} SELECT generate_series(2, 200)`);
  await app.caughtUp();
  expect(await read(spared)).toEqual({ value: 1, ran: false });

  await cluster.primaries[dead]!.restart();
  await until(async () => {
    const { value, ran } = await read(written);
    expect(value).toBe(200);
    return !ran;
  });
});

it('an idle application sends nothing, and its next call catches up first', async () => {
  await until(() => idle.cache.stats().postgres!.resting);
  await idle.outside(`${retitle('Meanwhile')}; SELECT cache_guard.prune('0')`);
  const { statements } = idle.cache.stats().postgres!;
  await sleep(700);
  expect((await idle.module.get(CacheGuardHealthIndicator).check()).cache).toMatchObject({
    mode: 'healthy',
    postgres: { resting: true, following: true, statements },
  });
  expect([await idle.title(), await idle.isHit(OTHER)]).toEqual(['Meanwhile', true]);
  expect(idle.cache.stats().postgres!.resting).toBe(false);
});
