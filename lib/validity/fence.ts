import type { LoadClaim, LoadLocks } from '../lock/load-locks.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Claim, Ending, Hold, HoldStatus } from '../store/load-store.interface.js';
import { isFollowedName } from '../runtime/store-name.js';
import type { Stamped, Store } from '../store/store.interface.js';
import type { StampedNames } from '../values/envelope.js';
import { type Stamps, unstamped } from './stamps.js';

export interface FenceParts {
  readonly locks: LoadLocks;
  readonly stamps: Stamps;
  readonly runtime: Runtime;
  readonly store: Store;
  readonly lease: number;
  readonly settleTime: number;
}

/** The rule for a load: it gets a name's stamp only if it began after that name's last eviction. */
export class Fence {
  /** How long before the load began the application last evicted one of its names. */
  private evictedBefore = Infinity;
  /** When any of its names was last evicted, or may have been, on the process's clock. */
  private quietSince = -Infinity;
  private readonly beganAt: number;

  constructor(
    private readonly parts: FenceParts,
    readonly hold: Hold,
    public names: StampedNames,
  ) {
    this.beganAt = parts.runtime.now();
  }

  /** So soon after an eviction, a replica that nothing follows may still have given the old row. */
  get isUnsettled(): boolean {
    return this.lifeInDoubt > 0 && this.evictedBefore < this.lifeInDoubt;
  }

  /** How long a result is kept that may be out of date. */
  get lifeInDoubt(): number {
    return this.parts.settleTime;
  }

  /** Claims an entry, and stamps the names that are known already. The load begins after both. */
  static async claim(
    parts: FenceParts,
    request: LoadClaim,
    names: readonly string[],
  ): Promise<[Claim, Fence?]> {
    const keepFor = Math.max(request.keepFor, parts.settleTime);
    const claiming = parts.locks.claim({ ...request, keepFor });
    const taken = names.length > 0 ? await parts.stamps.take(names, keepFor) : [];
    const claim = await claiming;
    if (claim.status !== 'won') return [claim];
    if (!taken) {
      await parts.locks.commit(claim.hold, { action: 'release' });
      return [{ status: 'unreachable' }];
    }
    const fence = new Fence(parts, claim.hold, []);
    fence.evictedBefore = claim.evictedAgo;
    fence.quietSince = fence.beganAt - claim.evictedAgo;
    fence.list(names, taken, 0);
    return [claim, fence];
  }

  /**
   * Stamps names that only the load could tell. A stamp that is taken now may be newer than the
   * value, so the ledger must show that the name was not evicted meanwhile:
   *
   *     the load:    reads the old row ........................ takes a new stamp, finds the note
   *     an eviction:          update, note and delete the stamp
   *
   * A load that read a replica `asOf` an earlier time counts as begun then, for all its names.
   */
  async add(names: readonly string[], asOf: number): Promise<HoldStatus> {
    const { stamps, runtime, store, lease, settleTime } = this.parts;
    const taken = names.length > 0 ? await stamps.take(names, Math.max(lease, settleTime)) : [];
    const age = runtime.now() - this.beganAt;
    if (!taken?.every((stamped) => this.beganAfter(stamped, age))) {
      this.names = [...this.names, ...unstamped(names)];
      return taken ? 'fenced' : 'unreachable';
    }
    this.list(names, taken, age);
    if (runtime.now() - this.quietSince > store.now() - asOf) return 'held';
    this.names = unstamped(this.names.map(([name]) => name));
    return 'fenced';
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
    taken.forEach(({ evictedAgo, quietFor }, at) => {
      this.quietSince = Math.max(this.quietSince, this.beganAt + age - quietFor);
      // A follower knows how far its replicas lag, and says so with `readAsOf`.
      if (isFollowedName(names[at]!)) return;
      this.evictedBefore = Math.min(this.evictedBefore, evictedAgo - age);
    });
  }
}
