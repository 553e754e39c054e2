import type { Connection } from './connection.js';
import { isCrossSlot, reasonOf } from './reasons.js';
import type { RedisClock } from './redis-clock.js';
import { PROBE } from '../scripts/entries.js';

/** Enough that a node with only a share of the slots lacks one of theirs. */
const SAMPLE_KEYS = 64;

/**
 * Tries a write on the server of `key`, and sets the clock. Rejects with what stands in the way.
 * `scratch` is a key of the namespace that holds nothing.
 */
export async function probe(
  connection: Connection,
  clock: RedisClock,
  key: string,
  scratch: string,
): Promise<void> {
  await connection.selectDatabase();
  const setClock = clock.sample();
  const write = connection.send('eval', [PROBE.source, 1, key, 'write']);
  const [reply] = await Promise.all([write, checkSlots(connection, scratch)]);
  const [time, refusal] = reply as [number, string];
  setClock(Number(time));
  if (refusal) throw Object.assign(new Error(refusal), { name: 'ReplyError' });
}

/**
 * Learns whether a single endpoint enforces slots, and rejects with MOVED if it lacks some.
 *
 * It asks with keys, as a user may not be allowed `CLUSTER`, and with a script, as some proxies
 * let only MGET cross slots.
 */
async function checkSlots(connection: Connection, key: string): Promise<void> {
  if (connection.cluster) return;
  try {
    await connection.send('eval', ['return 1', 2, siblingOf(key, 0), siblingOf(key, 1)]);
  } catch (error) {
    if (!isCrossSlot(reasonOf(error))) throw error;
    connection.enforcesSlots = true;
    const sample = Array.from({ length: SAMPLE_KEYS }, (_, index) => siblingOf(key, index));
    await Promise.all(sample.map((each) => connection.mget([each])));
  }
}

/** A key of the same namespace and kind, with another name and so another slot. */
export function siblingOf(key: string, index: number): string {
  return key.replace(/\}[^}]*$/, `-${index}$&`);
}
