// One Vendure server, in a process of its own. Its commands come from `startWorker`.
import { bootstrap } from '@vendure/core';
import { CacheGuardService, postgresMigration } from 'nestjs-cache-guard';
import pg from 'pg';
import { ADVICE } from './advice.js';
import { cachePlugin } from './caching.js';
import { configOf } from './config.js';

const log = new Set();
const keep = (message, context) => context === 'CacheGuard' && log.add(message);
const ignore = () => {};
const logger = {
  error: (message, context) => keep(message, context) || console.error(message),
  warn: keep,
  info: keep,
  verbose: ignore,
  debug: ignore,
};
let cache;
let address;

async function migrate(database, sql) {
  const client = new pg.Client(database);
  await client.connect();
  await client.query(sql).finally(() => client.end());
}

const commands = {
  async open(contender) {
    const { database, isCached, isAdvised } = contender;
    const advice = isAdvised ? ADVICE : {};
    for (const index of advice.indexes ?? []) await migrate(database, index);
    if (isCached) await migrate(database, postgresMigration());
    const plugins = isCached ? [cachePlugin(contender, advice)] : [];
    const app = await bootstrap(configOf(database, { plugins, logger }));
    if (isCached) cache = app.get(CacheGuardService);
    address = await app.getUrl();
  },
  address: () => address,
  stats: () => cache?.stats(),
  cpu: () => Object.values(process.cpuUsage()).reduce((user, system) => user + system) / 1000,
  log: () => [...log],
};

// TypeORM sends queries side by side on a transaction's connection, and pg warns of that.
process.noDeprecation = true;
process.on('message', async ({ id, name, options }) => {
  process.send({ id, value: await commands[name](options) });
});
process.on('disconnect', () => process.exit(0));
