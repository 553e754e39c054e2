import { CacheUnavailableError } from '../errors.js';
import type { RedisLockService } from '../lock/redis-lock.service.js';
import type { Settings } from '../options/settings.js';
import { Batcher, Renewer } from '../runtime/batcher.js';
import type { Runtime } from '../runtime/runtime.js';
import { isFollowedName } from '../runtime/store-name.js';
import { TOKEN_PREFIX_LENGTH } from '../store/load-store.interface.js';
import type { Claim, ClaimRequest, CommitRequest } from '../store/load-store.interface.js';
import type { Ending, Hold, HoldStatus } from '../store/load-store.interface.js';
import type { Stamped, StampRequest, Store, Stored } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { StampedNames } from '../values/envelope.serializer.js';

/** A stamp outlives its entries by this much, so that an entry never expires early. */
const MARGIN = 1_000;
/**
 * The store works on one part while this process encodes the next. Claims are not parted: processes
 * that want the same ids would each win some, and one query would become many.
 */
const COMMITS_PER_PART = 32;

export interface FenceParts {
  readonly settings: Settings;
  readonly runtime: Runtime;
  readonly store: Store;
  readonly locks: RedisLockService;
  readonly telemetry: Telemetry;
}

export type LoadClaim = Pick<ClaimRequest, 'id' | 'mode' | 'seen' | 'keepFor' | 'awaited'>;
type NamesToStamp = Omit<StampRequest, 'name'> & { readonly names: readonly string[] };
/** Has the names for which the store could say. */
type Stamps = ReadonlyMap<string, Stamped>;

/** The rule for a stored entry: it is valid while each of its names has the stamp that it lists. */
export function evictedName(listed: StampedNames, stamps: Map<string, Stored>): string | undefined {
  for (const [name, stamp] of listed) {
    const now = stamps.get(name);
    if (now !== undefined && now !== stamp) return name;
  }
  return undefined;
}

/** For an entry that is not stored, but which an eviction must still drop from memory. */
export function unstamped(names: readonly string[]): StampedNames {
  return names.map((name) => [name, '']);
}

/** The rule for a load: it gets a name's stamp only if it began after that name's last eviction. */
export class Fence {
  /** Called if a renewal of its lease finds an eviction. */
  onBroken: (() => void) | undefined;
  private readonly beganAt: number;
  /** When any of its names was last evicted, or may have been, on the process's clock. */
  private quietSince: number;

  /** `evictedBefore`: how long before the load the application last evicted one of its names. */
  constructor(
    private readonly fences: Fences,
    readonly hold: Hold,
    public names: StampedNames,
    private evictedBefore = Infinity,
  ) {
    this.beganAt = fences.parts.runtime.now();
    this.quietSince = this.beganAt - evictedBefore;
  }

  /** Lists names with the stamps that they got when the load had run for `age`. */
  list(names: readonly string[], stamps: Stamps, age: number): void {
    const listed = this.names.slice();
    for (const name of names) {
      const { stamp, evictedAgo, quietFor } = stamps.get(name)!;
      listed.push([name, stamp]);
      this.quietSince = Math.max(this.quietSince, this.beganAt + age - quietFor);
      // A follower knows how far its replicas lag, and says so with `readAsOf`.
      if (evictedAgo === Infinity || isFollowedName(name)) continue;
      this.evictedBefore = Math.min(this.evictedBefore, evictedAgo - age);
    }
    this.names = listed;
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
    const { runtime, store, settings } = this.fences.parts;
    const taken = await this.fences.stamp(names, Math.max(settings.lease, settings.settleTime));
    const age = runtime.now() - this.beganAt;
    const isKnown = hasAll(taken, names);
    if (!isKnown || !names.every((name) => this.beganAfter(taken.get(name)!, age))) {
      this.names = [...this.names, ...unstamped(names)];
      return isKnown ? 'fenced' : 'unreachable';
    }
    this.list(names, taken, age);
    if (runtime.now() - this.quietSince > store.now() - asOf) return 'held';
    this.names = unstamped(this.names.map(([name]) => name));
    return 'fenced';
  }

  /**
   * A result that may be out of date lasts `settleTime` at most: one that is never fresh, and one
   * that was loaded so soon after an eviction that a replica may have given the old row. It is not
   * served as stale later, unless it replaces a value that was being served as stale anyway.
   */
  limit(expiresBy: number, replacesEntry: boolean): { expiresBy: number; keepAtMost?: number } {
    const { store, settings } = this.fences.parts;
    const { settleTime } = settings;
    if (expiresBy === 0) return { expiresBy, keepAtMost: settleTime };
    if (settleTime === 0 || this.evictedBefore >= settleTime) return { expiresBy };
    expiresBy = Math.min(expiresBy, Math.floor(store.now()) + settleTime);
    return { expiresBy, keepAtMost: replacesEntry ? Infinity : settleTime };
  }

  /** Whether the store says so. If it cannot say, the commit will tell. */
  async isBroken(): Promise<boolean> {
    const checks = [this.fences.checks.add(this.hold), this.fences.confirm(this.names, 0)];
    return (await Promise.all(checks)).includes('fenced');
  }

  /**
   * Frees the lock, and ends the load unless the action is `unlock`. The stamps are checked beside
   * the write, not before it: an entry with a deleted stamp is a miss for every reader.
   */
  async commit(ending: Ending): Promise<HoldStatus> {
    const { fences, hold } = this;
    const committing = fences.commits.add({ hold, process: fences.parts.locks.process, ending });
    if (ending.action === 'unlock') return committing;
    fences.held.delete(this);
    // A name that got no stamp, as in an outage, would seem to have been evicted.
    const listed = this.names.filter((pair) => pair[1] !== '');
    const keepFor = ending.action === 'write' ? ending.keepFor! : 0;
    const names = listed.length > 0 ? await fences.confirm(listed, keepFor) : 'held';
    const entry = await committing;
    return entry === 'held' || names === 'fenced' ? names : entry;
  }

