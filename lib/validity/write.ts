import { CacheConfigError } from '../errors.js';
import * as parse from '../options/parsers.js';
import { requireScope } from '../options/scopes.js';
import type { Settings } from '../options/settings.js';
import { Batcher, Renewer } from '../runtime/batcher.js';
import { CallContext, findEnclosing } from '../runtime/call-context.js';
import type { Cancel } from '../runtime/runtime.js';
import { EvictionSet } from './eviction-set.js';
import type { FenceParts } from './fence.js';

/** What `evictAfter` evicts. */
export interface EvictAfterNames {
  /** The key or keys, in the scope of the running code. */
  key?: string | readonly string[];
  /** The tag or tags. */
  tags?: string | readonly string[];
}

export type KeysAndTags = Record<keyof EvictAfterNames, readonly string[]>;

/** A registered symbol, as the write may be of the other of the ESM and CommonJS builds. */
const EVICT_AFTER = Symbol.for('nestjs-cache-guard:evict-after');

const parseNames = parse.options({ key: parse.texts, tags: parse.texts });

/**
 * Adds to what the enclosing `@HotCacheEvict()` method or `aroundTransaction` evicts when it ends.
 * Anywhere else it throws a `CacheConfigError`.
 *
 * @example evictAfter({ tags: `author:${post.authorId}` });
 */
export function evictAfter(names: EvictAfterNames): void {
  const { key = [], tags = [] } = parseNames(names, { owner: 'evictAfter', option: '' });
  const write = findEnclosing((subject) => EVICT_AFTER in subject);
  if (!write) {
    throw new CacheConfigError(
      'evictAfter: no write is running. Call it inside a method that has @HotCacheEvict(), or ' +
        "inside aroundTransaction. Elsewhere, use CacheGuardService's evict or evictTags.",
    );
  }
  (write as { [EVICT_AFTER](names: KeysAndTags): void })[EVICT_AFTER]({ key, tags });
}

/** Runs a write where there is no cache. `listener` gets what `evictAfter` names in it. */
export function hearingEvictAfter<T>(
  listener: (names: KeysAndTags) => void,
  work: () => T | PromiseLike<T>,
): Promise<T> {
  return new CallContext().run([{ [EVICT_AFTER]: listener }], work);
}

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

  /** If it has an intent to record, it resolves when that is done, or could not be. */
  add(evictions: EvictionSet): Promise<void> | undefined {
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

const LOOK_EVERY = 500;
const NAMES_PER_INTENT = 1_000;

type Parts = FenceParts & { readonly validity: { aside<T>(work: () => Promise<T>): Promise<T> } };

interface Change {
  readonly hold?: readonly string[];
  readonly drop?: readonly string[];
}

/**
 * A write records what it will evict before it runs, under a lease. If its process dies between
 * the commit and the eviction, the lease lapses and any other process evicts in its place.
 */
export class Intents {
  private readonly held: Renewer<string>;
  private readonly changes: Batcher<Change, boolean>;
  /** Whether an intent may have been recorded since the last look began. */
  private hasNews = false;
  private stopLooking: Cancel | undefined;
  private lastDrop: Promise<unknown> | undefined;
  private closed = false;

  constructor(private readonly parts: Parts) {
    const { store, runtime, settings } = parts;
    this.held = new Renewer(runtime, settings.lease / 3, (hold) => this.changes.add({ hold }));
    this.changes = new Batcher(runtime, (changes) => this.send(changes));
    if (!store.syncIntents) return;
    store.notices$.subscribe(({ type }) => {
      if (type !== 'intent' && type !== 'gap') return;
      this.hasNews = true;
      if (!this.stopLooking) this.lookSoon();
    });
  }

  /** Adds the intents for these names to `list`. Never rejects: with Redis away, a write still runs. */
  record(names: readonly string[], list: string[]): Promise<void> | undefined {
    if (!this.parts.store.syncIntents || names.length === 0) return undefined;
    const hold: string[] = [];
    for (let start = 0; start < names.length; start += NAMES_PER_INTENT) {
      const part = names.slice(start, start + NAMES_PER_INTENT);
      hold.push(JSON.stringify([this.parts.runtime.randomId(), ...part]));
    }
    for (const intent of hold) this.held.add(intent);
    list.push(...hold);
    return this.parts.validity.aside(async () => void (await this.changes.add({ hold })));
  }

  /** Their names are evicted when the leases lapse, unless they are dropped before that. */
  abandon(intents: readonly string[]): void {
    for (const intent of intents) this.held.delete(intent);
  }

  /** Their names have been evicted. */
  drop(intents: readonly string[]): void {
    this.abandon(intents);
    if (intents.length > 0) this.lastDrop = this.changes.add({ drop: intents });
  }

  /** Resolves when the last drops have been sent. */
  async close(): Promise<void> {
    this.closed = true;
    this.stopLooking?.();
    this.abandon(this.held.all);
    await this.lastDrop;
  }

  /** Tells each whether the fleet has no intents. */
  private async send(changes: Change[]): Promise<boolean[]> {
    const hold = changes.flatMap(({ hold = [] }) => hold).filter((each) => this.held.has(each));
    const drop = changes.flatMap(({ drop = [] }) => drop);
    // A hold that fails is sent again with the renewal. A drop that fails costs an eviction.
    const news = await this.parts.store.syncIntents!(hold, drop, this.parts.settings.lease).catch(
      () => undefined,
    );
    // Those that it fails to evict lapse again.
    if (news) this.evictLapsed(news.lapsed).catch(() => {});
    return changes.map(() => news?.isEmpty ?? false);
  }

  private lookSoon(): void {
    if (this.closed) return;
    this.stopLooking = this.parts.runtime.after(LOOK_EVERY, () => {
      this.hasNews = false;
      void this.changes.add({}).then((isEmpty) => {
        this.stopLooking = undefined;
        if (!isEmpty || this.hasNews || !this.parts.store.isListening) this.lookSoon();
      });
    });
  }

  private async evictLapsed(intents: string[]): Promise<void> {
    for (const intent of intents) {
      await this.parts.store.evict((JSON.parse(intent) as string[]).slice(1));
      // Its write may be this process's own, and still running.
      if (!this.held.has(intent)) this.drop([intent]);
    }
  }
}
