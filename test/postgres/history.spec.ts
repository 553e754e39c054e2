import { expect, it } from '@jest/globals';
import { times } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { staleReads } from '../validity/history.js';
import type { Commands } from './history-worker.js';
import { connect, createDatabase, useServers } from './support.js';

const SCHEMA = `CREATE ROLE clerk;
  CREATE TABLE stock (id int, tenant int, version int DEFAULT 0, PRIMARY KEY (id, tenant));
  INSERT INTO stock VALUES (0, 0), (0, 1), (1, 0), (1, 1);
  GRANT SELECT, UPDATE ON stock TO clerk; ALTER TABLE stock ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON stock USING (tenant = current_setting('app.tenant')::int)`;

const { servers } = useServers();

it('loses no update and serves no old row, in 3 processes with 2 tenants and each isolation level', async () => {
  const { url } = await createDatabase(servers.postgres, SCHEMA);
  const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: 'history' };
  const file = new URL('./history-worker.ts', import.meta.url);
  const workers = await times(3, () => startWorker<Commands>(file, env));
  const all = async <T>(command: (call: (typeof workers)[number]['call']) => Promise<T>) =>
    (await Promise.all(workers.map(({ call }) => command(call)))).flat();

  const writes = Number(process.env.WRITES ?? 72);
  const [reads, commits] = await Promise.all([
    all((call) => call.read()),
    all((call) => call.write(writes)).finally(() => all((call) => call.stopReading())),
  ]);

  expect(staleReads(reads, commits)).toEqual([]);
  const { rows } = await (await connect(url)).query('SELECT sum(version)::int FROM stock');
  expect(rows[0].sum).toBe(commits.length);
  // The run proves something only if the cache served values meanwhile.
  const stats = await all((call) => call.stats());
  expect(stats.reduce((sum, { hits }) => sum + hits, 0)).toBeGreaterThan(50);
  expect(commits.length).toBeGreaterThan(writes);
}, 300_000);
