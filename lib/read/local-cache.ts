import { LRUCache } from 'lru-cache';
import { detach } from '../runtime/objects.js';
import type { Moment, Runtime } from '../runtime/runtime.js';
import type { Notice, Store } from '../store/store.interface.js';
import type { Call } from './call.js';
import type { Entry } from './entry.js';

const REMEMBERED_EVICTIONS = 10_000;
/** The bookkeeping beside a value. The `heap` benchmark sets it against what is really retained. */
const BYTES = { perEntry: 1_000, perTag: 400, perCharacter: 4 };
/** Once it is this full, to keep each key that is read would only feed the collector. */
const SELECTIVE_FROM = 1 / 4;
/** The share of reads that are kept from then on. A hot key soon gets in. */
const SHARE_ADMITTED = 1 / 16;

/** When a command was sent: in the order of events, and on the process's clock. */
export interface Asked {
  readonly moment: Moment;
  readonly time: number;
}

interface Kept {
  readonly entry: Entry;
  /** When the store last confirmed it, or when its load began if the store was away. */
  asked: Asked;
  /** On the process's clock, so that a hit reads one clock once. */
  freshUntil: number;
}

/**
 * The entries that this process has read or loaded, dropped when the fleet's notices say so. It
 * answers for the store under `memoryTtl` and `outageTtl`. Otherwise it saves decoding the same
 * text again, and knows which tags to read with an entry.
 */
export class LocalCache {
  private readonly kept: LRUCache<string, Kept>;
  private readonly idsByTag = new Map<string, Set<string>>();
  private readonly evictedAt = { ids: new Map<string, Moment>(), tags: new Map<string, Moment>() };
  /** Anything may have been evicted before this. */
  private forgottenUntil: Moment = 0;

  constructor(
    maxBytes: number,
    private readonly store: Store,
    private readonly runtime: Runtime,
  ) {
    this.kept = new LRUCache({
      maxSize: maxBytes,
      dispose: ({ entry }, id) => this.unindex(id, entry),
    });
    store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** The entry, if it may be served without asking the store. */
  fresh({ id, policy: { memoryTtl } }: Call): Entry | undefined {
    const kept = memoryTtl > 0 ? this.kept.get(id) : undefined;
    if (!kept) return undefined;
    const now = this.runtime.now();
    return now < kept.freshUntil && now < kept.asked.time + memoryTtl ? kept.entry : undefined;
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
    const isNeeded =
      policy.memoryTtl > 0 || policy.outageTtl > 0 || entry.tags.length > call.tags.length;
    if (!isNeeded && !this.admits(entry)) return;

    const last = this.kept.peek(id);
    // A read that was asked for after a commit can still reach the store before it.
    const isLaterWrite =
      isConfirmed && last && entry.envelope.loadedAt > last.entry.envelope.loadedAt;
    if (last && last.asked.moment >= asked.moment && !isLaterWrite) return;
    const { expired, expiresAt } = entry.envelope;
    const freshUntil =
      isConfirmed && !expired ? this.runtime.now() + expiresAt - this.store.now() : -Infinity;
    if (last?.entry === entry) {
      last.asked = asked;
      last.freshUntil = freshUntil;
    } else if (!this.isEvictedSince(asked.moment, id, entry)) {
      this.add(detach(id), { entry, asked, freshUntil }, entry.open(policy.types).bytes);
    }
  }

  drop(id: string): void {
    this.kept.delete(id);
  }

  /** Whether an entry that nothing needs is worth keeping for its decoding. */
  private admits(entry: Entry): boolean {
    if (entry.text === undefined || entry.isKept) return false;
    const hasRoom = this.kept.calculatedSize < this.kept.maxSize * SELECTIVE_FROM;
    return hasRoom || this.runtime.random() < SHARE_ADMITTED;
  }

  private isEvictedSince(moment: Moment, id: string, { tags }: Entry): boolean {
    const isLater = (evicted: Moment = 0): boolean => evicted >= moment;
    return (
      isLater(this.forgottenUntil) ||
      isLater(this.evictedAt.ids.get(id)) ||
      tags.some(([tag]) => isLater(this.evictedAt.tags.get(tag)))
    );
  }

  private add(id: string, kept: Kept, valueBytes: number): void {
    const { tags } = kept.entry;
    const characters = tags.reduce((sum, [tag]) => sum + tag.length, id.length);
    const overhead = BYTES.perEntry + BYTES.perTag * tags.length + BYTES.perCharacter * characters;
    this.kept.set(id, kept, { size: valueBytes + overhead });
    // One that is larger than the whole cache is not kept.
    if (!this.kept.has(id)) return;
    kept.entry.isKept = true;
    for (const [tag] of tags) {
      this.idsByTag.set(tag, (this.idsByTag.get(tag) ?? new Set<string>()).add(id));
    }
  }

  private unindex(id: string, entry: Entry): void {
    entry.isKept = false;
    for (const [tag] of entry.tags) {
      const ids = this.idsByTag.get(tag);
      if (ids?.delete(id) && ids.size === 0) this.idsByTag.delete(tag);
    }
  }

  private hear({ type, name }: Notice): void {
    if (type === 'evicted') {
      this.remember(this.evictedAt.ids, name);
      this.drop(name);
    } else if (type === 'tag-evicted') {
      this.remember(this.evictedAt.tags, name);
      for (const id of this.idsByTag.get(name) ?? []) this.drop(id);
    } else if (type === 'cleared' || type === 'gap') {
      this.forgottenUntil = this.runtime.moment();
      this.kept.clear();
    }
  }

  private remember(evictions: Map<string, Moment>, name: string): void {
    const now = this.runtime.moment();
    if (evictions.set(name, now).size <= REMEMBERED_EVICTIONS) return;
    evictions.clear();
    this.forgottenUntil = now;
  }
}
