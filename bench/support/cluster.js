import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { requireFromRoot } from './library.js';
import { range } from './measure.js';
import { startRedis } from './redis.js';

const slotOf = requireFromRoot('cluster-key-slot');
const SHARDS = 3;
const SLOTS = 16_384;

const ownerOf = (slot) => Math.floor((slot * SHARDS) / SLOTS);

/** So many keys that live on one shard. */
export function keysOn(shard, count) {
  const keys = [];
  for (let id = 0; keys.length < count; id++) {
    if (ownerOf(slotOf(`key-${id}`)) === shard) keys.push(`key-${id}`);
  }
  return keys;
}

/** Runs `work` on the three primaries of a new Cluster, and then ends them. */
export async function withCluster(work) {
  const folder = mkdtempSync(join(tmpdir(), 'cache-guard-bench-'));
  const nodes = [];
  try {
    for (const shard of range(SHARDS)) {
      const node = await startRedis(
        ...['--dir', folder, '--cluster-config-file', `${shard}.conf`],
        ...['--cluster-enabled', 'yes', '--cluster-require-full-coverage', 'no'],
      );
      const slots = range(SLOTS).filter((slot) => ownerOf(slot) === shard);
      const earlier = nodes.map(({ address }) => address);
      nodes.push(node);
      await node.admin.cluster('ADDSLOTS', slots);
      for (const { host, port } of earlier) await node.admin.cluster('MEET', host, port);
    }
    const isReady = new RegExp(`cluster_state:ok[^]*cluster_slots_ok:${SLOTS}`);
    for (const { admin } of nodes)
      while (!isReady.test(await admin.cluster('INFO'))) await sleep(50);
    return await work(nodes);
  } finally {
    for (const node of nodes) node.stop();
    rmSync(folder, { recursive: true, force: true });
  }
}
