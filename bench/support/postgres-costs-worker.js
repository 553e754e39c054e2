// An application on a real PostgreSQL, with the library of some checkout, or with none.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

let pool, cache;
let statements = 0;
let nextId = 1_000;

const read = (text) =>
  cache.getOrLoad(text, async () => (await pool.query(text)).rows, { ttl: '1h' });

const commands = {
  async open({ url: redis, database, namespace, checkout, tables }) {
    const require = createRequire(`${checkout}/package.json`);
    const pg = require('pg');
    pool = new pg.Pool({ connectionString: database });
    const { query } = pg.Connection.prototype;
    pg.Connection.prototype.query = function (text) {
      statements++;
      return query.call(this, text);
    };
    if (!tables) return;

    require('reflect-metadata');
    const load = (path) => import(pathToFileURL(path));
    const library = await load(`${checkout}/dist/esm/index.js`);
    const { NestFactory } = await load(require.resolve('@nestjs/core'));
    for (const part of tables) await pool.query(library.postgresMigration(part));
    const postgres = { url: database, driver: pg };
    const root = library.CacheGuardModule.forRoot({ redis, namespace, postgres });
    const app = await NestFactory.createApplicationContext(root, { logger: ['error', 'warn'] });
    cache = app.get(library.CacheGuardService);
  },

  async read(texts) {
    for (const text of texts) await read(text);
  },

  async import({ batches, size }) {
    const sql = `INSERT INTO item SELECT n, n % 97, 'sku-' || n, gen_random_uuid(), 'Item ' || n, 0
      FROM generate_series($1::int, $2) n`;
    for (let batch = 0; batch < batches; batch++) {
      await pool.query(sql, [nextId + 1, (nextId += size)]);
    }
  },

  /** At a pace that is not "written very fast", so that each row is named. */
  async update({ count, column }) {
    const sql = `UPDATE item SET ${column} = $2 WHERE id = $1`;
    const began = performance.now();
    for (let made = 0; made < count; made++) {
      if (performance.now() < began + made) await sleep(10);
      await pool.query(sql, [1 + (made % 1_000), ++nextId]);
    }
  },

  /** Calls once a second, if given a text. Gives how many statements were sent meanwhile. */
  async pass({ seconds, text }) {
    const before = statements;
    for (let second = 0; second < seconds; second++) {
      await Promise.all([sleep(1_000), text && read(text)]);
    }
    return statements - before;
  },

  cpu: () => Object.values(process.cpuUsage()).reduce((sum, micros) => sum + micros) / 1_000,
  stats: () => cache.stats(),
};

process.on('message', async ({ id, name, options }) => {
  const value = await commands[name](options);
  if (process.connected) process.send({ id, value });
});
process.on('disconnect', () => process.exit());
