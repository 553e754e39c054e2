import slotOf from 'cluster-key-slot';
import { randomId } from '../../runtime/runtime.js';
import type { Mark } from '../load-store.interface.js';
import { NOTES_KEPT_FOR, type Stamped, type StampRequest, type Store } from '../store.interface.js';
import type { Link } from './link/link.js';
import { isFailure, type Member } from './link/set-sender.js';
import { BEGIN_LEDGERS, STAMP, TRIM } from './scripts/ledger.js';
import { randomPrefix } from './scripts/script.js';

const SLOTS = 16_384;
const BEGUN_AT_ONCE = 512;
/** Once one process has set out to begin the missing ledgers, no other does for this long. */
const BEGIN_EVERY = 10_000;

/** The same for every namespace, and made when a Cluster first needs it. */
let numbers: Int32Array | undefined;

type StampReply = [stamp: string, epoch: number, floor: number, notedAt: number, now: number];

/**
 * The ledgers of a namespace, and the stamps beside them. One server has one ledger. A Cluster has
 * one in each slot, so a name's note and stamp change in one step, move together, and need no
 * other shard.
 */
export class Ledgers {
  private isBeginning = false;
  private trimmer: NodeJS.Timeout | undefined;
  private readonly first: string;
  private readonly isSpread: boolean;

  constructor(
    private readonly link: Link,
    private readonly records: Pick<Store, 'record'>,
  ) {
    this.first = link.keys.key('ledger', '0');
    this.isSpread = slotOf(this.first) !== slotOf(link.keys.key('ledger', '1'));
  }

  /** The ledger for the name of this Redis key. It is known only once the link has opened. */
  beside(key: string): string {
    return this.hasMany ? this.inSlot(slotOf(key)) : this.first;
  }

  /**
   * Returns what a ledger speaks for, as the scripts take it. Evictions trim it, and a timer does
   * once they have stopped.
   */
  willNote(): 'slot' | 'server' {
    if (this.hasMany) return 'slot';
    this.trimmer ??= setTimeout(() => void this.trim(), NOTES_KEPT_FOR).unref();
    return 'server';
  }

  close(): void {
    clearTimeout(this.trimmer);
  }

  async stamp(requests: readonly StampRequest[]): Promise<(Stamped | undefined)[]> {
    const prefix = randomPrefix();
    const members = requests.map(({ name, keepFor, notesFor }): Member => {
      const key = this.link.keys.stampOf(name);
      return { keys: [key, this.beside(key)], args: [name, prefix, keepFor, notesFor] };
    });
    const command = { script: STAMP, access: 'write' } as const;
    const replies = await this.link.sender.send<StampReply>(command, members);
    return replies.map((reply, index) => {
      if (isFailure(reply)) return undefined;
      const [epoch = 0, floor = 0, notedAt = 0, now = 0] = reply.slice(1).map(Number);
      const position = Math.max(floor, notedAt);
      // One that was lost is seldom the only one.
      if (epoch === now) void this.beginMissing();
      return {
        stamp: reply[0],
        since: markOf(members[index]!.keys[1]!, epoch, position),
        quietFor: (now - position) / 1_000,
        evictedAgo: notedAt > 0 ? (now - notedAt) / 1_000 : Infinity,
      };
    });
  }

  /** A ledger cannot speak of a load that began before it, so a Cluster's are begun at boot. */
  async open(): Promise<void> {
    if (!this.hasMany) return;
    const began = await this.begin([this.first], 'if-missing').catch(() => false);
    if (began) await this.beginMissing();
  }

  /** No load that is running can be stored after this. */
  async beginAnew(): Promise<void> {
    await this.begin(this.all(), 'always');
  }

  private async trim(): Promise<void> {
    this.trimmer = undefined;
    const { transport } = this.link;
    const hasNotes = await transport.run(TRIM, [this.first], [], 'read').catch(() => 1);
    if (Number(hasNotes) === 1 && transport.isOpen) this.willNote();
  }

  /** If it fails, each ledger is begun by the first load that needs it, which is not stored. */
  private async beginMissing(): Promise<void> {
    if (this.isBeginning || !this.hasMany) return;
    this.isBeginning = true;
    const turn = { from: '', to: randomId(), keepFor: BEGIN_EVERY };
    await this.records
      .record('ledgers', turn)
      .then((holder) => holder === turn.to && this.begin(this.all(), 'if-missing'))
      .catch(() => {});
    this.isBeginning = false;
  }

  /** Resolves to whether any was begun. */
  private async begin(keys: string[], when: 'always' | 'if-missing'): Promise<boolean> {
    const command = { script: BEGIN_LEDGERS, access: 'read', isEviction: true } as const;
    let began = false;
    for (let start = 0; start < keys.length; start += BEGUN_AT_ONCE) {
      const part = keys.slice(start, start + BEGUN_AT_ONCE);
      const members = part.map((key): Member => ({ keys: [key], args: [] }));
      for (const reply of await this.link.sender.send({ ...command, shared: [when] }, members)) {
        if (isFailure(reply)) throw reply;
        began ||= Number(reply) === 1;
      }
    }
    return began;
  }

  private all(): string[] {
    if (!this.hasMany) return [this.first];
    return Array.from({ length: SLOTS }, (_, slot) => this.inSlot(slot));
  }

  /** A hash tag in the client's `keyPrefix` puts every key in one slot. */
  private get hasMany(): boolean {
    return this.isSpread && this.link.connection.enforcesSlots;
  }

  private inSlot(slot: number): string {
    return this.link.keys.key('ledger', String((numbers ??= findNumbers())[slot]));
  }
}

/** For each slot, the lowest number whose digits fall in it. */
function findNumbers(): Int32Array {
  const found = new Int32Array(SLOTS).fill(-1);
  for (let [number, left] = [0, SLOTS]; left > 0; number++) {
    const slot = slotOf(number.toString());
    if (found[slot] !== -1) continue;
    found[slot] = number;
    left--;
  }
  return found;
}

/** Two ledgers may have begun at the same time, so an epoch also has its ledger's key. */
export function markOf(ledger: string, epoch: number, position: number): Mark {
  return { epoch: `${epoch} ${ledger}`, position };
}

/** A mark as the scripts take it. */
export function argsOf(mark: Mark | undefined): [epoch: string, position: number] {
  return mark ? [mark.epoch.slice(0, mark.epoch.indexOf(' ')), mark.position] : ['', 0];
}
