import { LRUCache } from 'lru-cache';
import { detach, Index } from '../runtime/objects.js';
import type { Moment, Runtime } from '../runtime/runtime.js';
import { nameOfKey } from '../runtime/store-name.js';
import { evictedIn, type Notice } from '../store/store.interface.js';
import type { Environment } from '../validity/validity.js';
import type { Call } from './call.js';
import type { Entry } from './entry.js';
import { expiryOf } from './freshness.js';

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

export function ask(runtime: Runtime): Asked {
  return { moment: runtime.moment(), time: runtime.now() };
}

interface Kept {
  readonly entry: Entry;
  /** When the store last confirmed it, or when its load began if the store was away. */
  asked: Asked;
  /** How far the fleet's clock is ahead, so that a hit reads one clock. `Infinity`: never fresh. */
  clockLead: number;
}

/**
 * The entries that this process has read or loaded, dropped when the fleet's notices say so. It
 * answers for the store under `memoryTtl` and `outageTtl`. Otherwise it saves decoding the same
 * text again, and knows which stamps to read with an entry.
 */
export class LocalCache {
  private readonly kept: LRUCache<string, Kept>;
  private readonly idsByName = new Index<string>();
  private readonly evictedAt = new Map<string, Moment>();
  /** Anything may have been evicted before this. */
  private forgottenUntil: Moment = 0;

  constructor(private readonly parts: Environment) {
    const dispose = ({ entry }: Kept, id: string): void => {
      entry.isKept = false;
      for (const [name] of entry.stamps) this.idsByName.delete(name, id);
    };
    this.kept = new LRUCache({ maxSize: parts.settings.maxBytes, dispose });
    parts.store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** The entry, if it may be served without asking the store. */
  fresh({ id, policy, outer }: Call): Entry | undefined {
    const kept = this.kept.get(id);
    // It may lag behind an eviction, and a load would store that for the whole fleet.
    if (!kept || (outer && kept.asked.moment < outer.began)) return undefined;
    const { entry, asked, clockLead } = kept;
    const expiry = expiryOf(entry.envelope, policy) - clockLead;
    return this.parts.runtime.now() < Math.min(expiry, asked.time + policy.memoryTtl)
      ? entry
      : undefined;
  }

  /** The entry, if it may stand in for a store that does not answer. */
  inOutage({ id, policy: { outageTtl } }: Call): Entry | undefined {
    const kept = outageTtl > 0 ? this.kept.get(id) : undefined;
    return kept && this.parts.runtime.now() < kept.asked.time + outageTtl ? kept.entry : undefined;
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
    const clockLead = mayBeFresh ? this.parts.store.now() - this.parts.runtime.now() : Infinity;
    if (last?.entry === entry) {
      last.asked = asked;
      last.clockLead = clockLead;
    } else if (!this.isEvictedSince(asked.moment, id, entry)) {
      this.add(detach(id), { entry, asked, clockLead }, entry.open(policy.types).bytes);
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
    return hasRoom || this.parts.runtime.random() < SHARE_ADMITTED;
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
    this.kept.set(id, kept, { size: valueBytes + overhead });
    // One that is larger than the whole cache is not kept.
    if (!this.kept.has(id)) return;
    kept.entry.isKept = true;
    for (const [name] of stamps) this.idsByName.add(name, id);
  }

  private hear(notice: Notice): void {
    const name = evictedIn(notice);
    if (name !== undefined) {
      this.remember(name);
      if (notice.type === 'evicted') this.drop(notice.name);
      for (const id of this.idsByName.get(name)) this.drop(id);
    } else if (notice.type === 'cleared' || notice.type === 'gap') {
      this.forgottenUntil = this.parts.runtime.moment();
      this.kept.clear();
    }
  }

  private remember(name: string): void {
    const now = this.parts.runtime.moment();
    if (this.evictedAt.set(detach(name), now).size <= REMEMBERED_EVICTIONS) return;
    this.evictedAt.clear();
    this.forgottenUntil = now;
  }
}
