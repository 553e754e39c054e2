import { afterAll, beforeAll, expect, it } from '@jest/globals';
import type pg from 'pg';
import { until } from '../support/async.js';
import type { PostgresServer } from '../support/postgres-server.js';
import { RandomSql, SCHEMA } from './random-sql.js';
import { connect, openPool, useServers } from './support.js';

// `npm run test:postgres` runs many seeds. FIRST_SEED=7 SEEDS=1 repeats one.
const [FIRST, COUNT] = [Number(process.env.FIRST_SEED ?? 1), Number(process.env.SEEDS ?? 1)];
const [QUERIES, STEPS] = [60, 40];
const LEVELS = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'];

/** Tables this small would always get the same plan. */
const PLANNERS = [
  [],
  ['seqscan'],
  ['hashjoin', 'nestloop'],
  ['hashjoin', 'mergejoin', 'seqscan', 'bitmapscan'],
  ['nestloop', 'indexscan', 'seqscan'],
];

/** Where a query runs, and in what. Queries with one text have one key. */
interface Route {
  pool: pg.Pool;
  begin?: string;
  session?: Record<string, string>;
}

const { servers, start } = useServers();
let standby: PostgresServer;
beforeAll(async () => {
  await servers.postgres.psql('postgres', 'CREATE ROLE tenant');
  standby = await servers.postgres.startStandby(20);
});
const totals = { compared: 0, hits: 0, standbyHits: 0, changed: 0, writes: 0, inTransactions: 0 };
afterAll(() => void (process.env.SEEDS && console.log(totals)));

async function ask(on: pg.Pool | pg.ClientBase, text: string) {
  const rows = (await on.query(text)).rows.map((row) => JSON.stringify(row));
  return rows.sort().join();
}

async function askBy({ pool, begin, session = {} }: Route, text: string) {
  if (!begin) return ask(pool, text);
  const client = await pool.connect();
  await client.query(begin);
  for (const it of Object.entries(session))
    await client.query('SELECT set_config($1, $2, true)', it);
  const answer = await ask(client, text);
  await client.query('COMMIT');
  client.release();
  return answer;
}

it.each(Array.from({ length: COUNT }, (_, index) => FIRST + index))(
  'every cached answer equals the database’s, with seed %d',
  async (seed) => {
    const app = await start(SCHEMA);
    const random = new RandomSql(seed * 7919);
    const pools = PLANNERS.map((off) => {
      const options = ['jit', ...off.map((it) => `enable_${it}`)].map((it) => `-c ${it}=off`);
      return openPool(app.url, { options: options.join(' '), max: 3 });
    });
    const ofStandby = openPool(standby.urlOf(app.name), { options: '-c jit=off', max: 2 });
    const watcher = await connect(standby.url);
    const replayed = async () => {
      const { lsn } = (await app.pool.query('SELECT pg_current_wal_flush_lsn() AS lsn')).rows[0];
      const text = 'SELECT pg_last_wal_replay_lsn() >= $1 AS done';
      await until(async () => (await watcher.query(text, [lsn])).rows[0].done);
    };
    const own = await connect(`${app.url}&options=-c%20jit%3Doff`);
    // Triggers tell psql nothing, so only the outbox has its writes.
    const outside = await connect(`${app.url}&application_name=psql`);
    const write = async (client: pg.Client, text: string) => {
      totals.writes++;
      // A random write may break a constraint.
      return client.query(text).catch((error) => void expect(error.code).toMatch(/^(23|25P02)/));
    };
    for (let row = 0; row < 50; row++) await write(own, random.insert());
    await replayed();

    const queries = Array.from({ length: QUERIES }, (): [string, Route][] => {
      const [text, pool] = [random.query(), random.pick(pools)];
      const begin = `BEGIN ISOLATION LEVEL ${random.pick(LEVELS)}`;
      const tenant = (level: string) => ({
        pool,
        begin,
        session: { role: 'tenant', 'app.level': level },
      });
      const routes = random.pick<Route[]>([
        [{ pool }],
        [{ pool }],
        [{ pool, begin }],
        [{ pool: ofStandby }],
        [tenant('3'), tenant('6')],
      ]);
      return routes.map((route) => [text, route]);
    })
      .flat()
      .map(([text, route]) => ({ text, route, last: '' }));
    const read = async (text: string, route: Route, load = () => askBy(route, text)) => {
      let ran = false;
      const policy = { ttl: '1h', session: () => route.session ?? {} };
      return { value: await app.cache.getOrLoad(text, () => ((ran = true), load()), policy), ran };
    };
    const readAll = () => Promise.all(queries.map(({ text, route }) => read(text, route)));

    /** The writer reads its own writes through the cache, while others fill it. */
    const transaction = async (writes: string[], end: string) => {
      await own.query(`BEGIN ISOLATION LEVEL ${random.pick(LEVELS)}; SELECT id FROM a FOR UPDATE`);
      let isSound = true;
      for (const text of writes) isSound &&= Boolean(await write(own, text));
      for (const { text, route } of isSound ? [random.pick(queries), random.pick(queries)] : []) {
        expect((await read(text, route, () => ask(own, text))).value).toBe(await ask(own, text));
        totals.inTransactions++;
      }
      await own.query(end);
    };

    for (let step = 0; step < STEPS; step++) {
      const kind =
        step % 20 === 19
          ? 'outside'
          : random.pick(['one', 'one', 'one', 'COMMIT', 'ROLLBACK', 'race']);
      const isTransaction = /^[A-Z]/.test(kind);
      const writes = Array.from({ length: kind === 'one' ? 1 : 3 }, () => random.write());
      const racing = (kind === 'race' || isTransaction) && readAll();
      if (isTransaction) await transaction(writes, kind);
      else for (const text of writes) await write(kind === 'outside' ? outside : own, text);
      // The standby has yet to replay these writes, so what it gives now must not be kept.
      const ofOld = queries.filter(({ route }) => route.pool === ofStandby);
      await Promise.all([racing, ...ofOld.map(({ text, route }) => read(text, route))]);
      await Promise.all([kind === 'outside' && app.caughtUp(), replayed()]);

      const [cached, truth] = await Promise.all([
        readAll(),
        Promise.all(queries.map(({ text, route }) => askBy(route, text))),
      ]);
      for (const [at, query] of queries.entries()) {
        const [{ value, ran }, about] = [cached[at]!, { query: query.text, writes }];
        if (value !== truth[at])
          expect({ ...about, value }).toEqual({ ...about, value: truth[at] });
        totals.compared++;
        totals.hits += Number(!ran);
        totals.standbyHits += Number(!ran && query.route.pool === ofStandby);
        totals.changed += Number(step > 0 && value !== query.last);
        query.last = value;
      }
    }
    expect(app.errors()).toEqual([]);
    expect(app.cache.stats().hits).toBeGreaterThan((QUERIES * STEPS) / 4);
  },
  300_000,
);
