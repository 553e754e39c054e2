import { CacheConfigError } from '../errors.js';
import * as parse from '../options/parsers.js';
import { CallContext, findEnclosing } from '../runtime/call-context.js';

/** What `evictAfter` evicts. */
export interface EvictAfterNames {
  /** The key or keys, in the scope of the running code. */
  key?: string | readonly string[];
  /** The tag or tags. */
  tags?: string | readonly string[];
}

export interface KeysAndTags {
  readonly key: readonly string[];
  readonly tags: readonly string[];
}

/** A registered symbol, as the write may be of the other of the ESM and CommonJS builds. */
export const EVICT_AFTER = Symbol.for('nestjs-cache-guard:evict-after');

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
