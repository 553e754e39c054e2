// One process of the demo's fleet: the sample app as it is, and a channel to take orders on.
import type { NestExpressApplication } from '@nestjs/platform-express';
import { CacheGuardService } from 'nestjs-cache-guard';
import { createApp } from '../app.js';
import { Database } from '../database/database.js';
import type { CachedMethod } from '../live/scenarios.js';
import { Servers } from '../live/servers.js';
import { ProductService } from '../products/product.service.js';
import type { AppSettings } from '../settings.js';

/** A query was issued or has ended. `at` is on the system's clock, which all processes share. */
export interface Activity {
  at: bigint;
  change: 1 | -1;
}

let app: NestExpressApplication | undefined;
let cache: CacheGuardService;
const activity: Activity[] = [];

const commands = {
  /** Starts the app in place of the one before, and returns its address. */
  serve: async (settings: AppSettings): Promise<string> => {
    await app?.close();
    app = await createApp(settings, { logger: ['warn', 'error'] });
    cache = app.get(CacheGuardService);
    await app.listen(0, '127.0.0.1');
    app.get(Database).started$.subscribe((ended) => {
      activity.push({ at: process.hrtime.bigint(), change: 1 });
      void ended.then(() => activity.push({ at: process.hrtime.bigint(), change: -1 }));
    });
    if ((await app.get(Servers).check())?.kind !== 'redis') return app.getUrl();
    throw new Error('Redis does not answer. Check REDIS_URL, or unset it.');
  },
  expire: (method: CachedMethod, id: number): Promise<void> =>
    cache.of(ProductService, method).expire(id),
  isFresh: async (method: CachedMethod, id: number): Promise<boolean> =>
    (await cache.of(ProductService, method).inspect(id)).state === 'fresh',
  evict: (ids: number[]): Promise<void> => cache.of(ProductService, 'findByIds').evict(ids),
  clear: (): Promise<void> => cache.clear(),
  muteWarnings: (): Promise<void> => Promise.resolve(app!.useLogger(['error'])),
  misses: (): Promise<number> => Promise.resolve(cache.stats().misses),
  takeActivity: (): Promise<Activity[]> => Promise.resolve(activity.splice(0)),
};
export type Commands = typeof commands;

process.on('disconnect', () => process.exit());
process.on('message', ([name, ...args]: [keyof Commands, never, never]) => {
  const command: (first: never, second: never) => Promise<unknown> = commands[name];
  command(...args).then(
    (value) => process.send?.({ value }),
    (error: Error) => process.send?.({ error: error.message }),
  );
});
process.send?.({});
