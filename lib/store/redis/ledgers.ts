import { randomId } from '../../runtime/runtime.js';
import { idInName } from '../../runtime/store-name.js';
import { type EntryAction, MAX_NOTES } from '../store.interface.js';
import { allOf, type Follow, type Link, type Member, type Outcome } from './link/link.js';
import { RECORD } from './scripts/fleet.js';
import { BEGIN_LEDGERS, EVICT, TRIM } from './scripts/ledger.js';

const BEGUN_AT_ONCE = 512;
/** Once one process has set out to begin the missing ledgers, no other does for this long. */
const BEGIN_EVERY = 10_000;
/** The ledger of one Cluster slot is so small that its notes need not go by their age. */
const MAX_NOTES_IN_SLOT = 16;
export const NOTES_KEPT_FOR = 35_000;

/** Begins the ledgers of a namespace, notes evictions in them, and trims them. */
export class Ledgers {
  private isBeginning = false;
  private trimmer: NodeJS.Timeout | undefined;

  /** Notes are kept for at least `keepFor`. */
  constructor(
    private readonly link: Link,
    private readonly keepFor: number,
  ) {}

  /** A ledger cannot speak of a load that began before it, so a Cluster's are begun at boot. */
  async open(): Promise<void> {
    const { hasManyLedgers, firstLedger } = this.link.keys;
    if (!hasManyLedgers) return;
    if (await this.begin([firstLedger], 'if-missing').catch(() => false)) await this.beginMissing();
  }

  close(): void {
    clearTimeout(this.trimmer);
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
    const shared = [link.keys.channel, this.willNote(), action, randomId()];
    return link.runEach(
      { script: EVICT, access, shared, isEviction: true, follow },
      names.map((name) => ({ keys: link.keys.ofName(name), args: [name, idInName(name) ?? ''] })),
    );
  }

  /** Returns the cap of a ledger, which each eviction enforces. A timer drops the old notes. */
  willNote(): number {
    if (this.link.keys.hasManyLedgers) return MAX_NOTES_IN_SLOT;
    this.trimmer ??= setTimeout(() => void this.trim(), NOTES_KEPT_FOR).unref();
    return MAX_NOTES;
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
    const args = [Math.max(NOTES_KEPT_FOR, this.keepFor)];
    const hasNotes = await link.run(TRIM, [link.keys.firstLedger], args, 'read').catch(() => 1);
    if (Number(hasNotes) === 1 && link.state === 'open') this.willNote();
  }

  /** If it fails, each ledger is begun by the first load that needs it, which is not stored. */
  async beginMissing(): Promise<void> {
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
