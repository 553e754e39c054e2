import type { Connection } from './connection.js';
import { isCrossSlot, reasonOf } from './reasons.js';
import { PROBE } from './scripts.js';

/** Enough that a node with only a share of the slots lacks one of theirs. */
const SAMPLE_KEYS = 64;

export interface ProbeResult {
  /** Redis's time. */
  readonly time: number;
  /** Why a write failed, or `''`. */
  readonly refusal: string;
}

/** Tries a write on the server of `key`. Rejects if that server cannot be used at all. */
export async function probe(connection: Connection, key: string): Promise<ProbeResult> {
  const reply = await connection.send('eval', [PROBE.source, 1, key, 'write']);
  const [time, refusal] = reply as [number, string];
  return { time: Number(time), refusal };
}

/**
 * Learns whether a single endpoint enforces slots, and rejects with MOVED if it lacks some.
 *
 * It asks with keys, as a user may not be allowed `CLUSTER`, and with a script, as some proxies
 * let only MGET cross slots.
 */
export async function checkSlots(connection: Connection, key: string): Promise<void> {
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
