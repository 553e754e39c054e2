import { CacheConfigError } from '../../../errors.js';
import type { Connection, Keys } from './connection.js';
import { isDenied, reasonOf } from './reasons.js';
import type { Transport } from './transport.js';

const SCAN_COUNT = 1_000;

/** Deletes every key of each pattern in turn, on every primary, in steps too small to block one. */
export async function sweep(
  patterns: readonly string[],
  connection: Connection,
  transport: Transport,
): Promise<void> {
  // A sweep that fails is tried again and again. While one primary is away it must not begin, or
  // each try would take the locks from the fleet's loads on the others.
  const sweepAll = async (pattern: string): Promise<number> => {
    const shards = await transport.pingPrimaries();
    await Promise.all(
      shards.map((shard) => sweepShard(shard, pattern, connection, transport).catch(explain)),
    );
    return shards.length;
  };
  for (const pattern of patterns) {
    // A key escapes one pass if its slot moves to a primary that the pass has been through.
    if ((await sweepAll(pattern)) > 1) await sweepAll(pattern);
  }
}

/** Deletes every key of a pattern on one primary. `betweenSteps` can keep a lease alive. */
export async function sweepShard(
  shard: string,
  pattern: string,
  connection: Connection,
  transport: Transport,
  betweenSteps?: () => Promise<unknown>,
): Promise<void> {
  const unlink = (keys: Keys): Promise<unknown> =>
    transport.send(keys[0], 'read', () => connection.send('unlink', keys));
  for await (const keys of scan(shard, pattern, transport)) {
    await Promise.all([...connection.groups(keys).map(unlink), betweenSteps?.()]);
  }
}

/** The keys of a pattern on one primary, a step at a time. A step may find none. */
export async function* scan(
  shard: string,
  pattern: string,
  transport: Transport,
): AsyncGenerator<string[]> {
  let cursor = '0';
  do {
    const args = [cursor, 'MATCH', pattern, 'COUNT', SCAN_COUNT];
    const [next, keys] = await transport.sendTo<[string, string[]]>(shard, 'scan', args);
    yield keys;
    cursor = next;
  } while (cursor !== '0');
}

function explain(error: unknown): never {
  const reason = reasonOf(error);
  if (!isDenied(reason)) throw error;
  throw new CacheConfigError(`clear: Redis must allow SCAN and UNLINK for it. It said: ${reason}`);
}
