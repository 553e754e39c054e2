import { CacheGuardService } from 'nestjs-cache-guard';
import pg from 'pg';
import { setTimeout as sleep } from 'node:timers/promises';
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
  /** Adds a view to a locked post, by a read that is cached and warm. */
  async countView() {
    const text = 'SELECT views FROM post WHERE id = 1';
    const views = (on: pg.Pool | pg.PoolClient) =>
      cache.getOrLoad(text, async () => (await on.query(text)).rows[0].views, { ttl: '1h' });
    await views(pool);
    const client = await pool.connect();
    await client.query('BEGIN; SELECT id FROM post WHERE id = 1 FOR UPDATE');
    await client.query('UPDATE post SET views = $1 WHERE id = 1', [(await views(client)) + 1]);
    await client.query('COMMIT');
    client.release();
  },
  /** Calls that began to wait while no hook was on wake during another request's transaction. */
  async readBesideTransaction(text: string) {
    await commands.read(text);
    await sleep(1);
    let wake!: () => void;
    const begun = new Promise<void>((resolve) => (wake = resolve));
    let hasBegun = false;
    // Between two immediates, where the driver's results are handed over too.
    const timer = setInterval(() => hasBegun && [wake, wake].map((it) => setImmediate(it)), 1);
    const reader = async () => (await begun, commands.read(text));
    const readers = Promise.all([reader(), reader(), reader()]);
    const writer = async () => {
      const client = await pool.connect();
      await client.query('BEGIN');
      hasBegun = true;
      await readers;
      await client.query('COMMIT');
      client.release();
    };
    await writer();
    clearInterval(timer);
    return cache.stats().hits;
  },
  /** Gives how many loads stay alive, of some that have each waited for the one before. */
  async loadInChain(count: number) {
    let last: Promise<unknown> = Promise.resolve();
    const kept: WeakRef<object>[] = [];
    const caller = async () => {
      while (kept.length < count) {
        const own: never[] = [];
        const key = `chain:${kept.push(new WeakRef(own))}`;
        const load = async () => (await (last = last.then(() => sleep(3))), query('SELECT 1'));
        await cache.getOrLoad(key, load, { ttl: '1h', fallback: () => own });
      }
    };
    await Promise.all(Array.from({ length: 16 }, caller));
    await sleep(1);
    globalThis.gc!();
    return kept.filter((it) => it.deref()).length;
  },
  stats: () => cache.stats(),
  close: () => Promise.all([app.close(), pool.end()]).then(() => {}),
};
serve(commands);

export type Commands = typeof commands;
