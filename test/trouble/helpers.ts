import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { Store } from '../../lib/store/store.interface.js';
import { type App, startApp, uniqueNamespace } from '../support/app.js';
import { times } from '../support/async.js';
import type { RedisServer } from '../support/redis-server.js';

/** No lease ends by itself, however busy the machine. */
export const STEADY = { defaults: { ttl: '1h' }, lock: { lease: '1h' } };

/** Applications with connections of their own, on one namespace. */
export function startFleet(
  server: RedisServer,
  size: number,
  options?: Partial<CacheGuardOptions>,
) {
  const shared = { ...STEADY, redis: server.url, namespace: uniqueNamespace(), ...options };
  return times(size, () => startApp(shared)) as Promise<[App, ...App[]]>;
}

export const countOf = (apps: App[], type: Parameters<App['eventsOf']>[0]) =>
  apps.reduce((sum, app) => sum + app.eventsOf(type).length, 0);

/** How many scripts clients sent during `work`. */
export async function scriptsDuring(server: RedisServer, work: () => Promise<unknown>) {
  const { byName } = await server.commandsDuring(work);
  return (byName.eval ?? 0) + (byName.evalsha ?? 0);
}

/** A database whose loads end when the test says so. */
export class HeldDatabase {
  row = 0;
  began = 0;
  mostAtOnce = 0;
  /** Oldest first. */
  readonly running: { finish(): void; fail(): void }[] = [];

  readonly load = () =>
    new Promise<number>((resolve, reject) => {
      const { row } = this;
      this.began++;
      this.running.push({
        finish: () => resolve(row),
        fail: () => reject(new Error('The database is down.')),
      });
      this.mostAtOnce = Math.max(this.mostAtOnce, this.running.length);
    });
}

/** Notes the running loads that the store has named to an application, since the last `forget`. */
export function watchClaims({ module }: App) {
  const { loads } = module.get(Store);
  const claim = loads.claim.bind(loads);
  const watch = { seen: new Set<string>(), forget: () => void (watch.seen = new Set()) };
  loads.claim = async (requests) => {
    const { seen } = watch;
    const replies = await claim(requests);
    for (const reply of replies)
      if ('retryIn' in reply) reply.running.forEach((token) => seen.add(token));
    return replies;
  };
  return watch;
}

export function pollEvery(delay: number, apps: [App, ...App[]]) {
  for (const { module } of apps) module.get(Store).pollDelay = () => delay;
  return apps;
}
