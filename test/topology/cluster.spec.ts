import { beforeAll, describe, expect, it } from '@jest/globals';
import slotOf from 'cluster-key-slot';
import { Cluster, type ClusterOptions } from 'ioredis';
import { nameOfKey } from '../../lib/runtime/store-name.js';
import { type Notice, Store } from '../../lib/store/store.interface.js';
import {
  changes,
  closingProcess,
  expectCaching,
  expectEveryFeature,
  expectNeverOld,
} from '../outage/helpers.js';
import { isInstant, read, recovered, sourcesSent, start, startPair } from '../outage/helpers.js';
import { UNAVAILABLE } from '../outage/helpers.js';
import { PATIENT } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { delay } from '../support/commands.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { RedisCluster } from '../support/topologies.js';
import { ACL, CREDENTIALS } from './acl.js';

let cluster: RedisCluster;
beforeAll(async () => void (cluster = await RedisCluster.start({ replicas: 1 })));

const open = async (options?: ClusterOptions, own = {}) =>
  start(cluster.client(options), { namespace: await cluster.namespace(), ...own });
const openPair = async (options?: ClusterOptions, own = {}) => {
  const namespace = await cluster.namespace(options?.keyPrefix);
  return startPair(() => cluster.client(options), { namespace, ...own });
};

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
    const [a, b] = await openPair(options);
    const keys = [0, 1, 2].map((primary) => cluster.keyOn(primary));
    const isInOneSlot = options.redisOptions !== undefined;
    await expectEveryFeature(a, b, keys, isInOneSlot);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('serves every feature for keys with braces, globs and line breaks', async () => {
    const [a, b] = await openPair();
    await expectEveryFeature(
      a,
      b,
      ['}', '{}', '{a}{b}', 'a}{b', '}{', '*?[\\', 'ключ \n🔑'],
      false,
    );
  });

  it('sends a script that the server lacks, though the client has no retries left', async () => {
    await everywhere(({ admin }) => admin.script('FLUSH'));
    const app = await open({ maxRedirections: 0 });
    await expectCaching(app, cluster.keyOn(0));
    expect(app.logs).toEqual([]);
  });

  it('sends each shard a script once for a whole burst, after each flush', async () => {
    const app = await open({}, PATIENT);
    // One more may be the script with which a process looks for intents, soon after its boot.
    for (let flush = 0; flush < 2; flush++) {
      expect(Math.max(...(await sourcesSent(app, cluster.primaries)))).toBeLessThanOrEqual(2);
    }
  });

  it.each([
    ['small', 'old'],
    ['large', 'old'.repeat(30_000)],
  ])(
    'serves an evicted %s value for a second at most when a shard goes back in time',
    async (_, old) => {
      const [app, key, { admin }] = [
        await open({}, PATIENT),
        cluster.keyOn(2),
        cluster.primaries[2]!,
      ];
      for (let call = 0; call < 3; call++) await read(app, key, old);
      await admin.save();
      await app.cache.evict(key);
      await admin.call('debug', 'reload', 'nosave');
      await sleep(1_000);
      await expectNeverOld(app, key, {});
    },
  );

  it("keeps a slot's ledger small, and stores no load from before the notes that it drops", async () => {
    const app = await open({}, PATIENT);
    const slow = gate<string>();
    // The brace ends the hash tag, so all these names are in one slot.
    const call = app.cache.getOrLoad('one}key', slow.pass);
    await slow.reached;
    await app.cache.evictTags(await times(100, (index) => `one}${index}`));
    slow.open('old');
    await call;
    expect(await app.cache.peek('one}key')).toBeUndefined();
    await expectCaching(app, 'one}key');
    const { admin } = cluster.primaries[cluster.primaryOf('one')]!;
    const keys = await admin.cluster('GETKEYSINSLOT', await admin.cluster('KEYSLOT', 'one'), 100);
    const ledgers = keys.filter((key) => key.endsWith(':ledger'));
    expect(
      Math.max(...(await Promise.all(ledgers.map((key) => admin.zcount(key, 0, '+inf'))))),
    ).toBe(17);
  });

  it('needs no more than the ACL in the manual', async () => {
    for (const { admin } of cluster.nodes) {
      await admin.call('acl', 'setuser', 'shop', ...ACL.basic, ...ACL.cluster);
    }
    await cluster.client().set('shop:{ledgers}:fleet', 'taken');
    const client = () => cluster.client({ redisOptions: CREDENTIALS });
    const [a, b] = await startPair(client, { namespace: 'shop' });
    await expectEveryFeature(a, b, undefined, false);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('never reads from a replica, which may lag behind an eviction', async () => {
    const app = await open({ scaleReads: 'slave' });
    const { byName } = await cluster.replicas[0]!.commandsDuring(() =>
      expectCaching(app, cluster.keyOn(0)),
    );
    expect(byName.mget).toBeUndefined();
  });

  it('holds `maxConcurrentLoads`, and carries notices, across primaries', async () => {
    const apps = await openPair({}, { maxConcurrentLoads: 3 });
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
    const app = await open(options);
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
    const app = await start(client, { namespace: await cluster.namespace() });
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

  it('is swept for more evictions than a process can queue, and the others lose nothing', async () => {
    const app = await open({ maxRedirections: 0 });
    const dead = cluster.primaries[2]!;
    const lost = await times(10_001, (index) => cluster.keyOn(2, `lost-${index}`));
    const [kept, tagged, tag] = [cluster.keyOn(1), cluster.keyOn(1, 'tagged'), lost[1]!];
    for (const key of [kept, lost[0]!, lost.at(-1)!]) await read(app, key, 'old');
    await read(app, tagged, 'old', { tags: [tag] });
    await dead.admin.save();
    await dead.kill();
    await until(async () => (await app.cache.peek(tag), app.cache.stats().degraded));

    await expect(app.cache.evictTags(tag)).rejects.toMatchObject(UNAVAILABLE);
    await expect(app.cache.evict(lost)).rejects.toMatchObject(UNAVAILABLE);
    expect(await read(app, kept, 'new')).toBe('old');

    await dead.restart();
    await recovered(app);
    expect(await read(app, kept, 'new')).toBe('old');
    for (const key of [lost[0]!, lost.at(-1)!]) expect(await read(app, key, 'new')).toBe('new');
    expect(await read(app, tagged, 'new', { tags: [tag] })).toBe('new');
  });

  it('costs `evictOnce` only its own names, which are not queued', async () => {
    const app = await open();
    const [store, heard] = [app.module.get(Store), [] as Notice[]];
    store.notices$.subscribe((notice) => heard.push(notice));
    const change = (from: string, to: string) => ({ from, to, keepFor: 600_000 });
    const [lost, kept] = [cluster.keyOn(2), cluster.keyOn(1)];
    for (const key of [lost, kept]) await read(app, key, 'old');
    await store.record('r', change('', 'one'), kept);
    const [record] = await cluster.primaries[1]!.admin.keys('*:r:fleet');
    expect(slotOf(record!)).toBe(slotOf(kept));

    cluster.primaries[2]!.freeze();
    onCleanUp(() => cluster.primaries[2]!.thaw());
    await app.cache.peek(lost);
    const names = [lost, kept].map(nameOfKey);
    expect(await store.evictOnce(names)).toEqual([names[0]]);
    expect(heard).toContainEqual({ type: 'evicted', name: names[0] });
    expect(await read(app, kept, 'new')).toBe('new');
    expect(await store.record('r', change('one', 'two'), kept)).toBe('two');
    await until(async () => {
      await store.announce('topic', 'text');
      return heard.some(({ type }) => type === 'message');
    });

    cluster.primaries[2]!.thaw();
    await recovered(app);
    expect(await read(app, lost, 'new')).toBe('old');
  });

  it('lets the process exit, with a load, a waiter and a lock in flight', async () => {
    const { closeAfter, degraded, expectExit } = await closingProcess();
    const frozen = cluster.primaries[2]!;
    onCleanUp(() => frozen.thaw());
    const freeze = async () => (frozen.freeze(), degraded());
    const options = { namespace: await cluster.namespace() };
    expect(await closeAfter({ cluster: cluster.addresses }, freeze, options)).toBe('ready');
    await expectExit();
  });

  it("fails a `clear`, whose replays leave the fleet's other loads alone", async () => {
    const namespace = await cluster.namespace();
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
  it('during a `clear` saves no key, and the `clear` deletes nothing but its namespace', async () => {
    const [, from, to] = cluster.primaries as [RedisServer, RedisServer, RedisServer];
    const client = cluster.client({ keyPrefix: 'p[re]:' });
    const namespace = await cluster.namespace('p[re]:');
    await client.set(`${namespace}:v2:{ledgers}:fleet`, 'taken');
    const app = await start(client, { ...PATIENT, namespace });
    const neighbour = await start(client, { ...PATIENT, namespace: `${namespace}:v2` });
    const keys = [cluster.keyOn(1, 'cleared'), cluster.keyOn(0), cluster.keyOn(2)];
    for (const key of keys) for (const each of [app, neighbour]) await read(each, key, 'old');
    await client.set(`${namespace}:foreign`, 1);

    // The scan of the source is held back until the target has been swept, and has the key.
    const node = client.nodes().find(({ options }) => options.port === from.port)!;
    const scan = delay(node, (name) => name === 'scan');
    const clearing = app.cache.clear();
    await scan.reached;
    await until(async () => (await to.admin.keys(`*${namespace}:{*:entry`)).length === 0);
    await cluster.migrate(keys[0]!, from, to);
    scan.open();
    await clearing;

    for (const key of keys) {
      expect([await read(app, key, 'new'), await read(neighbour, key, 'new')]).toEqual([
        'new',
        'old',
      ]);
    }
    expect(await client.get(`${namespace}:foreign`)).toBe('1');
  });

  // With few redirections the client gives up before the deadline does.
  it.each([2, 99])(
    'that stalls halfway fails no read, and costs other keys nothing (%i redirections)',
    async (maxRedirections) => {
      const [from, to] = [cluster.primaries[1]!, cluster.primaries[2]!];
      const [key, beside] = [
        cluster.keyOn(1, `moving-${maxRedirections}`),
        cluster.keyOn(1, 'beside'),
      ];
      const app = await open({ maxRedirections });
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
});
