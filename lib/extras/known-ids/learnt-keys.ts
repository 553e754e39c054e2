import { BloomFilter, type Hash } from './bloom-filter.js';

/** At most 3 MB, which add about one false positive in 5,000. */
const PAGES = { most: 10, keys: 100_000, bitsPerKey: 24 };

export const MAX_LEARNT = PAGES.most * PAGES.keys;

interface Page {
  readonly keys: BloomFilter;
  count: number;
  lastAdded: number;
}

/**
 * The last million keys that were evicted, or for which a load found a row. They are kept apart
 * from the filters, so that a new filter cannot lose them:
 *
 *     one process: `all` reads the ids ........................ the new filter, without 7
 *     another:                           insert 7, evict its key
 */
export class LearntKeys {
  /** On the fleet's clock. A filter that began before this may lack keys that were once here. */
  forgottenUntil = -Infinity;
  /** The newest first. */
  private readonly pages: Page[] = [];

  has(hash: Hash): boolean {
    return this.pages.some(({ keys }) => keys.has(hash));
  }

  add(hash: Hash, now: number): void {
    let [page] = this.pages;
    if (!page || page.count === PAGES.keys) {
      if (this.pages.length === PAGES.most) this.forgottenUntil = this.pages.pop()!.lastAdded;
      page = { keys: BloomFilter.withBits(PAGES.keys * PAGES.bitsPerKey), count: 0, lastAdded: 0 };
      this.pages.unshift(page);
    }
    if (!page.keys.has(hash)) page.count++;
    page.keys.add(hash);
    page.lastAdded = now;
  }
}
