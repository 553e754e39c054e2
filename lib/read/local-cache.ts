import { LRUCache } from 'lru-cache';
import { detach, Index } from '../runtime/objects.js';
import type { Asked } from '../runtime/runtime.js';
import { idInName } from '../runtime/store-name.js';
import type { Notice } from '../store/store.interface.js';
import type { Environment, Validity } from '../validity/validity.js';
import type { Call } from './call.js';
import type { Entry } from './entry.js';
import { expiryOf } from './freshness.js';

/** The bookkeeping beside a value. The `heap` benchmark sets it against what is really retained. */
const BYTES = { perEntry: 1_300, perName: 400, perCharacter: 4 };
/** Once it is this full, to keep each key that is read would only feed the collector. */
const SELECTIVE_FROM = 1 / 4;
/** The share of reads that are kept from then on. A hot key soon gets in. */
const SHARE_ADMITTED = 1 / 64;

/**
 * The entries that this process has read or loaded, dropped when the fleet's notices say so. It
 * answers for the store under `memoryTtl` and `outageTtl`. Otherwise it saves decoding the same
 * text again, and knows which stamps to read with an entry.
 */
export class LocalCache {
  private readonly kept: LRUCache<string, Entry>;
  private readonly idsByName = new Index<string>();

  constructor(private readonly parts: Environment & { readonly validity: Validity }) {
    const dispose = (entry: Entry, id: string): void => {
      entry.keptSince = undefined;
      for (const [name] of entry.stamps) this.idsByName.delete(name, id);
    };
    this.kept = new LRUCache({ maxSize: parts.settings.maxBytes, dispose });
    parts.store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** The entry, if it may be served without asking the store. */
  fresh({ id, policy, outer }: Call): Entry | undefined {
    const entry = this.kept.get(id);
    if (!entry) return undefined;
    const { moment, time } = entry.keptSince!;
    // It may lag behind an eviction, and a load would store that for the whole fleet.
    if (outer && moment < outer.began) return undefined;
    const expiry = expiryOf(entry.envelope, policy) - entry.clockLead;
    return this.parts.runtime.now() < Math.min(expiry, time + policy.memoryTtl) ? entry : undefined;
  }

  /** The entry, if it may stand in for a store that does not answer. */
  inOutage({ id, policy: { outageTtl } }: Call): Entry | undefined {
    const entry = outageTtl > 0 ? this.kept.get(id) : undefined;
    return entry && this.parts.runtime.now() < entry.keptSince!.time + outageTtl
      ? entry
      : undefined;
  }

  /** The entry as it last was. It may not be served on that alone. */
  last(id: string): Entry | undefined {
    return this.kept.get(id);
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
    if (!mayAnswer && (entry.keptSince || !this.admits(call, entry))) return;

    const last = this.kept.peek(id);
    // A read that was asked for after a commit can still reach the store before it.
    const isLaterWrite = isConfirmed && last && entry.envelope.loadedAt > last.envelope.loadedAt;
    if (last && last.keptSince!.moment >= asked.moment && !isLaterWrite) return;
    const { store, runtime, validity } = this.parts;
    if (last !== entry) {
      if (validity.fences.recent.since(asked.moment, id, entry.stamps)) return;
      if (!this.add(detach(id), entry, entry.open(policy.types).bytes)) return;
    }
    entry.keptSince = asked;
    const mayBeFresh = isConfirmed && !entry.envelope.expired;
    entry.clockLead = mayBeFresh ? store.now() - runtime.now() : Infinity;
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

  /** Whether it could: one that is larger than the whole cache is not kept. */
  private add(id: string, entry: Entry, valueBytes: number): boolean {
    const { stamps } = entry;
    const characters = stamps.reduce((sum, [name]) => sum + name.length, id.length);
    const overhead =
      BYTES.perEntry + BYTES.perName * stamps.length + BYTES.perCharacter * characters;
    if (!this.kept.set(id, entry, { size: valueBytes + overhead }).has(id)) return false;
    for (const [name] of stamps) this.idsByName.add(name, id);
    return true;
  }

  private hear({ type, name }: Notice): void {
    if (type === 'cleared' || type === 'gap') this.kept.clear();
    if (type !== 'evicted') return;
    this.drop(idInName(name) ?? '');
    for (const id of this.idsByName.get(name)) this.drop(id);
  }
}
