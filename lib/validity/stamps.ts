import type { TagTokens } from '../values/envelope.js';
import { Batcher } from '../runtime/batcher.js';
import type { Runtime } from '../runtime/runtime.js';
import type { HoldStatus } from '../store/load-store.interface.js';
import type { Store, Stored, TagRequest } from '../store/store.interface.js';

/** A tag's token outlives its entries by this much, so that an entry never expires early. */
const MARGIN = 1_000;

/** Tags' tokens. The requests of one tick go as one set, with each tag in it once. Never rejects. */
export class Tags {
  private readonly tokens: Batcher<readonly TagRequest[], Stored[]>;
  private readonly logEnds: Batcher<number, string | undefined>;

  constructor(
    private readonly store: Store,
    runtime: Runtime,
  ) {
    this.tokens = new Batcher(runtime, (lists) => this.send(lists));
    this.logEnds = new Batcher(runtime, async (times) => {
      const keepFor = times.reduce((longest, time) => Math.max(longest, time));
      const end = await store.tagLogEnd(keepFor + MARGIN).catch(() => undefined);
      return times.map(() => end);
    });
  }

  /** The tokens for a write that is at most `keepFor` away; nothing if the store cannot say. */
  async take(names: readonly string[], keepFor: number): Promise<TagTokens | undefined> {
    if (names.length === 0) return [];
    const tokens = await this.tokens.add(names.map((tag) => ({ tag, create: true, keepFor })));
    return tokens.includes(undefined) ? undefined : names.map((tag, at) => [tag, tokens[at]!]);
  }

  /** Whether the tokens still hold. They are kept for an entry that is kept for `keepFor`. */
  async confirm(tags: TagTokens, keepFor: number): Promise<HoldStatus> {
    if (tags.length === 0) return 'held';
    const now = await this.tokens.add(tags.map(([tag]) => ({ tag, create: false, keepFor })));
    if (tags.some(([, token], at) => now[at] !== undefined && now[at] !== token)) return 'fenced';
    return now.includes(undefined) ? 'unreachable' : 'held';
  }

  /** Where the log of evicted tags ends now; nothing if the store cannot say. */
  logEnd(keepFor: number): Promise<string | undefined> {
    return this.logEnds.add(keepFor);
  }

  /**
   * Takes tokens after a load, when a new token may hide an eviction during it. An eviction is
   * logged before it deletes the token, so the log is read after the tokens:
   *
   *     the load:    reads the old row ................ takes a new token, finds the note
   *     an eviction:          update, note, delete token
   */
  async takeAfterLoad(
    names: readonly string[],
    logEnd: string,
    keepFor: number,
  ): Promise<[TagTokens, HoldStatus]> {
    const tags = await this.take(names, keepFor);
    const evicted = tags && (await this.store.evictedSince(logEnd, names).catch(() => undefined));
    if (!tags || !evicted) return [withoutTokens(names), 'unreachable'];
    return [tags, evicted.length > 0 ? 'fenced' : 'held'];
  }

  private async send(lists: (readonly TagRequest[])[]): Promise<Stored[][]> {
    const merged = new Map<string, TagRequest>();
    for (const { tag, create, keepFor } of lists.flat()) {
      const other = merged.get(tag);
      const longest = Math.max(keepFor + MARGIN, other?.keepFor ?? 0);
      merged.set(tag, { tag, create: create || other?.create === true, keepFor: longest });
    }
    const replies = await this.store.keepTags([...merged.values()]);
    const tokens = new Map(Array.from(merged.keys(), (tag, index) => [tag, replies[index]]));
    return lists.map((list) => list.map(({ tag }) => tokens.get(tag)));
  }
}

/** For an entry that is not stored, but which a tag's eviction must still drop from memory. */
export function withoutTokens(names: readonly string[]): TagTokens {
  return names.map((tag) => [tag, '']);
}
