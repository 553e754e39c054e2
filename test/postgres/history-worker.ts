import { CacheGuardService } from 'nestjs-cache-guard';
import pg from 'pg';
import { sleep, times } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';
import type { Observation } from '../validity/history.js';

const LEVELS = ['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'];
const [TENANTS, IDS] = [2, 2];

const { REDIS: redis, DATABASE: url, NAMESPACE: namespace } = process.env;
const postgres = { url, driver: pg, maxLag: '60s' } as const;
const app = await bootstrap({ redis: redis!, namespace, postgres, redisTimeout: '10s' });
const cache = app.get(CacheGuardService);
const pools = Array.from({ length: TENANTS }, (_, tenant) => {
  const options = `-c role=clerk -c app.tenant=${tenant}`;
  return new pg.Pool({ connectionString: url, options, max: 3 }).on('error', () => {});
});
let isReading = true;

/** The machine's monotonic clock, which all its processes share. */
const now = () => Number(process.hrtime.bigint() / 1_000n);

/** Both tenants have the same ids, so only `session` tells their entries apart. */
async function versionOf(row: number, on?: pg.PoolClient) {
  const [tenant, id] = [row % TENANTS, Math.floor(row / TENANTS)];
  const load = async () =>
    (await (on ?? pools[tenant]!).query('SELECT * FROM stock WHERE id = $1', [id])).rows[0];
  const session = () => ({ role: 'clerk', 'app.tenant': tenant });
  const stock = await cache.getOrLoad(`stock:${id}`, load, { ttl: '1h', session });
  if (stock.tenant !== tenant) throw new Error("A tenant got another's row.");
  return stock.version as number;
}

/** Gives the new version, or nothing if the transaction has lost against another. */
async function countUp(row: number, level: string) {
  const [client, id] = [await pools[row % TENANTS]!.connect(), Math.floor(row / TENANTS)];
  try {
    await client.query(`BEGIN ISOLATION LEVEL ${level}`);
    // The stricter levels notice a lost update by themselves.
    if (level === LEVELS[0])
      await client.query('SELECT id FROM stock WHERE id = $1 FOR UPDATE', [id]);
    const version = (await versionOf(row, client)) + 1;
    await client.query('UPDATE stock SET version = $2 WHERE id = $1', [id, version]);
    await client.query('COMMIT');
    return version;
  } catch (error) {
    if ((error as pg.DatabaseError).code !== '40001') throw error;
    return void (await client.query('ROLLBACK'));
  } finally {
    client.release();
  }
}

const commands = {
  async read() {
    const reads: Observation[] = [];
    await times(6, async (reader) => {
      for (let turn = reader; isReading; turn++) {
        const [row, time] = [turn % (TENANTS * IDS), now()];
        reads.push({ row, time, version: await versionOf(row) });
        await sleep(2);
      }
    });
    return reads;
  },
  async write(count: number) {
    const commits: Observation[] = [];
    for (let turn = 0; turn < count; turn++) {
      const row = turn % (TENANTS * IDS);
      const version = await countUp(row, LEVELS[turn % LEVELS.length]!);
      if (version) commits.push({ row, version, time: now() });
      await sleep(10);
    }
    return commits;
  },
  stopReading: () => void (isReading = false),
  stats: () => cache.stats(),
};
serve(commands);

export type Commands = typeof commands;
