import { afterAll, expect, it } from '@jest/globals';
import type pg from 'pg';
import { times } from '../support/async.js';
import { RandomSql, SCHEMA } from './random-sql.js';
import { connect, openPool, useServers } from './support.js';

// `npm run test:postgres` runs many seeds. FIRST_SEED=7 SEEDS=1 repeats one.
const [FIRST, COUNT] = [Number(process.env.FIRST_SEED ?? 1), Number(process.env.SEEDS ?? 2)];
const [QUERIES, STEPS] = [50, 40];

/** Tables this small would always get the same plan. */
const PLANNERS = [
  [],
  ['seqscan'],
  ['hashjoin', 'nestloop'],
  ['hashjoin', 'mergejoin', 'seqscan', 'bitmapscan'],
  ['nestloop', 'indexscan', 'seqscan'],
];

const { start } = useServers();
const totals = { compared: 0, hits: 0, changed: 0, writes: 0 };
afterAll(() => void (process.env.SEEDS && console.log(totals)));

it.each(Array.from({ length: COUNT }, (_, index) => FIRST + index))(
  'every cached answer equals the database’s, with seed %d',
  async (seed) => {
    const app = await start(SCHEMA);
    const random = new RandomSql(seed * 7919);
    const pools = PLANNERS.map((off) => {
      const options = ['jit', ...off.map((it) => `enable_${it}`)].map((it) => `-c ${it}=off`);
      return openPool(app.url, { options: options.join(' '), max: 3 });
    });
    const own = await connect(app.url);
    // Triggers tell psql nothing, so only the outbox has its writes.
    const outside = await connect(`${app.url}&application_name=psql`);
    const write = (client: pg.Client, text: string) => {
      totals.writes++;
      // A random write may break a constraint.
      return client.query(text).catch((error) => expect(error.code).toMatch(/^(23|25P02)/));
    };
    for (let row = 0; row < 50; row++) await write(own, random.insert());

    const queries = Array.from({ length: QUERIES }, () => {
      const [text, pool] = [random.query(), random.pick(pools)];
      const ask = async () =>
        (await pool.query(text)).rows
          .map((row) => JSON.stringify(row))
          .sort()
          .join();
      return { text, ask, last: '' };
    });
    const readAll = () => Promise.all(queries.map(({ text, ask }) => app.load(text, ask)));

    for (let step = 0; step < STEPS; step++) {
      const kind =
        step % 20 === 19
          ? 'outside'
          : random.pick(['one', 'one', 'one', 'COMMIT', 'ROLLBACK', 'race']);
      const writes = Array.from({ length: kind === 'one' ? 1 : 3 }, () => random.write());
      const texts = /^[A-Z]/.test(kind) ? ['BEGIN', ...writes, kind] : writes;
      const racing = kind === 'race' && readAll();
      for (const text of texts) await write(kind === 'outside' ? outside : own, text);
      await (kind === 'outside' ? app.caughtUp() : racing);

      const [cached, truth] = await Promise.all([
        readAll(),
        times(QUERIES, (at) => queries[at]!.ask()),
      ]);
      for (const [at, query] of queries.entries()) {
        const [{ value, ran }, about] = [cached[at]!, { query: query.text, texts }];
        if (value !== truth[at])
          expect({ ...about, value }).toEqual({ ...about, value: truth[at] });
        totals.compared++;
        totals.hits += Number(!ran);
        totals.changed += Number(step > 0 && value !== query.last);
        query.last = value;
      }
    }
    expect(app.errors()).toEqual([]);
    expect(app.cache.stats().hits).toBeGreaterThan((QUERIES * STEPS) / 4);
  },
);
