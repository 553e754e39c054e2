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
