import { randomId } from '../../runtime/runtime.js';
import { idInName } from '../../runtime/store-name.js';
import type { Mark } from '../load-store.interface.js';
import { NOTES_KEPT_FOR } from '../store.interface.js';
import type { EntryAction, Stamped, StampRequest } from '../store.interface.js';
import { allOf, type Follow, type Link, type Member, type Outcome } from './link/link.js';
import { RECORD } from './scripts/fleet.js';
import { BEGIN_LEDGERS, EVICT, STAMP, TRIM } from './scripts/ledger.js';
import { randomPrefix } from './scripts/script.js';

const BEGUN_AT_ONCE = 512;
/** Once one process has set out to begin the missing ledgers, no other does for this long. */
const BEGIN_EVERY = 10_000;

type StampReply = [stamp: string, epoch: number, floor: number, notedAt: number, now: number];

/** The ledgers of a namespace, and the stamps beside them. */
export class Ledgers {
  private isBeginning = false;
  private trimmer: NodeJS.Timeout | undefined;

  constructor(private readonly link: Link) {}

  /** A ledger cannot speak of a load that began before it, so a Cluster's are begun at boot. */
  async open(): Promise<void> {
    const { hasManyLedgers, firstLedger } = this.link.keys;
    if (!hasManyLedgers) return;
    if (await this.begin([firstLedger], 'if-missing').catch(() => false)) await this.beginMissing();
  }

  close(): void {
    clearTimeout(this.trimmer);
  }

  async stamp(requests: readonly StampRequest[]): Promise<(Stamped | undefined)[]> {
    const { keys } = this.link;
    const members = requests.map(({ name, keepFor, notesFor }): Member => {
      const key = keys.stampOf(name);
      return { keys: [key, keys.ledgerBeside(key)], args: [name, keepFor, notesFor] };
    });
    const command = { script: STAMP, access: 'write', shared: [randomPrefix()] } as const;
    const replies = await this.link.runEach<StampReply>(command, members);
    return replies.map((reply, index) => {
      if (reply instanceof Error) return undefined;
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

  /** Notes each name and deletes its stamp. `sweep` is `keep` with no notice. Never rejects. */
  async evict(
    names: readonly string[],
    action: EntryAction | 'sweep',
    follow?: Follow,
  ): Promise<Outcome<unknown>[]> {
    const { link } = this;
    if (link.state === 'new') await link.open().catch(() => {});
    const access = action === 'expire' ? 'write' : 'read';
    const shared = [link.keys.channel, this.willNote(), action, randomPrefix()];
    return link.runEach(
      { script: EVICT, access, shared, isEviction: true, follow },
      names.map((name) => ({ keys: link.keys.ofName(name), args: [name, idInName(name) ?? ''] })),
    );
  }

  /**
   * Returns what a ledger speaks for, as the scripts take it. Evictions trim it, and a timer does
   * once they have stopped.
   */
  willNote(): 'slot' | 'server' {
    if (this.link.keys.hasManyLedgers) return 'slot';
    this.trimmer ??= setTimeout(() => void this.trim(), NOTES_KEPT_FOR).unref();
    return 'server';
  }

  /** No running load can be stored by a ledger that begins. Resolves to whether any did. */
  async begin(keys: string[], when: 'always' | 'if-missing'): Promise<boolean> {
    const command = { script: BEGIN_LEDGERS, access: 'read', isEviction: true } as const;
    let began = false;
    for (let start = 0; start < keys.length; start += BEGUN_AT_ONCE) {
      const part = keys.slice(start, start + BEGUN_AT_ONCE);
      const members = part.map((key): Member => ({ keys: [key], args: [when] }));
      const replies = allOf(await this.link.runEach(command, members));
      began ||= replies.some((reply) => Number(reply) === 1);
    }
    return began;
  }

  private async trim(): Promise<void> {
    const { link } = this;
    this.trimmer = undefined;
    const hasNotes = await link.run(TRIM, [link.keys.firstLedger], [], 'read').catch(() => 1);
    if (Number(hasNotes) === 1 && link.state === 'open') this.willNote();
  }

  /** If it fails, each ledger is begun by the first load that needs it, which is not stored. */
  private async beginMissing(): Promise<void> {
    const { link } = this;
    if (this.isBeginning || !link.keys.hasManyLedgers) return;
    this.isBeginning = true;
    const turn = randomId();
    await link
      .run(RECORD, [link.keys.record('ledgers')], ['', turn, BEGIN_EVERY], 'read')
      .then((holder) => holder === turn && this.begin(link.keys.ledgers(), 'if-missing'))
      .catch(() => {});
    this.isBeginning = false;
  }
}

/** Two ledgers may have begun at the same time, so an epoch also has its ledger's key. */
export function markOf(ledger: string, epoch: number, position: number): Mark {
  return { epoch: `${epoch} ${ledger}`, position };
}
