import { beforeAll, describe, it } from '@jest/globals';
import { expectKept, expectNeverOld, expectNotices, type Fleet } from '../outage/helpers.js';
import { forkFleet, read, recovered, start } from '../outage/helpers.js';
import { PATIENT } from '../support/app.js';
import { sleep, until } from '../support/async.js';
import { HOST, type RedisServer } from '../support/redis-server.js';
import { cutOff, isPrimary, RedisCluster } from '../support/topologies.js';

// The tests share one Cluster. Each leaves it whole, but for the last.

let cluster: RedisCluster;
let fleet: Fleet;
beforeAll(async () => {
  [cluster, fleet] = await Promise.all([RedisCluster.start({ replicas: 1 }), forkFleet(2)]);
});

async function startFleet() {
  const options = { namespace: await cluster.namespace(), maxConcurrentLoads: 8 };
  await fleet.start([{ cluster: cluster.addresses }], options);
}

describe('a failover', () => {
  async function withReplicaCutOff() {
    const [primary, replica] = [cluster.primaries[0]!, cluster.replicas[0]!];
    const namespace = await cluster.namespace();
    const open = () => start(cluster.client(), { namespace, ...PATIENT });
    const app = await open();
    const [key, beside, tag] = [cluster.keyOn(0), cluster.keyOn(1), cluster.keyOn(0, 'tag')];
    const tagged = cluster.keyOn(1, 'tagged');
    for (const each of [key, beside]) await read(app, each, 'old');
    await read(app, tagged, 'old', { tags: [tag] });
    await app.cache.evict(cluster.keyOn(0, 'another'));
    await cutOff(replica, primary);
    const failOver = async () => {
      await replica.admin.call('cluster', 'failover', 'takeover');
      await until(async () => !(await isPrimary(primary)));
    };
    return { namespace, open, app, key, beside, tag, tagged, failOver };
  }

  it('to a replica that lagged serves nothing evicted, and other shards keep their entries', async () => {
    const { app, key, beside, tag, tagged, failOver } = await withReplicaCutOff();
    await app.cache.evict(key);
    await app.cache.evictTags(tag);
    await failOver();
    await Promise.all([expectNeverOld(app, key, {}), expectNeverOld(app, tagged, { tags: [tag] })]);
    await expectKept(app, beside);
    await cluster.swapFirst();
  });

  it('that lost nothing keeps the cache, and so does a move of the record', async () => {
    const { namespace, open, app, key, beside, tagged, failOver } = await withReplicaCutOff();
    await failOver();
    for (const each of [key, tagged]) await expectKept(app, each);
    await cluster.swapFirst();

    const [, from, to] = cluster.primaries as [RedisServer, RedisServer, RedisServer];
    const [record] = await from.admin.keys(`${namespace}:{record-*`);
    await cluster.migrate(record!, from, to);
    await app.cache.evict(cluster.keyOn(1, 'another'));
    await recovered(app);
    for (const each of [key, beside]) await expectKept(await open(), each);
  });

  it.each([
    ['kill', 'restart'],
    ['freeze', 'thaw'],
  ] as const)('after a %s fails no read in a fleet', async (fault, mend) => {
    await startFleet();
    await cluster.failOverAfter(1_500);
    await cluster.primaries[0]![fault]();
    await fleet.degraded();
    await until(() => isPrimary(cluster.replicas[0]!));
    await fleet.expectWell(cluster.keyOn(0));

    await cluster.primaries[0]![mend]();
    await cluster.swapFirst();
    await cluster.failOverAfter(60_000);
  });
});

describe('a slot migration', () => {
  it('fails no read in a fleet under steady calls', async () => {
    await startFleet();
    const names = ['slots', 'steady', 'cold', ...[0, 1, 2, 3, 4, 5].map((n) => `steady-${n}`)];
    const client = cluster.client();
    await client.ping();
    for (const name of names) {
      const address = client.slots[await cluster.primaries[0]!.admin.cluster('KEYSLOT', name)]![0];
      const from = cluster.primaries.findIndex(({ port }) => address === `${HOST}:${port}`);
      const to = cluster.primaries[from === 1 ? 2 : 1]!;
      await cluster.migrate(name, cluster.primaries[from]!, to, () => sleep(30));
    }
    await fleet.expectWell('cold');
  });
});

describe('a whole Cluster that is away', () => {
  it('at boot fails no read in a fleet, and is found when it comes', async () => {
    const namespace = await cluster.namespace();
    for (const node of cluster.nodes) await node.admin.save().then(() => node.kill());
    await fleet.start([{ cluster: cluster.addresses }], { namespace });
    await fleet.degraded();

    for (const node of cluster.nodes) await node.restart();
    await cluster.settled();
    await fleet.expectWell();
  });

  it('as it requires full coverage, fails no read in a fleet', async () => {
    await startFleet();
    for (const { admin } of cluster.primaries)
      await admin.config('SET', 'cluster-require-full-coverage', 'yes');
    await cluster.failOverAfter(1_000);
    await cluster.primaries[2]!.kill();
    await until(async () => /state:fail/.test(await cluster.primaries[1]!.admin.cluster('INFO')));
    await fleet.keepsAnswering();

    await cluster.primaries[2]!.restart();
    await cluster.settled();
    await cluster.failOverAfter(60_000);
    await fleet.expectWell();
  });
});

describe('a node that is removed', () => {
  async function subscribedToLast(cluster: RedisCluster) {
    const [client, removed] = [cluster.client(), cluster.primaries[2]!];
    const namespace = await cluster.namespace();
    const hasSubscriber = async ({ admin }: RedisServer) =>
      (await admin.pubsub('CHANNELS', `${namespace}*`)).length > 0;
    // An app subscribes to any primary.
    const app = await until(async () => {
      const next = await start(client, { namespace });
      if (await hasSubscriber(removed)) return next;
      await next.close();
    });
    const expectMovedTo = async (staying: RedisServer[]) => {
      const hasMoved = async () => (await Promise.all(staying.map(hasSubscriber))).includes(true);
      await until(hasMoved, 15_000);
      await recovered(app);
      await expectNotices(app, await start(client, { namespace }), 'kept');
    };
    return { app, client, removed, expectMovedTo };
  }

  it('loses its subscription to a node that stays', async () => {
    const { app, removed, expectMovedTo } = await subscribedToLast(cluster);
    const staying = await cluster.remove(removed);

    // A read of one of its slots is what tells a client.
    await read(app, cluster.keyOn(2), 'any');
    await expectMovedTo(staying);
  });

  it('loses it too if the client last looked while its slots had no owner', async () => {
    const own = await RedisCluster.start();
    const { client, removed, expectMovedTo } = await subscribedToLast(own);
    const look = () =>
      until(async () => {
        await new Promise((resolve) => client.refreshSlotsCache(resolve));
        const ports = client.nodes().map(({ options }) => options.port);
        return client.status === 'ready' && ports.length > 0 && !ports.includes(removed.port);
      });

    // An app sends a command soon after its boot, and one that fails would tell the client.
    await sleep(1_000);
    await expectMovedTo(await own.remove(removed, look));
  });
});
