import { CacheUnavailableError } from '../errors.js';
import { Batcher, Renewer } from '../runtime/batcher.js';
import { isFollowedName } from '../runtime/store-name.js';
import { TOKEN_PREFIX_LENGTH } from '../store/load-store.interface.js';
import type { Claim, ClaimRequest, CommitRequest } from '../store/load-store.interface.js';
import type { Ending, Hold, HoldStatus } from '../store/load-store.interface.js';
import type { Stamped, StampRequest, Stored } from '../store/store.interface.js';
import type { StampedNames } from '../values/envelope.serializer.js';
import type { Environment } from './validity.js';

/** A stamp outlives its entries by this much, so that an entry never expires early. */
const MARGIN = 1_000;
/**
 * The store works on one part while this process encodes the next. Claims are not parted: processes
 * that want the same ids would each win some, and one query would become many.
 */
const COMMITS_PER_PART = 32;

export type LoadClaim = Pick<ClaimRequest, 'id' | 'mode' | 'seen' | 'keepFor' | 'awaited'>;
type NamesToStamp = Omit<StampRequest, 'name'> & { readonly names: readonly string[] };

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
  list(names: readonly string[], taken: readonly Stamped[], age: number): void {
    const listed = this.names.slice();
    for (let at = 0; at < names.length; at++) {
      const { stamp, evictedAgo, quietFor } = taken[at]!;
      listed.push([names[at]!, stamp]);
      this.quietSince = Math.max(this.quietSince, this.beganAt + age - quietFor);
      // A follower knows how far its replicas lag, and says so with `readAsOf`.
      if (evictedAgo === Infinity || isFollowedName(names[at]!)) continue;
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
    const isKnown = areAllKnown(taken);
    if (!isKnown || !taken.every((stamped) => this.beganAfter(stamped, age))) {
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
    const names = await fences.confirm(this.names, ending.action === 'write' ? ending.keepFor! : 0);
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
  private readonly claims: Batcher<ClaimRequest, Claim>;
  private readonly stamps: Batcher<NamesToStamp, (Stamped | undefined)[]>;

  constructor(readonly parts: Environment) {
    const { runtime, settings, locks } = parts;
    this.held = new Renewer(runtime, settings.lease / 3, (fences) => this.renew(fences));
    this.checks = new Batcher(runtime, (holds) => locks.loads.renew(holds, settings.lease));
    this.commits = new Batcher(runtime, (all) => locks.loads.commit(all), COMMITS_PER_PART);
    this.claims = new Batcher(runtime, (all) => locks.loads.claim(all));
    this.stamps = new Batcher(runtime, this.stampEachOnce.bind(this));
  }

  /**
   * Claims an entry, and stamps the names that are known already. The load begins after both. The
   * caller must `commit` a fence that it gets.
   */
  async claim(request: LoadClaim, names: readonly string[]): Promise<Fence | Claim> {
    const { runtime, locks, settings } = this.parts;
    const { id, mode, seen, awaited } = request;
    const keepFor = Math.max(request.keepFor, mode === 'watch' ? 0 : settings.settleTime);
    const tokenPrefix = runtime.randomId().slice(0, TOKEN_PREFIX_LENGTH);
    const [{ process }, { lease }] = [locks, settings];
    const asked = this.claims.add({
      id,
      mode,
      seen,
      keepFor,
      awaited,
      process,
      tokenPrefix,
      lease,
    });
    const taken = await this.stamp(names, keepFor);
    const claim = await asked;
    if (claim.status !== 'won') return claim;

    const fence = new Fence(this, claim.hold, [], claim.evictedAgo);
    if (!areAllKnown(taken)) {
      await fence.commit({ action: 'release' });
      return { status: 'unreachable' };
    }
    fence.list(names, taken, 0);
    this.held.add(fence);
    return fence;
  }

  /** The names' stamps, made if there are none. One is missing if the store could not say. */
  stamp(
    names: readonly string[],
    keepFor: number,
    notesFor = keepFor,
  ): Promise<(Stamped | undefined)[]> | [] {
    return names.length > 0 ? this.stamps.add({ names, keepFor: keepFor + MARGIN, notesFor }) : [];
  }

  /** Whether the stamps still stand. They are kept for an entry that is kept for `keepFor`. */
  async confirm(listed: StampedNames, keepFor: number): Promise<HoldStatus> {
    const [names, stamps]: [string[], string[]] = [[], []];
    for (const [name, stamp] of listed) {
      // A name that got no stamp, as in an outage, would seem to have been evicted.
      if (stamp === '') continue;
      names.push(name);
      stamps.push(stamp);
    }
    const current = await this.stamp(names, keepFor, 0);
    if (current.some((now, at) => now && now.stamp !== stamps[at])) return 'fenced';
    return areAllKnown(current) ? 'held' : 'unreachable';
  }

  /** Frees every lock, so that other processes take over at once. */
  async close(): Promise<void> {
    await Promise.all(this.held.all.map((fence) => fence.commit({ action: 'release' })));
  }

  /** A name that several ask for is kept for the longest of their times. */
  private async stampEachOnce(all: NamesToStamp[]): Promise<(Stamped | undefined)[][]> {
    const byName = new Map<
      string,
      { name: string; keepFor: number; notesFor: number; at: number }
    >();
    for (const { names, keepFor, notesFor } of all) {
      for (const name of names) {
        const other = byName.get(name);
        if (!other) byName.set(name, { name, keepFor, notesFor, at: byName.size });
        else {
          other.keepFor = Math.max(other.keepFor, keepFor);
          other.notesFor = Math.max(other.notesFor, notesFor);
        }
      }
    }
    const replies = await this.parts.store.stamp([...byName.values()]);
    return all.map(({ names }) => names.map((name) => replies[byName.get(name)!.at]));
  }

  private async renew(fences: Fence[]): Promise<void> {
    const statuses = await Promise.all(fences.map(({ hold }) => this.checks.add(hold)));
    for (const [at, fence] of fences.entries()) if (statuses[at] === 'fenced') fence.onBroken?.();
    if (!fences.some((fence, at) => statuses[at] === 'unreachable' && this.held.has(fence))) return;
    this.parts.telemetry.error('lock', new CacheUnavailableError('A lease was not renewed.'));
  }
}

export function areAllKnown<T>(replies: readonly (T | undefined)[]): replies is T[] {
  return !replies.includes(undefined);
}
