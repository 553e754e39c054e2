// Applications in the test's own process, on each kind of store.
import { beforeAll, describe, jest } from '@jest/globals';
import type { ModuleMetadata, Type } from '@nestjs/common';
import { Cluster, type Command, type Redis } from 'ioredis';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { randomUUID } from 'node:crypto';
import { Store } from '../../lib/store/store.interface.js';
import { type App, ENDLESS_LEASE, startApp, uniqueNamespace } from './app.js';
import { gate, times, until } from './async.js';
import { argsOf } from './commands.js';
import type { RedisServer } from './redis-server.js';
import { startServer } from './redis-users.js';
import { RedisCluster } from './topologies.js';

type Options = Partial<CacheGuardOptions>;
type StoreRow = [name: string, redis: () => CacheGuardOptions['redis']];

/** The servers of this test file, after `useRedis`. */
export let server: RedisServer;
export let cluster: RedisCluster;

export function useRedis({ withCluster = false } = {}) {
  beforeAll(async () => {
    server = await startServer();
    if (withCluster) cluster = await RedisCluster.start();
  });
}

/** Rows for `describe.each`. */
export const STORES: StoreRow[] = [
  ['Redis', () => server.url],
  ['in-process', () => 'in-process'],
];
export const CLUSTER: StoreRow = ['Cluster', () => cluster.client()];

/** An app on the file's Redis, whose entries last an hour, unless the options say otherwise. */
export async function startCache(options: Options = {}, metadata?: ModuleMetadata) {
  const defaults = { ttl: '1h', ...options.defaults };
  const redis = options.redis ?? server.url;
  const app = await startApp({ ...options, redis, defaults }, metadata);
  return {
    ...app,
    /** Resolves once `peek` shows this value. */
    stored: (key: string, value: unknown) =>
      until(async () => {
        const entry = await app.cache.peek(key);
        return entry && Object.is(entry.value, value);
      }),
    /** Resolves once this many calls have begun to wait. */
    waiting: (count: number) => until(() => app.cache.stats().waits >= count),
    /** Runs a load of another key to its end, by when a refresh that was set off earlier has begun. */
    catchUp: () => app.cache.getOrLoad(randomUUID(), async () => 0, { ttl: 0 }),
  };
}

/** Declares the same tests for each store. They start their apps with the function that they get. */
export function onEachStore<Started>(
  title: string,
  start: (options?: Options, metadata?: ModuleMetadata) => Started,
  tests: (startThere: typeof start) => void,
) {
  describe.each(STORES)(`${title}, on %s`, (_, redis) =>
    tests((options, metadata) => start({ redis: redis(), ...options }, metadata)),
  );
}

/** An app with one service. */
export async function startWith<T>(service: Type<T>, options: Options = {}) {
  // A new namespace begins a ledger in each slot, so on a Cluster scopes keep the tests apart.
  const scope = randomUUID();
  const shared = options.redis instanceof Cluster && { namespace: 'shared', scope: () => scope };
  const app = await startCache({ ...shared, ...options }, { providers: [service] });
  return { ...app, service: await app.module.resolve(service) };
}

/** Apps with connections of their own, on one namespace. */
export async function startApps(count: number, options?: Options) {
  const shared = { ...ENDLESS_LEASE, namespace: uniqueNamespace(), ...options };
  const apps = await times(count, () => startCache(shared));
  type One = (typeof apps)[number];
  return apps as [One, One, ...One[]];
}

export const countOf = (apps: App[], type: Parameters<App['eventsOf']>[0]) =>
  apps.reduce((sum, app) => sum + app.eventsOf(type).length, 0);

/** How often their waiters ask Redis by themselves. */
export function pollEvery<Apps extends App[]>(delay: number, apps: Apps) {
  for (const { module } of apps) module.get(Store).pollDelay = () => delay;
  return apps;
}

/** The next command that `matches` runs on the server at once, but its reply waits at the gate. */
export function holdReply(client: Redis, matches = ({ name }: Command) => /get$/.test(name)) {
  const held = gate();
  const send = client.sendCommand.bind(client);
  const spy = jest.spyOn(client, 'sendCommand').mockImplementation((command, ...rest) => {
    const reply = send(command, ...rest) as Promise<unknown>;
    if (!matches(command)) return reply;
    spy.mockRestore();
    return reply.then((value) => held.pass().then(() => value));
  });
  return held;
}

/** The next script on the entry of this key stays with the client until `send`. */
export function holdWrite(client: Redis, key: string) {
  const [held, answered] = [gate(), gate()];
  const send = client.sendCommand.bind(client);
  const isOnEntry = (arg: unknown) => String(arg).endsWith(`{${key}}:entry`);
  const spy = jest.spyOn(client, 'sendCommand').mockImplementation((command, ...rest) => {
    if (!/^eval/.test(command.name) || !argsOf(command).some(isOnEntry))
      return send(command, ...rest);
    spy.mockRestore();
    void command.promise.then(() => answered.open(), answered.fail);
    return held.pass().then(() => send(command, ...rest));
  });
  return { reached: held.reached, send: () => (held.open(), answered.pass()) };
}
