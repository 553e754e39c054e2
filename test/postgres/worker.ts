import { CacheGuardService } from 'nestjs-cache-guard';
import pg from 'pg';
import { bootstrap, serve } from '../support/serve.js';

const { REDIS: redis, DATABASE: url, NAMESPACE: namespace } = process.env;
const pool = new pg.Pool({ connectionString: url }).on('error', () => {});
const postgres = { url, driver: pg, maxLag: '60s' } as const;
const app = await bootstrap({
  redis: redis!,
  namespace,
  postgres,
  redisTimeout: '10s',
  settleTime: 0,
});
const cache = app.get(CacheGuardService);
const query = async (text: string) => (await pool.query(text)).rows;

const commands = {
  query,
  read: (text: string) => cache.getOrLoad(text, () => query(text), { ttl: '1h' }),
  stats: () => cache.stats(),
  close: () => Promise.all([app.close(), pool.end()]).then(() => {}),
};
serve(commands);

export type Commands = typeof commands;
