import { Logger } from '@nestjs/common';
import { randomUUID } from 'node:crypto';
import { createApp } from './app.js';
import { waitForDatabase } from './database/set-up.js';
import { startTemporaryPostgres } from './servers/temporary-postgres.js';
import { type AppSettings, readSettings, type Settings } from './settings.js';

try {
  const settings = await withDatabase(readSettings(process.env));
  const app = await createApp(settings);
  await app.enableShutdownHooks().listen(settings.PORT, settings.HOST);

  const cache = settings.REDIS_URL === 'in-process' ? 'in-process' : 'REDIS_URL';
  Logger.log(`Open ${await app.getUrl()} (cache: ${cache})`, 'FlashSale');
} catch (error) {
  Logger.error(error instanceof Error ? error.message : error, 'FlashSale');
  process.exit(1);
}

async function withDatabase(given: Settings): Promise<AppSettings> {
  const { DATABASE_URL, CACHE_NAMESPACE } = given;
  if (DATABASE_URL) {
    await waitForDatabase(DATABASE_URL, given.DATABASE_TIMEOUT_MS);
    return { ...given, DATABASE_URL };
  }
  const { url } = await startTemporaryPostgres();
  Logger.log(`Started a PostgreSQL that ends with the app: ${url}`, 'FlashSale');
  // The data starts anew with each process, so its entries must too.
  const namespace = CACHE_NAMESPACE ?? `flash-sale-${randomUUID()}`;
  return { ...given, DATABASE_URL: url, CACHE_NAMESPACE: namespace };
}
