import { CacheUnavailableError } from '../errors.js';
import type { RedisLockService } from '../lock/redis-lock.service.js';
import type { Settings } from '../options/settings.js';
import { Batcher, Renewer } from '../runtime/batcher.js';
import type { Moment, Runtime } from '../runtime/runtime.js';
import { isFollowedName } from '../runtime/store-name.js';
import type { Claim, ClaimRequest, CommitRequest, Hold } from '../store/load-store.interface.js';
import type { HoldStatus, Stamped, Stamps, Step } from '../store/load-store.interface.js';
import type { Store, Stored } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { StampedNames } from '../values/envelope.serializer.js';
import { RecentEvictions } from './recent-evictions.js';

/** A stamp outlives its entries by this much, so that an entry never expires early. */
const MARGIN = 1_000;
/**
 * The store works on one part while this process encodes the next. Claims are not parted: processes
 * that want the same ids would each win some, and one query would become many.
 */
const COMMITS_PER_PART = 32;
const CHECKS_PER_MILLISECOND = 200;

export interface FenceParts {
  readonly settings: Settings;
  readonly runtime: Runtime;
  readonly store: Store;
  readonly locks: RedisLockService;
  readonly telemetry: Telemetry;
}

const NO_STAMPS: Promise<Stamps> = Promise.resolve(new Map());
const nameOf = ([name]: StampedNames[number]): string => name;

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
  /** The store has been asked about the evictions that were heard of before this. */
  checkedAt: Moment = Infinity;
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
    const taken = await this.fences.stamp(names, settings.lease);
    const age = runtime.now() - this.beganAt;
    const isKnown = hasAll(taken, names);
    if (!isKnown || !names.every((name) => this.beganAfter(taken.get(name)!, age))) {
      this.names = [...this.names, ...unstamped(names)];
      return isKnown ? 'fenced' : 'unreachable';
    }
    this.list(names, taken, age);
    if (runtime.now() - this.quietSince > store.now() - asOf) return 'held';
    this.names = unstamped(this.names.map(nameOf));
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

  /**
   * The stamps are checked beside the step, not before it: an entry that is written with a deleted
   * stamp is a miss for every reader.
   */
  async commit(step: Step): Promise<HoldStatus> {
    const { fences, hold } = this;
    if (step.action !== 'renew' && step.action !== 'unlock') fences.held.delete(this);
    const committing = fences.commits.add({ hold, process: fences.parts.locks.process, step });
    // A name that got no stamp, as in an outage, would seem to have been evicted.
    const listed = this.names.filter((pair) => pair[1] !== '');
    const keepFor = step.action === 'write' ? step.keepFor! : 0;
    const stamps = await fences.stamp(listed.map(nameOf), keepFor);
    let status = await committing;
    for (const [name, stamp] of listed) {
      const now = stamps.get(name)?.stamp;
      if (now !== undefined && now !== stamp) return 'fenced';
      // A lease is renewed whether or not its stamps can be read.
      if (now === undefined && status === 'held' && step.action !== 'renew') status = 'unreachable';
    }
    return status;
  }

  async renew(): Promise<HoldStatus> {
    const status = await this.commit({
      action: 'renew',
      keepFor: this.fences.parts.settings.lease,
    });
    if (status === 'fenced') this.onBroken?.();
    return status;
  }

  /** Renews at once if a notice has named it. That may be of an eviction from before its claim. */
  async check(): Promise<void> {
    const { recent, held, parts } = this.fences;
    while (held.has(this) && recent.since(this.checkedAt, this.hold.id, this.names)) {
      const asked = parts.runtime.moment();
      this.checkedAt = Infinity;
      if ((await this.renew()) !== 'fenced') this.checkedAt = asked;
    }
  }

  /** Places in one ledger are exact. Of another ledger, only the age of its note can tell. */
  private beganAfter({ since, quietFor }: Stamped, age: number): boolean {
    const mark = this.hold.mark!;
    return since.epoch === mark.epoch ? since.position <= mark.position : quietFor > age;
  }
}

