import { beforeAll, describe, expect, it } from '@jest/globals';
import { Cluster, type ClusterOptions } from 'ioredis';
import { changes, expectCaching, expectEveryFeature, type Fleet } from '../outage/helpers.js';
import { forkFleet, isInstant, read, recovered, start, startPair } from '../outage/helpers.js';
import { UNAVAILABLE } from '../outage/helpers.js';
import { uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { isPrimary, RedisCluster } from '../support/topologies.js';
import { ACL, CREDENTIALS } from './acl.js';

let cluster: RedisCluster;
let fleet: Fleet;
beforeAll(async () => {
  [cluster, fleet] = await Promise.all([RedisCluster.start({ replicas: 1 }), forkFleet(2)]);
});

const everywhere = <T>(ask: (node: RedisServer) => Promise<T>) =>
  Promise.all(cluster.primaries.map(ask));

describe('a healthy Cluster', () => {
  it.each<ClusterOptions>([
    {},
    { enableAutoPipelining: true, keyPrefix: 'prefix:' },
    { lazyConnect: true, enableOfflineQueue: false },
    { redisOptions: { keyPrefix: '{one slot}:' } },
    { scaleReads: 'slave' },
  ])('serves every feature on each primary, with %j', async (options) => {
    const [a, b] = await startPair(() => cluster.client(options));
    const keys = [0, 1, 2].map((primary) => cluster.keyOn(primary));
    await expectEveryFeature(a, b, keys);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('serves every feature for keys with braces, globs and line breaks', async () => {
    const [a, b] = await startPair(() => cluster.client());
    await expectEveryFeature(a, b, ['}', '{}', '{a}{b}', 'a}{b', '}{', '*?[\\', 'ключ \n🔑']);
  });

  it('sends a script that the server lacks, though the client has no retries left', async () => {
    await everywhere(({ admin }) => admin.script('FLUSH'));
    const app = await start(cluster.client({ maxRedirections: 0 }));
    await expectCaching(app, cluster.keyOn(0));
    expect(app.logs).toEqual([]);
  });

  it('needs no more than the ACL in the manual', async () => {
    for (const { admin } of cluster.nodes) {
      await admin.call('acl', 'setuser', 'shop', ...ACL.basic, ...ACL.cluster);
    }
    const client = () => cluster.client({ redisOptions: CREDENTIALS });
    const [a, b] = await startPair(client, { namespace: 'shop' });
    await expectEveryFeature(a, b);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('never reads from a replica, which may lag behind an eviction', async () => {
    const app = await start(cluster.client({ scaleReads: 'slave' }));
    const { byName } = await cluster.replicas[0]!.commandsDuring(() =>
      expectCaching(app, cluster.keyOn(0)),
    );
    expect(byName.mget).toBeUndefined();
  });

  it('clears its namespace on every primary, and nothing else', async () => {
    const namespace = uniqueNamespace();
    const client = cluster.client();
    const app = await start(client, { namespace, redisTimeout: '10s' });
    const neighbour = await start(client, { namespace: `${namespace}:v2`, redisTimeout: '10s' });
    await times(300, (key) => Promise.all([app, neighbour].map((to) => read(to, `k${key}`, 1))));
    await client.set(`${namespace}:foreign`, 1);
    const count = (pattern: string) =>
      everywhere(async ({ admin }) => (await admin.keys(namespace + pattern)).length);
    expect(await count(':{*:entry')).not.toContain(0);

    await app.cache.clear();
    expect(await count(':{*:entry')).toEqual([0, 0, 0]);
    expect((await count(':v2:*:entry')).reduce((a, b) => a + b)).toBe(300);
    expect(await client.get(`${namespace}:foreign`)).toBe('1');
  });

  it('holds `maxConcurrentLoads`, and carries notices, across primaries', async () => {
    const apps = await startPair(() => cluster.client(), { maxConcurrentLoads: 3 });
    let [running, peak] = [0, 0];
    const load = async () => {
      peak = Math.max(peak, ++running);
      await until(() => peak >= 3);
      await sleep(2);
      running--;
    };
    await times(40, (key) => apps[key % 2]!.cache.getOrLoad(`key-${key}`, load));
    expect(peak).toBe(3);

    for (const key of [0, 1, 2].map((primary) => cluster.keyOn(primary, 'kept'))) {
      await read(apps[1], key, 'old', { memoryTtl: '10m' });
      await apps[0].cache.evict(key);
      await until(async () => (await read(apps[1], key, 'new', { memoryTtl: '10m' })) === 'new');
    }
  });

  it('fails the boot on a wrong password, or the wrong kind of client', async () => {
    const redisOptions = { username: 'nobody', password: 'wrong' };
    await expect(start(cluster.client({ redisOptions }))).rejects.toThrow(/credentials/);

    for (const { url } of cluster.nodes) await expect(start(url)).rejects.toThrow(/a Cluster/);

    const single = new Cluster([{ host: HOST, port: (await RedisServer.start()).port }]);
    onCleanUp(() => single.on('error', () => {}).disconnect());
    await expect(start(single)).rejects.toThrow(/no Cluster/);
  });
});

describe('a URL to one node of several', () => {
  it('that is absent at boot is never used, and the log says why', async () => {
    const relay = await Relay.start(cluster.primaries[cluster.primaryOf('probe')]!);
    relay.partition();
    const app = await start(relay.url);
    relay.heal();
    await until(() => app.logs.some(({ message }) => /Give an ioredis `Cluster`/.test(message)));
    expect(changes(app)).toEqual(['degraded']);
  });

  it('works if a hash tag in `keyPrefix` keeps every key on that node', async () => {
    const { port } = cluster.primaries[cluster.primaryOf('shop')]!;
    const [a, b] = await startPair(() => ({ host: HOST, port, keyPrefix: '{shop}:' }));
    await expectEveryFeature(a, b);
  });
});

describe('one shard that is away', () => {
  it.each([
    ['dead', 'kill', 'restart', {}],
    ['dead, and the client gives up on MOVED', 'kill', 'restart', { maxRedirections: 2 }],
    ['frozen', 'freeze', 'thaw', {}],
  ] as const)('%s: degrades only its own keys', async (_, fault, mend, options) => {
    const app = await start(cluster.client(options));
    const [lost, kept] = [cluster.keyOn(2), cluster.keyOn(1)];
    for (const key of [lost, kept]) await read(app, key, 'old');
    await cluster.primaries[2]!.admin.save();

    await cluster.primaries[2]![fault]();
    expect(await Promise.all([lost, kept].map((key) => read(app, key, 'new')))).toEqual([
      'new',
      'old',
    ]);
    expect(await isInstant(read(app, lost, 'new'))).toBe(true);
    await expect(app.cache.evict(lost)).rejects.toMatchObject(UNAVAILABLE);
    await app.cache.evict(kept);
    await expectCaching(app, kept);
    expect(await app.locks.tryAcquire(kept)).not.toBeNull();
    // An entry cannot be believed without its tag's token.
    for (const value of [1, 2]) {
      expect(await read(app, cluster.keyOn(1, 'tagged'), value, { tags: [lost] })).toBe(value);
    }

    await cluster.primaries[2]![mend]();
    await recovered(app);
    await expectCaching(app, lost);
    expect(changes(app)).toEqual(['degraded', 'recovered']);
  });

  it('is down at the first MOVED that points to it, once the client has dropped it', async () => {
    const client = cluster.client({ maxRedirections: 0 });
    const app = await start(client);
    const [dead, lost] = [cluster.primaries[2]!, cluster.keyOn(2)];
    await read(app, lost, 'old');

    await dead.kill();
    await until(() => client.nodes().every(({ options }) => options.port !== dead.port));
    await app.cache.peek(lost);
    const afterOneRead = changes(app);
    await dead.restart();
    await recovered(app);
    expect(afterOneRead).toEqual(['degraded']);
  });

  it("fails a `clear`, whose replays leave the fleet's other loads alone", async () => {
    const namespace = uniqueNamespace();
    const app = await start(cluster.client(), { namespace });
    const other = await start(cluster.client(), { namespace });
    const key = cluster.keyOn(1);
    cluster.primaries[2]!.freeze();
    onCleanUp(() => cluster.primaries[2]!.thaw());
    await expect(app.cache.clear()).rejects.toMatchObject(UNAVAILABLE);

    const load = gate<string>();
    const call = other.cache.getOrLoad(key, load.pass);
    await load.reached;
    await expect(app.cache.clear()).rejects.toMatchObject(UNAVAILABLE);
    load.open('stored');
    await call;
    expect(await other.cache.peek(key)).toMatchObject({ value: 'stored' });
    expect(await read(app, key, 'loaded')).toBe('loaded');

    cluster.primaries[2]!.thaw();
    await recovered(app);
    expect(await other.cache.peek(key)).toBeUndefined();
  });
});

describe('a slot migration', () => {
  // With few redirections the client gives up before the deadline does.
  it.each([2, 99])(
    'that stalls halfway fails no read, and costs other keys nothing (%i redirections)',
    async (maxRedirections) => {
      const [from, to] = [cluster.primaries[1]!, cluster.primaries[2]!];
      const [key, beside] = [
        cluster.keyOn(1, `moving-${maxRedirections}`),
        cluster.keyOn(1, 'beside'),
      ];
      const app = await start(cluster.client({ maxRedirections }));
      for (const each of [key, beside]) await read(app, each, 'old');

      await cluster.migrate(key, from, to, async () => {
        expect(await read(app, key, 'new')).toBe('old');
        let done = false;
        const steady = until(
          async () => (expect(await read(app, beside, 'new')).toBe('old'), done),
        );
        // Many, as each is retried at a random node, and so ends with one of several errors.
        await times(20, () => expect(app.cache.evict(key)).rejects.toMatchObject(UNAVAILABLE));
        expect(await read(app, key, 'new')).toBe('new');
        expect(await read(app, beside, 'new')).toBe('old');
        done = true;
        await steady;
      });
      await recovered(app);
      await expectCaching(app, key);
    },
  );

  it('fails no read in a fleet under steady calls', async () => {
    await fleet.start([{ cluster: cluster.addresses }], { maxConcurrentLoads: 8 });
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

describe('a failover', () => {
  it.each(['kill', 'freeze'] as const)('after a %s fails no read in a fleet', async (fault) => {
    const own = await RedisCluster.start({ replicas: 1 });
    await fleet.start([{ cluster: own.addresses }], { maxConcurrentLoads: 8 });
    await own.failOverAfter(1_500);

    await own.primaries[0]![fault]();
    await fleet.degraded();
    await until(() => isPrimary(own.replicas[0]!));
    await fleet.expectWell(own.keyOn(0));
  });
});

describe('a whole Cluster that is away', () => {
  it('at boot fails no read in a fleet, and is found when it comes', async () => {
    for (const node of cluster.nodes) await node.kill();
    await fleet.start([{ cluster: cluster.addresses }]);
    await fleet.degraded();

    for (const node of cluster.nodes) await node.restart();
    await cluster.settled();
    await fleet.expectWell();
  });

  it('as it requires full coverage, fails no read in a fleet', async () => {
    await fleet.start([{ cluster: cluster.addresses }]);
    await everywhere(({ admin }) => admin.config('SET', 'cluster-require-full-coverage', 'yes'));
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
