import { CacheConfigError } from '../../../errors.js';
import type { Connection, Keys } from './connection.js';
import { isDenied, reasonOf } from './reasons.js';
import type { Transport } from './transport.js';

const SCAN_COUNT = 1_000;

/** Removes every key of a pattern, on every primary, in steps too small to block one. */
export async function sweep(
  pattern: string,
  transport: Transport,
  remove: (keys: string[]) => Promise<unknown>,
): Promise<void> {
  const sweepShard = async (shard: string): Promise<void> => {
    for await (const keys of scan(shard, pattern, transport)) await remove(keys);
  };
  // A sweep that fails is tried again and again. While one primary is away it must not begin, or
  // each try would stop the fleet's loads on the others from being stored.
  const sweepAll = async (): Promise<number> => {
    const shards = await transport.pingPrimaries();
    await Promise.all(shards.map(sweepShard)).catch(explain);
    return shards.length;
  };
  // A key escapes one pass if its slot moves to a primary that the pass has been through.
  if ((await sweepAll()) > 1) await sweepAll();
}

export function unlink(
  keys: string[],
  connection: Connection,
  transport: Transport,
): Promise<unknown> {
  const send = (group: Keys): Promise<unknown> =>
    transport.send(group[0], 'read', () => connection.send('unlink', group));
  return Promise.all(connection.groups(keys).map(send));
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
