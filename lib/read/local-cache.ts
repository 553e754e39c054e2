import { LRUCache } from 'lru-cache';
import type { Policy } from '../options/policy.js';
import { detach } from '../runtime/objects.js';
import type { Moment, Runtime } from '../runtime/runtime.js';
import { nameOfKey } from '../runtime/store-name.js';
import { evictedIn, type Notice, type Store } from '../store/store.interface.js';
import type { Call, Target } from './call.js';
import type { Entry } from './entry.js';
import { expiryOf } from './freshness.js';
import { MemoryHit } from './memory-hit.js';

const REMEMBERED_EVICTIONS = 10_000;
/** The bookkeeping beside a value. The `heap` benchmark sets it against what is really retained. */
const BYTES = { perEntry: 1_300, perName: 400, perCharacter: 4 };
/** Once it is this full, to keep each key that is read would only feed the collector. */
const SELECTIVE_FROM = 1 / 4;
/** The share of reads that are kept from then on. A hot key soon gets in. */
const SHARE_ADMITTED = 1 / 64;

/** When a command was sent: in the order of events, and on the process's clock. */
export interface Asked {
  readonly moment: Moment;
  readonly time: number;
}

interface Kept {
  readonly entry: Entry;
  /** When the store last confirmed it, or when its load began if the store was away. */
  asked: Asked;
  /** How far the fleet's clock is ahead, so that a hit reads one clock. `Infinity`: never fresh. */
  clockLead: number;
  hit: MemoryHit | undefined;
}

/**
 * The entries that this process has read or loaded, dropped when the fleet's notices say so. It
 * answers for the store under `memoryTtl` and `outageTtl`. Otherwise it saves decoding the same
 * text again, and knows which stamps to read with an entry.
 */
export class LocalCache {
  private readonly kept: LRUCache<string, Kept>;
  private readonly idsByName = new Map<string, Set<string>>();
  private readonly evictedAt = new Map<string, Moment>();
  /** Anything may have been evicted before this. */
  private forgottenUntil: Moment = 0;
  private additions = 0;

