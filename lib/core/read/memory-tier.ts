import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { performance } from 'node:perf_hooks';
import type { TagTokens } from '../../envelope/envelope.js';
import type { SharedValue } from '../../envelope/shared-value.js';
import { Settings } from '../../options/settings.js';
import { type Moment, Sequence } from '../../runtime/sequence.js';
import { type Notice, Store } from '../../store/store.interface.js';
import type { Call } from '../call.js';
import type { Entry } from '../entry.js';
import type { Asked } from './reader.js';

const REMEMBERED_EVICTIONS = 10_000;
/** The bookkeeping beside a value. The `heap` benchmark sets it against what is really retained. */
const BYTES = { perEntry: 1_000, perTag: 400, perCharacter: 4 };

interface Kept {
  readonly entry: Entry;
  readonly asked: Asked;
  /** On the monotonic clock, so that a hit reads one clock once. */
  readonly freshUntil: number;
  removeShortcut?: () => void;
}

/** Keeps fresh entries in this process, and drops them when the fleet's notices say so. */
@Injectable()
export class MemoryTier {
  private readonly kept: LRUCache<string, Kept>;
  private readonly idsByTag = new Map<string, Set<string>>();
  private readonly evictedAt = { ids: new Map<string, Moment>(), tags: new Map<string, Moment>() };
  /** Anything may have been evicted before this. */
  private forgottenUntil: Moment = 0;

  constructor(
    settings: Settings,
    private readonly store: Store,
    private readonly sequence: Sequence,
  ) {
    this.kept = new LRUCache({
      maxSize: settings.maxBytes,
      dispose: (kept, id) => this.unindex(id, kept),
    });
    store.notices$.subscribe((notice) => this.hear(notice));
  }

  get({ id, policy: { memoryTtl } }: Call): Entry | undefined {
    const kept = memoryTtl > 0 ? this.kept.get(id) : undefined;
    if (!kept) return undefined;
    const now = performance.now();
    return now < kept.freshUntil && now < kept.asked.time + memoryTtl ? kept.entry : undefined;
  }

  /**
   * Keeps an entry that the store held when it was `asked`, unless news has come since:
   *
   *     this process: read sent ....................... reply (the old row), fill
   *     another:                 evict, notice arrives
   */
  fill(call: Call, entry: Entry, asked: Asked): void {
    const { id, policy } = call;
    if (policy.memoryTtl === 0) return;
    const { tags, expiresAt } = entry.envelope;
    const isLater = (moment: Moment | undefined): boolean => (moment ?? 0) >= asked.moment;
    if (
      isLater(this.kept.peek(id)?.asked.moment) ||
      isLater(this.forgottenUntil) ||
      isLater(this.evictedAt.ids.get(id)) ||
      tags.some(([tag]) => isLater(this.evictedAt.tags.get(tag)))
    ) {
      return;
    }
    const value = entry.open(policy.types);
    const kept = { entry, asked, freshUntil: performance.now() + expiresAt - this.store.now() };
    this.kept.set(id, kept, { size: value.bytes + overheadOf(call, tags) });
    // One that is larger than the whole tier is not kept.
    if (this.kept.has(id)) this.index(call, kept, value);
  }

  drop(id: string): void {
    this.kept.delete(id);
  }

  private hear({ type, name }: Notice): void {
    if (type === 'evicted') {
      this.remember(this.evictedAt.ids, name);
      this.drop(name);
    } else if (type === 'tag-evicted') {
      this.remember(this.evictedAt.tags, name);
      for (const id of this.idsByTag.get(name) ?? []) this.drop(id);
    } else if (type === 'cleared' || type === 'gap') {
      this.forgottenUntil = this.sequence.next();
      this.kept.clear();
    }
  }

  private remember(evictions: Map<string, Moment>, name: string): void {
    const now = this.sequence.next();
    if (evictions.set(name, now).size <= REMEMBERED_EVICTIONS) return;
    evictions.clear();
    this.forgottenUntil = now;
  }

  private index(call: Call, kept: Kept, value: SharedValue): void {
    const { tags, kind } = kept.entry.envelope;
    for (const [tag] of tags) {
      this.idsByTag.set(tag, (this.idsByTag.get(tag) ?? new Set<string>()).add(call.id));
    }
    if (kind === 'not-found') return;
    const until = Math.min(kept.freshUntil, kept.asked.time + call.policy.memoryTtl);
    kept.removeShortcut = call.target.shortcuts?.add(call, value, until);
  }

  private unindex(id: string, { entry, removeShortcut }: Kept): void {
    for (const [tag] of entry.envelope.tags) {
      const ids = this.idsByTag.get(tag);
      if (ids?.delete(id) && ids.size === 0) this.idsByTag.delete(tag);
    }
    removeShortcut?.();
  }
}

function overheadOf({ id }: Call, tags: TagTokens): number {
  const characters = tags.reduce((sum, [tag]) => sum + tag.length, id.length);
  return BYTES.perEntry + BYTES.perTag * tags.length + BYTES.perCharacter * characters;
}
