import { writeIdOf } from '../../envelope/envelope-format.js';
import type { TagTokens } from '../../envelope/envelope.js';
import type { Lease } from '../../lock/lease.js';
import type { Ending, Store } from '../../store/store.interface.js';

/** A tag's token outlives its entries by this much, so that an entry never expires early. */
const TAG_MARGIN = 1_000;

/**
 * What must be unchanged for a write to be made: the entry's lock or its write id, and its tags'
 * tokens. Every eviction changes one of them, so a write that it overtook stops here.
 */
export class Fence {
  readonly token: string;
  readonly lease: Lease | undefined;

  constructor(
    private readonly store: Store,
    private readonly id: string,
    lockOrWriteId: Lease | string,
    readonly tags: TagTokens,
  ) {
    const isWriteId = typeof lockOrWriteId === 'string';
    this.lease = isWriteId ? undefined : lockOrWriteId;
    this.token = isWriteId ? lockOrWriteId : lockOrWriteId.token;
  }

  /** Whether the store says so. If it cannot say, the commit will tell. */
  async isBroken(): Promise<boolean> {
    const checks = [this.isStillMine(), this.store.confirmTags(this.tags, 0)];
    const verdicts = await Promise.all(checks.map((check) => check.catch(() => true)));
    return verdicts.includes(false);
  }

  /** Frees the lock, whatever comes of it. Never rejects. */
  async commit(ending: Ending): Promise<'done' | 'fenced' | 'unreachable'> {
    const keepFor = ending.action === 'write' ? ending.keepFor : 0;
    const tagsHold = await keepTags(this.store, this.tags, keepFor).catch(() => undefined);
    if (!tagsHold) {
      await this.lease?.release();
      return tagsHold === false ? 'fenced' : 'unreachable';
    }
    this.lease?.stop();
    return this.store.commit(this.id, this.token, ending).then(
      (done) => (done ? 'done' : 'fenced'),
      () => 'unreachable',
    );
  }

  private async isStillMine(): Promise<boolean> {
    if (this.lease) return this.lease.isHeld();
    const [text] = await Promise.all(this.store.read([this.id], []));
    return text === undefined || writeIdOf(text) === this.token;
  }
}

/** The tokens for a write that is at most `within` away. */
export function tokensFor(
  store: Store,
  tags: readonly string[],
  within: number,
): Promise<TagTokens> {
  return store.tagTokens(tags, within + TAG_MARGIN);
}

/** Whether the tokens still hold. They are kept for an entry that is kept for `keepFor`. */
export function keepTags(store: Store, tags: TagTokens, keepFor: number): Promise<boolean> {
  return store.confirmTags(tags, keepFor + TAG_MARGIN);
}