  constructor(
    maxBytes: number,
    private readonly store: Store,
    private readonly runtime: Runtime,
  ) {
    this.kept = new LRUCache({
      maxSize: maxBytes,
      dispose: (kept, id) => this.unindex(id, kept),
    });
    store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** The entry, if it may be served without asking the store. */
  fresh({ id, policy, outer }: Call): Entry | undefined {
    const kept = policy.memoryTtl > 0 ? this.kept.get(id) : undefined;
    // It may lag behind an eviction, and a load would store that for the whole fleet.
    if (!kept || (outer && kept.asked.moment < outer.began)) return undefined;
    return this.runtime.now() < freshUntil(kept, policy) ? kept.entry : undefined;
  }

  /** Notes that the entry that `fresh` has just given fits the call. */
  noteHit(call: Call, entry: Entry): void {
    const kept = MemoryHit.suits(call, entry) && this.kept.peek(call.id);
    if (!kept || kept.entry !== entry || kept.hit?.policy === call.policy) return;
    forgetHit(kept);
    kept.hit = new MemoryHit(call, entry, freshUntil(kept, call.policy));
  }

  /** The hit that was noted for a call with this one argument, if it is still fresh. */
  lastHit({ hits, policy }: Target, argument: unknown): MemoryHit | undefined {
    const hit = hits?.get(argument);
    if (hit?.policy !== policy || this.runtime.now() >= hit.until) return undefined;
    // The order of use matters only when something is added, and to note it takes a second lookup.
    if (hit.usedAt !== this.additions) this.kept.get(hit.id);
    hit.usedAt = this.additions;
    return hit;
  }

  /** The entry, if it may stand in for a store that does not answer. */
  inOutage({ id, policy: { outageTtl } }: Call): Entry | undefined {
    const kept = outageTtl > 0 ? this.kept.get(id) : undefined;
    return kept && this.runtime.now() < kept.asked.time + outageTtl ? kept.entry : undefined;
  }

  /** The entry as it last was. It may not be served on that alone. */
  last(id: string): Entry | undefined {
    return this.kept.get(id)?.entry;
  }

  /**
   * Keeps an entry that held when it was `asked`, unless news has come since:
   *
   *     this process: read sent ....................... reply (the old row), keep
   *     another:                 evict, notice arrives
   *
   * One that the store has not confirmed serves only in an outage.
   */
  keep(call: Call, entry: Entry, asked: Asked, isConfirmed = true): void {
    const { id, policy } = call;
    const mayAnswer = policy.memoryTtl > 0 || policy.outageTtl > 0;
    if (!mayAnswer && (entry.isKept || !this.admits(call, entry))) return;

    const last = this.kept.peek(id);
    // A read that was asked for after a commit can still reach the store before it.
    const isLaterWrite =
      isConfirmed && last && entry.envelope.loadedAt > last.entry.envelope.loadedAt;
    if (last && last.asked.moment >= asked.moment && !isLaterWrite) return;
    const mayBeFresh = isConfirmed && !entry.envelope.expired;
    const clockLead = mayBeFresh ? this.store.now() - this.runtime.now() : Infinity;
    if (last?.entry === entry) {
      last.asked = asked;
      last.clockLead = clockLead;
      forgetHit(last);
    } else if (!this.isEvictedSince(asked.moment, id, entry)) {
      this.add(
        detach(id),
        { entry, asked, clockLead, hit: undefined },
        entry.open(policy.types).bytes,
      );
    }
  }

  drop(id: string): void {
    this.kept.delete(id);
  }

  /** Whether an entry that will answer no call is worth keeping, for its names or its decoding. */
  private admits(call: Call, entry: Entry): boolean {
    if (entry.stamps.length > call.names.length) return true;
    if (entry.text === undefined) return false;
    const hasRoom = this.kept.calculatedSize < this.kept.maxSize * SELECTIVE_FROM;
    return hasRoom || this.runtime.random() < SHARE_ADMITTED;
  }

  private isEvictedSince(moment: Moment, id: string, { stamps }: Entry): boolean {
    const isLater = (name: string): boolean => (this.evictedAt.get(name) ?? 0) >= moment;
    if (this.forgottenUntil >= moment) return true;
    return this.evictedAt.size > 0 && (isLater(nameOfKey(id)) || stamps.some(([n]) => isLater(n)));
  }

  private add(id: string, kept: Kept, valueBytes: number): void {
    const { stamps } = kept.entry;
    const characters = stamps.reduce((sum, [name]) => sum + name.length, id.length);
    const overhead =
      BYTES.perEntry + BYTES.perName * stamps.length + BYTES.perCharacter * characters;
    this.additions++;
    this.kept.set(id, kept, { size: valueBytes + overhead });
    // One that is larger than the whole cache is not kept.
    if (!this.kept.has(id)) return;
    kept.entry.isKept = true;
    for (const [name] of stamps) {
      this.idsByName.set(name, (this.idsByName.get(name) ?? new Set<string>()).add(id));
    }
  }

  private unindex(id: string, kept: Kept): void {
    const { entry } = kept;
    forgetHit(kept);
    entry.isKept = false;
    for (const [name] of entry.stamps) {
      const ids = this.idsByName.get(name);
      if (ids?.delete(id) && ids.size === 0) this.idsByName.delete(name);
    }
  }

  private hear(notice: Notice): void {
    const name = evictedIn(notice);
    if (name !== undefined) {
      this.remember(name);
      if (notice.type === 'evicted') this.drop(notice.name);
      for (const id of this.idsByName.get(name) ?? []) this.drop(id);
    } else if (notice.type === 'cleared' || notice.type === 'gap') {
      this.forgottenUntil = this.runtime.moment();
      this.kept.clear();
    }
  }

  private remember(name: string): void {
    const now = this.runtime.moment();
    if (this.evictedAt.set(detach(name), now).size <= REMEMBERED_EVICTIONS) return;
    this.evictedAt.clear();
    this.forgottenUntil = now;
  }
}

function freshUntil({ entry, asked, clockLead }: Kept, policy: Policy): number {
  return Math.min(expiryOf(entry.envelope, policy) - clockLead, asked.time + policy.memoryTtl);
}

function forgetHit(kept: Kept): void {
  kept.hit?.forget();
  kept.hit = undefined;
}