  /** Places in one ledger are exact. Of another ledger, only the age of its note can tell. */
  private beganAfter({ since, quietFor }: Stamped, age: number): boolean {
    const mark = this.hold.mark!;
    return since.epoch === mark.epoch ? since.position <= mark.position : quietFor > age;
  }
}

/** Sends the fences' requests of one tick as one set, and renews their leases. Nothing rejects. */
export class Fences {
  readonly held: Renewer<Fence>;
  readonly checks: Batcher<Hold, HoldStatus>;
  readonly commits: Batcher<CommitRequest, HoldStatus>;
  private readonly claims: Batcher<ClaimRequest & NamesToStamp, Fence | Claim>;
  private readonly stamps: Batcher<NamesToStamp, Stamps>;

  constructor(readonly parts: FenceParts) {
    const { runtime, settings, locks } = parts;
    this.held = new Renewer(runtime, settings.lease / 3, (fences) => this.renew(fences));
    this.checks = new Batcher(runtime, (holds) => locks.loads.renew(holds, settings.lease));
    this.commits = new Batcher(runtime, (all) => locks.loads.commit(all), COMMITS_PER_PART);
    this.claims = new Batcher(runtime, this.sendClaims.bind(this));
    this.stamps = new Batcher(runtime, async (all) =>
      Array<Stamps>(all.length).fill(await this.sendStamps(all)),
    );
  }

  /** The caller must `commit` a fence that it gets. */
  claim(
    { id, mode, seen, keepFor, awaited }: LoadClaim,
    names: readonly string[],
  ): Promise<Fence | Claim> {
    const {
      runtime,
      locks: { process },
      settings: { lease, settleTime },
    } = this.parts;
    if (mode !== 'watch') keepFor = Math.max(keepFor, settleTime);
    const tokenPrefix = runtime.randomId().slice(0, TOKEN_PREFIX_LENGTH);
    return this.claims.add({
      id,
      mode,
      seen,
      keepFor,
      awaited,
      process,
      tokenPrefix,
      lease,
      names,
      notesFor: keepFor,
    });
  }

  /** The names' stamps, made if there are none. */
  stamp(names: readonly string[], keepFor: number, notesFor = keepFor): Promise<Stamps> {
    return names.length > 0
      ? this.stamps.add({ names, keepFor, notesFor })
      : Promise.resolve(new Map());
  }

  /** Whether the stamps still stand. They are kept for an entry that is kept for `keepFor`. */
  async confirm(listed: StampedNames, keepFor: number): Promise<HoldStatus> {
    const current = await this.stamp(
      listed.map((pair) => pair[0]),
      keepFor,
      0,
    );
    let status: HoldStatus = 'held';
    for (const pair of listed) {
      const stamp = current.get(pair[0])?.stamp;
      if (stamp === undefined) status = 'unreachable';
      else if (stamp !== pair[1]) return 'fenced';
    }
    return status;
  }

  /** Frees every lock, so that other processes take over at once. */
  async close(): Promise<void> {
    await Promise.all(this.held.all.map((fence) => fence.commit({ action: 'release' })));
  }

  /** Claims entries, and stamps the names that are known already. A load begins after both. */
  private async sendClaims(all: (ClaimRequest & NamesToStamp)[]): Promise<(Fence | Claim)[]> {
    const [claims, stamps] = await Promise.all([
      this.parts.locks.loads.claim(all),
      this.sendStamps(all),
    ]);
    return claims.map((claim, at) => {
      if (claim.status !== 'won') return claim;
      const fence = new Fence(this, claim.hold, [], claim.evictedAgo);
      if (!hasAll(stamps, all[at]!.names)) {
        void fence.commit({ action: 'release' });
        return { status: 'unreachable' };
      }
      fence.list(all[at]!.names, stamps, 0);
      this.held.add(fence);
      return fence;
    });
  }

  /** A name that several ask for is sent once, and kept for the longest of their times. */
  private async sendStamps(all: readonly NamesToStamp[]): Promise<Stamps> {
    const byName = new Map<string, StampRequest>();
    for (const { names, keepFor, notesFor } of all) {
      for (const name of names) {
        const other = byName.get(name);
        byName.set(name, {
          name,
          keepFor: Math.max(keepFor + MARGIN, other?.keepFor ?? 0),
          notesFor: Math.max(notesFor, other?.notesFor ?? 0),
        });
      }
    }
    const requests = [...byName.values()];
    const replies = requests.length > 0 ? await this.parts.store.stamp(requests) : [];
    const stamps = new Map<string, Stamped>();
    for (const [at, reply] of replies.entries()) if (reply) stamps.set(requests[at]!.name, reply);
    return stamps;
  }

  private async renew(fences: Fence[]): Promise<void> {
    const statuses = await Promise.all(fences.map(({ hold }) => this.checks.add(hold)));
    for (const [at, fence] of fences.entries()) if (statuses[at] === 'fenced') fence.onBroken?.();
    if (!fences.some((fence, at) => statuses[at] === 'unreachable' && this.held.has(fence))) return;
    this.parts.telemetry.error('lock', new CacheUnavailableError('A lease was not renewed.'));
  }
}

export function hasAll(stamps: Stamps, names: readonly string[]): boolean {
  return names.every(stamps.has.bind(stamps));
}
