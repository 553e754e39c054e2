import { createHash } from 'node:crypto';

/** The bits that each member sets. With 14.4 bits of room for each, one in a thousand others passes. */
const PROBES = 10;

/** Two independent 32-bit numbers, from which a member's bits follow. */
export type Hash = readonly [first: number, step: number];

export function hashOf(text: string): Hash {
  // As text: a million buffers would keep the garbage collector busy.
  const digest = createHash('sha256').update(text).digest('hex');
  return [parseInt(digest.slice(0, 8), 16), parseInt(digest.slice(8, 16), 16)];
}

/** A set of fixed size that may take another value for a member, and never the reverse. */
export class BloomFilter {
  constructor(readonly bytes: Buffer) {}

  static withBits(count: number): BloomFilter {
    return new BloomFilter(Buffer.alloc(Math.ceil(count / 8)));
  }

  add(hash: Hash): void {
    for (let probe = 0; probe < PROBES; probe++) {
      const bit = this.bitOf(hash, probe);
      this.bytes[bit >>> 3]! |= 1 << (bit & 7);
    }
  }

  has(hash: Hash): boolean {
    for (let probe = 0; probe < PROBES; probe++) {
      const bit = this.bitOf(hash, probe);
      if ((this.bytes[bit >>> 3]! & (1 << (bit & 7))) === 0) return false;
    }
    return true;
  }

  private bitOf(hash: Hash, probe: number): number {
    return ((hash[0] + probe * hash[1]) & 0x7fff_ffff) % (this.bytes.length * 8);
  }
}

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
