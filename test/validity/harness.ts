import { beforeAll } from '@jest/globals';
import type { Type } from '@nestjs/common';
import { Cluster } from 'ioredis';
import { randomUUID } from 'node:crypto';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';

/** Rows, and a way to hold the next reader after it has read one. */
export class Rows {
  readonly values = new Map<unknown, string>();
  reads = 0;
  private afterRead: (() => Promise<unknown>) | undefined;

  async read(id: unknown) {
    this.reads++;
    const [value, afterRead] = [this.values.get(id) ?? 'old', this.afterRead];
    this.afterRead = undefined;
    await afterRead?.();
    return value;
  }

  holdNext() {
    const slow = gate();
    this.afterRead = slow.pass;
    return slow;
  }
}

/** Starts the servers of a test file. `stores` is a table for `describe.each`. */
export function useServers({ cluster = false } = {}) {
  const servers = {} as { single: RedisServer; cluster: RedisCluster };
  beforeAll(async () => {
    servers.single = await RedisServer.start();
    if (cluster) servers.cluster = await RedisCluster.start();
  }, 120_000);
  const stores: [string, () => CacheGuardOptions['redis']][] = [
    ['one server', () => servers.single.url],
    ['in-process', () => 'in-process'],
  ];
  if (cluster) stores.push(['Cluster', () => servers.cluster.client()]);
  return { servers, stores };
}

export async function startWith<T>(service: Type<T>, options: CacheGuardOptions) {
  // A new namespace begins a ledger in each slot, so on a Cluster scopes keep the tests apart.
  const scope = randomUUID();
  const shared = options.redis instanceof Cluster && { namespace: 'shared', scope: () => scope };
  const all = { ...shared, ...options, defaults: { ttl: '1h', ...options.defaults } };
  const app = await startApp(all, { providers: [service] });
  return { ...app, service: app.module.get(service) };
}
