import { performance } from 'node:perf_hooks';
import { randomId } from '../../../runtime/runtime.js';
import type { Connection, Keys } from './connection.js';
import type { Keyspace } from '../keyspace.js';
import { script } from '../scripts/script.js';
import { scan, unlink } from './sweep.js';
import type { Transport } from './transport.js';

/**
 * Without its ledger, no load that is running can be stored. So the ledger goes first, and again
 * after each step before which a load could read an old entry. Stamps go after the entries: what was
 * built meanwhile from an old entry depends on one, on whichever shard it is stored.
 */
const ORDER = ['ledger', 'entry', 'ledger', 'tag', 'stamp', 'ledger'] as const;
const LEASE = 10_000;
/** How long a finished sweep is remembered, for processes that reach the server late. */
const KEEP_FOR = 300_000;
/** Enough to find a key for a server that has a single slot. */
const NAMES_TO_TRY = 200_000;

/**
 * KEYS: the lock, and when the last finished sweep began. Returns 'done' if that was within `age`,
 * 'busy', or else the time. A full server refuses the lock, and is then swept without it.
 */
const BEGIN = script(`
local token, age = unpack(ARGV)
local holder, began = get(unpack(KEYS))
if (tonumber(began) or 0) > now() - age then return 'done' end
if holder and holder ~= token then return 'busy' end
redis.pcall('SET', KEYS[1], token, 'PX', ${LEASE})
return now()
`);

/** KEYS: as above. Memory tiers may hold what was swept, so the fleet is told. */
const FINISH = script(`
local token, began, channel = unpack(ARGV)
if get(KEYS[1]) == token then redis.call('DEL', KEYS[1]) end
redis.pcall('SET', KEYS[2], began, 'PX', ${KEEP_FOR})
publish(channel, 'cleared', '')
`);

/**
 * Empties one primary in place of evictions that it has lost, or that were dropped while it was
 * away. Every process may ask for that, and any sweep that began afterwards does for all of them.
 */
export class ShardSweep {
  private readonly token = randomId();

  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly keys: Keyspace,
  ) {}

  /** `droppedAt` is by `performance.now()`. Resolves to false while another process sweeps. */
  async run(shard: string, droppedAt: number): Promise<boolean> {
    const { connection, transport, keys, token } = this;
    const marks = this.marksOn(shard);
    // An age, not a time: the clock of this very server is the only one that is compared.
    const begin = (): Promise<string | number> =>
      transport.run(BEGIN, marks, [token, Math.floor(performance.now() - droppedAt)], 'read');
    const began = await begin();
    if (began === 'done' || began === 'busy') return began === 'done';

    for (const kind of ORDER) {
      for await (const found of scan(shard, keys.pattern(kind), transport)) {
        await Promise.all([unlink(found, connection, transport), begin()]);
      }
    }
    await transport.run(FINISH, marks, [token, began, keys.channel], 'read');
    return true;
  }

  /** Two keys on the shard itself, so that no other need be up. Every process finds the same. */
  private marksOn(shard: string): Keys {
    const isOwn = (slot: number): boolean => this.connection.ownerOf(slot) === shard;
    const lock = keyIn(isOwn, 'sweep', this.connection, this.keys);
    if (!lock) throw new Error(`${shard} has no slots.`);
    return [lock, `${lock}:began`];
  }
}

/** The first key of the series `<stem>-0`, `<stem>-1` ... that is in one of a shard's slots. */
export function keyIn(
  isOwn: (slot: number) => boolean,
  stem: string,
  connection: Connection,
  keys: Keyspace,
): string | undefined {
  const keyAt = (index: number): string => keys.key('fleet', `${stem}-${index}`);
  // A hash tag in the client's `keyPrefix` puts every key in one slot.
  const isSpread = connection.slotOf(keyAt(0)) !== connection.slotOf(keyAt(1));
  for (let index = 0; index < (isSpread ? NAMES_TO_TRY : 1); index++) {
    if (isOwn(connection.slotOf(keyAt(index)))) return keyAt(index);
  }
  return undefined;
}
