import slotOf from 'cluster-key-slot';
import { Cluster, type ClusterOptions } from 'ioredis';
import { randomUUID } from 'node:crypto';
import { times, until } from './async.js';
import { onCleanUp } from './cleanup.js';
import { allowDebug, HOST, RedisServer } from './redis-server.js';

const SLOTS = 16_384;
const QUICK_SYNC = 'repl-diskless-sync-delay 0';

const isReplicating = async (replica: RedisServer) =>
  (await replica.admin.info('replication')).includes('master_link_status:up');

export const isPrimary = async (server: RedisServer) =>
  (await server.admin.info('replication')).includes('role:master');

/** Lets a replica catch up, and then keeps it from getting anything more. */
export async function cutOff(replica: RedisServer, primary: RedisServer) {
  const offsetOf = async ({ admin }: RedisServer) =>
    Number(/master_repl_offset:(\d+)/.exec(await admin.info('replication'))![1]);
  const offset = await offsetOf(primary);
  await until(async () => (await offsetOf(replica)) >= offset);
  await primary.admin.call('acl', 'setuser', 'default', '-psync', '-sync');
  await primary.admin.call('client', 'kill', 'type', 'replica');
}

/**
 * A new namespace, in which only the ledgers that are used are begun. It spares a Cluster 16,384
 * commands, and the first load that learns of a name only as it runs is not stored.
 */
export async function lightNamespace(nodes: RedisServer[], keyPrefix = '') {
  const namespace = `test-${randomUUID().slice(0, 8)}`;
  const turn = `${keyPrefix}${namespace}:{ledgers}:fleet`;
  await Promise.any(nodes.map(({ admin }) => admin.set(turn, 'taken')));
  return namespace;
}

async function startNode(): Promise<RedisServer> {
  const config = [
    ...allowDebug(),
    'cluster-enabled yes',
    'cluster-require-full-coverage no',
    'cluster-allow-replica-migration no',
    // A busy machine must not fail over by itself. A test that wants a failover shortens it.
    'cluster-node-timeout 60000',
    QUICK_SYNC,
  ];
  // A node also listens 10,000 above its port, which not every free port allows.
  return RedisServer.start({ config }).catch((error) =>
    /port number too high/i.test(String(error)) ? startNode() : Promise.reject(error),
  );
}

/** A Cluster of one node that has every slot, as managed services offer behind a plain URL. */
export async function startOneShard() {
  const node = await startNode();
  await node.admin.call('cluster', 'addslots', ...Array(SLOTS).keys());
  await until(async () => /cluster_state:ok/.test(await node.admin.cluster('INFO')));
  return node;
}

/** A real Cluster of three primaries. The first `replicas` of them have one replica each. */
export class RedisCluster {
  private constructor(
    readonly primaries: RedisServer[],
    readonly replicas: RedisServer[],
  ) {}

  static async start({ replicas = 0 } = {}) {
    const cluster = new RedisCluster(await times(3, startNode), await times(replicas, startNode));
    const { nodes, primaries } = cluster;
    for (const [index, node] of primaries.entries()) {
      const slots = [...Array(SLOTS).keys()].filter((slot) => ownerOf(slot) === index);
      await node.admin.call('cluster', 'addslots', ...slots);
      await node.admin.call('cluster', 'set-config-epoch', index + 1);
    }
    for (const [index, node] of nodes.entries()) {
      for (const { port } of nodes.slice(0, index)) await node.admin.cluster('MEET', HOST, port);
    }
    for (const [index, replica] of cluster.replicas.entries()) {
      const id = await idOf(primaries[index]!);
      await until(() => replica.admin.cluster('REPLICATE', id).catch(() => false));
    }
    await cluster.settled();
    return cluster;
  }

  get nodes() {
    return [...this.primaries, ...this.replicas];
  }

  get addresses() {
    return this.nodes.map(({ port }) => ({ host: HOST, port }));
  }

  client(options: ClusterOptions = {}) {
    const redisOptions = { disconnectTimeout: 50, ...options.redisOptions };
    const client = new Cluster(this.addresses, { ...options, redisOptions } as object);
    onCleanUp(() => client.disconnect());
    return client.on('error', () => {});
  }

  namespace(keyPrefix = '') {
    return lightNamespace(this.nodes, keyPrefix);
  }

  /** Lets the next test use the same namespace. A new one would begin a ledger in each slot. */
  async keepOnlyLedgers() {
    for (const { admin } of this.primaries) {
      const keys = (await admin.keys('*')).filter((key) => !/:(ledger|fleet)$/.test(key));
      await Promise.all(keys.map((key) => admin.del(key)));
    }
  }

  /** The index of the primary that was given the slot of a cache key at the start. */
  primaryOf(key: string) {
    return ownerOf(slotOf(key));
  }

  keyOn(primary: number, stem = 'key') {
    for (let suffix = 0; ; suffix++) {
      if (this.primaryOf(`${stem}-${suffix}`) === primary) return `${stem}-${suffix}`;
    }
  }

  /** It is written to the nodes' files, so it outlasts a restart. */
  async failOverAfter(silence: number) {
    for (const { admin } of this.nodes) {
      await admin.config('SET', 'cluster-node-timeout', silence);
      await admin.config('REWRITE');
    }
  }

