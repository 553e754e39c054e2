import { describe, expect, it } from '@jest/globals';
import { start } from '../outage/helpers.js';
import { type App, PATIENT } from '../support/app.js';
import { times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';

/** How often each server is sent a script's text, in a burst of one script that it lacks. */
async function sourcesSent({ locks }: App, servers: RedisServer[], round: number) {
  for (const { admin } of servers)
    await Promise.all([admin.script('FLUSH'), admin.config('RESETSTAT')]);
  expect(await times(300, (name) => locks.tryAcquire(`${round}-${name}`))).not.toContain(null);
  const stats = await Promise.all(servers.map(({ admin }) => admin.info('commandstats')));
  return stats.map((text) => Number(/cmdstat_eval:calls=(\d+)/.exec(text)?.[1]));
}

/** Soon after its boot, a process runs one script to look for the intents of dead writers. */
const hasLooked = (servers: RedisServer[]) =>
  until(async () => {
    const stats = await Promise.all(servers.map(({ admin }) => admin.info('commandstats')));
    return stats.some((text) => Number(/cmdstat_zrange:calls=(\d+)/.exec(text)?.[1]) > 1);
  });

const options = { ...PATIENT, lock: { lease: '10m' } };

describe('a burst on a Redis that lacks the script sends it once, after each flush', () => {
  it('for a user who may not use SCRIPT', async () => {
    const redis = await RedisServer.start();
    await redis.admin.call(
      'acl',
      'setuser',
      'shop',
      'on',
      '>secret',
      '~*',
      '&*',
      '+@all',
      '-script',
    );
    const app = await start(redis.client({ username: 'shop', password: 'secret' }), options);
    await hasLooked([redis]);
    for (const round of [1, 2]) expect(await sourcesSent(app, [redis], round)).toEqual([1]);
  });

  it('to each shard of a Cluster', async () => {
    const cluster = await RedisCluster.start();
    const app = await start(cluster.client(), options);
    await hasLooked(cluster.primaries);
    for (const round of [1, 2]) {
      expect(await sourcesSent(app, cluster.primaries, round)).toEqual([1, 1, 1]);
    }
  });
});
