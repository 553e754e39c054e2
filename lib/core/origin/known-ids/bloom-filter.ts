import { createHash } from 'node:crypto';

/** With 14.4 bits for each member, ten bits a member let one stranger in a thousand pass. */
const PROBES = 10;

/** Two independent 32-bit numbers, from which a member's bits follow. */
export type Hash = readonly [first: number, step: number];

export function hashOf(text: string): Hash {
  const digest = createHash('sha256').update(text).digest();
  return [digest.readUInt32LE(0), digest.readUInt32LE(4)];
}

/** A set of fixed size that may take a stranger for a member, and never the reverse. */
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
    return ((hash[0] + probe * hash[1]) >>> 0) % (this.bytes.length * 8);
  }
}