  /** After the first primary has been replaced: makes it the replica, ready for the next failover. */
  async swapFirst() {
    [this.primaries[0], this.replicas[0]] = [this.replicas[0]!, this.primaries[0]!];
    await this.replicas[0].admin.call('acl', 'setuser', 'default', '+@all');
    await until(() => isReplicating(this.replicas[0]!));
    const id = await idOf(this.primaries[0]);
    for (const { admin } of this.nodes) {
      await until(async () => String(await admin.cluster('NODES')).includes(`slave ${id}`));
    }
    await this.settled();
  }

  /** Resolves when every node serves, knows the role of every other, and has its data. */
  async settled() {
    for (const { admin } of this.nodes) {
      await until(async () => {
        const info = await admin.cluster('INFO');
        const roles = String(await admin.cluster('NODES'));
        const isKnown = (roles.match(/slave/g)?.length ?? 0) === this.replicas.length;
        const isSynced = !/master_link_status:down/.test(await admin.info('replication'));
        return isKnown && isSynced && /cluster_state:ok/.test(info) && /slots_ok:16384/.test(info);
      });
    }
  }

  /**
   * Gives a primary's slots to another, without their keys, and forgets it. It still answers.
   * `halfway` runs while the slots have no owner.
   */
  async remove(node: RedisServer, halfway?: () => unknown) {
    const staying = this.primaries.filter((other) => other !== node);
    const ranges = (await node.admin.cluster('SLOTS')).filter(
      (range) => range[2]![1] === node.port,
    );
    const isOwn = (slot: number) => ranges.some(([from, to]) => slot >= from && slot <= to);
    const slots = [...Array(SLOTS).keys()].filter(isOwn);
    const id = await idOf(node);
    await node.admin.flushall();
    await node.admin.call('cluster', 'reset', 'hard');
    for (const { admin } of [...staying, ...this.replicas])
      await admin.call('cluster', 'forget', id);
    await halfway?.();
    await staying[0]!.admin.call('cluster', 'addslots', ...slots);
    for (const { admin } of staying) {
      await until(async () => /slots_ok:16384/.test(await admin.cluster('INFO')));
    }
    return staying;
  }

  /** Moves the slot of a cache key as `redis-cli --cluster reshard` does, with `halfway` between. */
  async migrate(key: string, from: RedisServer, to: RedisServer, halfway?: () => unknown) {
    const slot = slotOf(key);
    const [source, target] = [await idOf(from), await idOf(to)];
    // A target that has not heard of the last move takes too low an epoch. Late gossip then hands
    // the slot back, and the two nodes redirect to each other for good.
    await until(async () => new Set(await Promise.all(this.primaries.map(epochsAt))).size === 1);
    await to.admin.call('cluster', 'setslot', slot, 'importing', source);
    await from.admin.call('cluster', 'setslot', slot, 'migrating', target);
    await halfway?.();
    for (;;) {
      const keys = await from.admin.cluster('GETKEYSINSLOT', slot, 100);
      if (keys.length === 0) break;
      await from.admin.call('migrate', HOST, to.port, '', 0, 5_000, 'replace', 'keys', ...keys);
    }
    for (const node of new Set([to, from, ...this.primaries])) {
      await node.admin.call('cluster', 'setslot', slot, 'node', target);
    }
  }
}

const ownerOf = (slot: number) => Math.floor((slot * 3) / SLOTS);
const idOf = async ({ admin }: RedisServer) => String(await admin.call('cluster', 'myid'));

/** The configuration epoch of each primary, as one node has heard them. */
async function epochsAt({ admin }: RedisServer) {
  const rows = String(await admin.cluster('NODES')).split('\n');
  const primaries = rows.filter((row) => row.includes('master')).map((row) => row.split(' '));
  return String(primaries.map(([id, , , , , , epoch]) => `${id} ${epoch}`).sort());
}

/** A primary and its replica, under Sentinels of which any one may call for a failover. */
export async function startSentinel({ sentinels: count = 1, downAfter = 60_000 } = {}) {
  const name = 'main';
  const primary = await RedisServer.start({ config: [QUICK_SYNC] });
  const replica = await RedisServer.start({
    config: [QUICK_SYNC, `replicaof ${HOST} ${primary.port}`],
  });
  await until(() => isReplicating(replica));
  const config = [
    `sentinel monitor ${name} ${HOST} ${primary.port} 1`,
    `sentinel down-after-milliseconds ${name} ${downAfter}`,
    `sentinel failover-timeout ${name} 5000`,
    `sentinel known-replica ${name} ${HOST} ${replica.port}`,
  ];
  const sentinels = await times(count, () => RedisServer.start({ sentinel: true, config }));
  /** Resolves to the primary's port, once every Sentinel has a replica that it could promote. */
  const settled = async () => {
    for (const { admin } of sentinels) {
      const replicas = async () => JSON.stringify(await admin.call('sentinel', 'replicas', name));
      const isFit = /"flags".?"slave",.*"master-link-status".?"ok"/;
      await until(async () => isFit.test(await replicas()), 90_000);
    }
    const address = await sentinels[0]!.admin.call('sentinel', 'get-master-addr-by-name', name);
    return Number((address as string[])[1]);
  };
  await settled();
  const options = { name, sentinels: sentinels.map(({ port }) => ({ host: HOST, port })) };
  return { primary, replica, sentinels, options, settled };
}
