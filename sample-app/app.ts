import { type NestApplicationOptions, StandardSchemaValidationPipe } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { fileURLToPath } from 'node:url';
import { AppModule } from './app.module.js';
import { setUpDatabase } from './database/set-up.js';
import { QueryMeter } from './live/query-meter.js';
import type { AppSettings } from './settings.js';

/** The app, not yet listening. */
export async function createApp(
  settings: AppSettings,
  options: NestApplicationOptions = {},
): Promise<NestExpressApplication> {
  await setUpDatabase(settings.DATABASE_URL, settings.DATABASE_TIMEOUT_MS);
  const app = await NestFactory.create<NestExpressApplication>(AppModule.register(settings), {
    abortOnError: false,
    // A shutdown takes no new requests, and does not wait for a browser's spare connections.
    return503OnClosing: true,
    forceCloseConnections: true,
    ...options,
  });
  // A crowd opens its connections ahead of time, and they must last.
  app.getHttpServer().keepAliveTimeout = 0;
  app.useGlobalPipes(new StandardSchemaValidationPipe());
  app.use(app.get(QueryMeter).middleware);
  // Without a prefix, every request would look for a file first.
  return app.useStaticAssets(fileURLToPath(new URL('public', import.meta.url)), {
    prefix: '/live',
  });
}
