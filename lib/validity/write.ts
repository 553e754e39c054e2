import { requireScope } from '../options/scopes.js';
import type { Settings } from '../options/settings.js';
import { EVICT_AFTER, type KeysAndTags } from './evict-after.js';
import { EvictionSet } from './eviction-set.js';
import type { Intents } from './intents.js';

/** A `@HotCacheEvict` method or an `aroundTransaction` that is running, and what it must evict. */
export class Write {
  readonly evictions = new EvictionSet();
  /** They have another process evict, if this one dies. */
  readonly intents: string[] = [];

  constructor(
    readonly isTransaction: boolean,
    private readonly recorder: Intents,
    private readonly settings: Settings,
  ) {}

  /** Resolves when the intent is recorded, or could not be. */
  add(evictions: EvictionSet): Promise<void> {
    this.evictions.addAll(evictions);
    return this.recorder.record(evictions.names, this.intents);
  }

  takeOver(inner: Write): void {
    this.evictions.addAll(inner.evictions);
    for (const intent of inner.intents) this.intents.push(intent);
  }

  [EVICT_AFTER]({ key, tags }: KeysAndTags): void {
    if (!this.settings.enabled) return;
    const evictions = new EvictionSet().addTags(tags);
    if (key.length > 0) evictions.addKeys('evict', key, requireScope(this.settings, 'evictAfter'));
    void this.add(evictions);
  }
}
