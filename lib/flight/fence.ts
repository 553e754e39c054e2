import type { TagTokens } from '../values/envelope.js';
import type { LoadClaim, LoadLocks } from '../lock/load-locks.js';
import type { Claim, Ending, Hold, HoldStatus } from '../store/load-store.interface.js';
import type { Tags } from '../validity/stamps.js';

/**
 * What must be unchanged for a write to count: the entry's lock or its write id, and its tags'
 * tokens. Every eviction changes one of them, so a write that it overtook stops here.
 */
export class Fence {
  constructor(
    private readonly locks: LoadLocks,
    private readonly tagStore: Tags,
    readonly hold: Hold,
    public tags: TagTokens,
    /** Where the log of evicted tags ended before the load, if its result may name tags. */
    private readonly logEnd?: string,
  ) {}

  /** Claims an entry. Its tags' tokens are read before the load, so that an eviction changes them. */
  static async claim(
    { locks, tagStore }: { locks: LoadLocks; tagStore: Tags },
    request: LoadClaim,
    tagNames: readonly string[],
    needsLog: boolean,
  ): Promise<[Claim, Fence?]> {
    const taking = tagNames.length > 0 && tagStore.take(tagNames, request.keepFor);
    const opening = needsLog && tagStore.logEnd(request.keepFor);
    const claim = await locks.claim(request);
    const [tags, logEnd] = [taking ? await taking : [], opening ? await opening : ''];
    if (claim.status !== 'won') return [claim];
    if (tags && logEnd !== undefined) {
      return [claim, new Fence(locks, tagStore, claim.hold, tags, logEnd)];
    }
    await locks.commit(claim.hold, { action: 'release' });
    return [{ status: 'unreachable' }];
  }

  /** Keeps the lease until the commit. `onBroken` is called if a renewal finds an eviction. */
  keep(onBroken: () => void): void {
    this.locks.keep(this.hold, onBroken);
  }

  /** Whether the store says so. If it cannot say, the commit will tell. */
  async isBroken(): Promise<boolean> {
    const checks = [this.locks.check(this.hold), this.tagStore.confirm(this.tags, 0)];
    return (await Promise.all(checks)).includes('fenced');
  }

  /** Lets another load begin, while this one still counts as running. */
  unlock(): void {
    void this.locks.commit(this.hold, { action: 'unlock' });
  }

  /** Adds tags that only the result could name. */
  async addTags(names: readonly string[], keepFor: number): Promise<HoldStatus> {
    const [tags, status] = await this.tagStore.takeAfterLoad(names, this.logEnd!, keepFor);
    this.tags = [...this.tags, ...tags];
    return status;
  }

  /**
   * Ends the load. The tags are checked beside the write, not before it: an entry with an evicted
   * tag's token is a miss for every reader. Never rejects.
   */
  commit(ending: Ending): Promise<HoldStatus> {
    const commit = this.locks.commit(this.hold, ending);
    if (this.tags.length === 0) return commit;
    const keepFor = ending.action === 'write' ? ending.keepFor! : 0;
    return Promise.all([commit, this.tagStore.confirm(this.tags, keepFor)]).then(([entry, tags]) =>
      entry === 'held' || tags === 'fenced' ? tags : entry,
    );
  }
}
