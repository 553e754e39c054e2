/** Seeded randomness (mulberry32): the same seed gives the same numbers everywhere. */
export class Random {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed ^ 0x5bd1e995, 0x9e3779b1);
  }

  /** Uniform in [0, 1). */
  next() {
    return this.bits() / 2 ** 32;
  }

  /** A whole number from `least` to `most`. */
  between(least: number, most: number) {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  chance(share: number) {
    return share > 0 && this.next() < share;
  }

  pick<const T>(items: readonly T[]) {
    return items[this.between(0, items.length - 1)] as T;
  }

  /** Up to `count` different items, in a random order. */
  some<T>(items: readonly T[], count: number) {
    return [...new Set(Array.from({ length: count }, () => this.pick(items)))];
  }

  /** 32 hex digits. */
  id() {
    for (let at = 0; at < 16; at += 4) ID.writeUInt32LE(this.bits(), at);
    return ID.toString('hex');
  }

  private bits() {
    let mixed = (this.state = (this.state + 0x6d2b79f5) | 0);
    mixed = Math.imul(mixed ^ (mixed >>> 15), mixed | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return (mixed ^ (mixed >>> 14)) >>> 0;
  }
}

const ID = Buffer.alloc(16);