/** Sends the fences' requests of one tick as one set, and renews their leases. Nothing rejects. */
export class Fences {
  readonly recent: RecentEvictions;
  readonly held: Renewer<Fence>;
  readonly commits: Batcher<CommitRequest, HoldStatus>;
  private readonly claims: Batcher<ClaimRequest, Claim>;
  /** The names to stamp in this tick, each with the longest time that was asked for it. */
  private lifetimes = new Map<string, number>();
  private stamped: Promise<Stamps> | undefined;
  private isCheckDue = false;

  constructor(readonly parts: FenceParts) {
    const { runtime, settings, store, locks } = parts;
    this.recent = new RecentEvictions(runtime);
    this.held = new Renewer(runtime, settings.lease / 3, (fences) => this.renew(fences));
    this.commits = new Batcher(runtime, (all) => locks.loads.commit(all), COMMITS_PER_PART);
    this.claims = new Batcher(runtime, (all) => locks.loads.claim(all));
    store.notices$.subscribe((notice) => {
      if (this.recent.hear(notice)) this.checkSoon();
    });
  }

  /** Claims an entry, and stamps the names that are known already. A fence must be committed. */
  async claim(
    request: ClaimRequest,
    names: readonly string[],
    keepFor: number,
  ): Promise<Fence | Claim> {
    const asked = this.parts.runtime.moment();
    const claiming = this.claims.add(request);
    const stamps = await this.stamp(names, keepFor);
    const claim = await claiming;
    if (claim.status !== 'won') return claim;
    const fence = new Fence(this, claim.hold, [], claim.evictedAgo);
    if (!hasAll(stamps, names)) {
      void fence.commit({ action: 'release' });
      return { status: 'unreachable' };
    }
    fence.list(names, stamps, 0);
    fence.checkedAt = asked;
    this.held.add(fence);
    // A notice may have overtaken the replies.
    if (this.recent.lastHeard > asked) this.checkSoon();
    return fence;
  }

  /** The names' stamps, made if there are none. */
  stamp(names: readonly string[], keepFor: number): Promise<Stamps> {
    if (names.length === 0) return NO_STAMPS;
    for (const name of names) {
      this.lifetimes.set(name, Math.max(keepFor + MARGIN, this.lifetimes.get(name) ?? 0));
    }
    return (this.stamped ??= new Promise((resolve) =>
      this.parts.runtime.soon(() => {
        const { lifetimes } = this;
        [this.lifetimes, this.stamped] = [new Map<string, number>(), undefined];
        resolve(this.parts.locks.loads.stamp(lifetimes));
      }),
    ));
  }

  /** Frees every lock, so that other processes take over at once. */
  async close(): Promise<void> {
    await Promise.all(this.held.all.map((fence) => fence.commit({ action: 'release' })));
  }

  /** One pass over the running loads serves many notices. With more loads, passes are rarer. */
  private checkSoon(): void {
    const { held, parts } = this;
    if (this.isCheckDue || held.size === 0) return;
    this.isCheckDue = true;
    const checkAll = (): void => {
      this.isCheckDue = false;
      for (const fence of held.all) void fence.check();
    };
    if (held.size < CHECKS_PER_MILLISECOND) parts.runtime.soon(checkAll);
    else parts.runtime.after(held.size / CHECKS_PER_MILLISECOND, checkAll);
  }

  private async renew(fences: Fence[]): Promise<void> {
    const statuses = await Promise.all(fences.map((fence) => fence.renew()));
    if (!fences.some((fence, at) => statuses[at] === 'unreachable' && this.held.has(fence))) return;
    this.parts.telemetry.error('lock', new CacheUnavailableError('A lease was not renewed.'));
  }
}

export function hasAll(stamps: Stamps, names: readonly string[]): boolean {
  return names.every(stamps.has.bind(stamps));
}
