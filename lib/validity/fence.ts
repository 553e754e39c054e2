import type { LoadClaim, LoadLocks } from '../lock/load-locks.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Claim, Ending, Hold, HoldStatus } from '../store/load-store.interface.js';
import type { Stamped } from '../store/store.interface.js';
import type { StampedNames } from '../values/envelope.js';
import { type Stamps, unstamped } from './stamps.js';

export interface FenceParts {
  readonly locks: LoadLocks;
  readonly stamps: Stamps;
  readonly runtime: Runtime;
}

/** The rule for a load: it gets a name's stamp only if it began after that name's last eviction. */
export class Fence {
  /** How long before the load began one of its names was last evicted. */
  evictedBefore = Infinity;
  private readonly beganAt: number;

  constructor(
    private readonly parts: FenceParts,
    readonly hold: Hold,
    public names: StampedNames,
  ) {
    this.beganAt = parts.runtime.now();
  }

  /** Claims an entry, and stamps the names that are known already. The load begins after both. */
  static async claim(
    parts: FenceParts,
    request: LoadClaim,
    names: readonly string[],
  ): Promise<[Claim, Fence?]> {
    const claiming = parts.locks.claim(request);
    const taken = names.length > 0 ? await parts.stamps.take(names, request.keepFor) : [];
    const claim = await claiming;
    if (claim.status !== 'won') return [claim];
    if (!taken) {
      await parts.locks.commit(claim.hold, { action: 'release' });
      return [{ status: 'unreachable' }];
    }
    const fence = new Fence(parts, claim.hold, []);
    fence.evictedBefore = claim.evictedAgo;
    fence.list(names, taken, 0);
    return [claim, fence];
  }

  /**
   * Stamps names that only the load could tell. A stamp that is taken now may be newer than the
   * value, so the ledger must show that the name was not evicted meanwhile:
   *
   *     the load:    reads the old row ........................ takes a new stamp, finds the note
   *     an eviction:          update, note and delete the stamp
   */
  async add(names: readonly string[], within: number): Promise<HoldStatus> {
    const taken = await this.parts.stamps.take(names, within);
    const age = this.parts.runtime.now() - this.beganAt;
    if (taken?.every((stamped) => this.beganAfter(stamped, age))) {
      this.list(names, taken, age);
      return 'held';
    }
    this.names = [...this.names, ...unstamped(names)];
    return taken ? 'fenced' : 'unreachable';
  }

  /** Keeps the lease until the commit. `onBroken` is called if a renewal finds an eviction. */
  keep(onBroken: () => void): void {
    this.parts.locks.keep(this.hold, onBroken);
  }

  /** Whether the store says so. If it cannot say, the commit will tell. */
  async isBroken(): Promise<boolean> {
    const { locks, stamps } = this.parts;
    const checks = [locks.check(this.hold), stamps.confirm(this.names, 0)];
    return (await Promise.all(checks)).includes('fenced');
  }

  /** Lets another load begin, while this one still counts as running. */
  unlock(): void {
    void this.parts.locks.commit(this.hold, { action: 'unlock' });
  }

  /**
   * Ends the load. The stamps are checked beside the write, not before it: an entry with a deleted
   * stamp is a miss for every reader. Never rejects.
   */
  commit(ending: Ending): Promise<HoldStatus> {
    const { locks, stamps } = this.parts;
    const commit = locks.commit(this.hold, ending);
    // A name that got no stamp, as in an outage, would seem to have been evicted.
    const stamped = this.names.filter(([, stamp]) => stamp !== '');
    if (stamped.length === 0) return commit;
    const keepFor = ending.action === 'write' ? ending.keepFor! : 0;
    return Promise.all([commit, stamps.confirm(stamped, keepFor)]).then(([entry, names]) =>
      entry === 'held' || names === 'fenced' ? names : entry,
    );
  }

  /** Places in one ledger are exact. Of another ledger, only the age of its note can tell. */
  private beganAfter({ since, quietFor }: Stamped, age: number): boolean {
    const mark = this.hold.mark!;
    return since.epoch === mark.epoch ? since.position <= mark.position : quietFor > age;
  }

  private list(names: readonly string[], taken: readonly Stamped[], age: number): void {
    this.names = [...this.names, ...names.map((name, at) => [name, taken[at]!.stamp] as const)];
    for (const { evictedAgo } of taken) {
      this.evictedBefore = Math.min(this.evictedBefore, evictedAgo - age);
    }
  }
}
