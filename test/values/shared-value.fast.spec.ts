import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { type CacheType, EnvelopeSerializer } from 'nestjs-cache-guard';
import { SharedValue } from '../../lib/values/shared-value.js';
import { anyValue, Box, Review, SEEDED, show, TYPES } from './any-value.js';

class Counting extends EnvelopeSerializer {
  decodings = 0;
  constructor(private readonly edit?: (value: any) => unknown) {
    super();
  }
  override decode(payload: string, types?: readonly CacheType[]) {
    this.decodings++;
    const value = super.decode(payload, types);
    this.edit?.(value);
    return value;
  }
}

function share(value: unknown, types = TYPES, serializer = new Counting()) {
  const payload = serializer.encode(value, types);
  const shared = new SharedValue(payload, serializer, types);
  const takeMany = () => Array.from({ length: 5 }, (): any => shared.take(false));
  return { shared, serializer, payload, takeMany };
}

function objectsIn(value: any): object[] {
  if (typeof value !== 'object' || value === null) return [];
  const isTable = value instanceof Map || value instanceof Set;
  return [value, ...(isTable ? [...value] : Object.values(value)).flatMap(objectsIn)];
}

describe('a copy', () => {
  test('of any value equals a decoding, shares nothing, and takes no decoding', () => {
    fc.assert(
      fc.property(anyValue, fc.nat(2), (value, freezeAt) => {
        const { shared, serializer, payload, takeMany } = share(value);
        const taken: unknown[] = [];
        let frozen: unknown;
        for (let round = 0; round < 3; round++) {
          if (round === freezeAt) frozen = shared.take(true);
          taken.push(...takeMany());
        }
        expect(serializer.decodings).toBe(freezeAt === 0 ? 3 : 2);

        const decoded = show(serializer.decode(payload, TYPES));
        expect(new Set(taken.map(show))).toEqual(new Set([decoded]));
        const parts = taken.flatMap(objectsIn);
        expect(parts.some(Object.isFrozen)).toBe(false);
        parts.push(...objectsIn(frozen));
        expect(new Set(parts).size).toBe(parts.length);
      }),
      SEEDED,
    );
  });

  test.each([2, 40])('of %i fields runs no setter and no constructor', (count) => {
    let runs = 0;
    class Guarded {
      constructor() {
        runs++;
      }
      set field0(_: unknown) {
        runs++;
      }
    }
    class Child extends Guarded {}
    const fields = Object.fromEntries(
      Array.from({ length: count }, (_, at) => [`field${at}`, [at]]),
    );
    const value = Object.setPrototypeOf(fields, Child.prototype);
    expect(share(value, [Child]).takeMany().map(show)).toEqual(Array(5).fill(show(value)));
    expect(runs).toBe(0);
  });

  test('has bytes of its own', () => {
    const { shared, takeMany } = share([Buffer.from([1]), new Uint8Array([1])]);
    for (const copy of [...takeMany(), shared.take(true)]) copy[0][0] = copy[1][0] = 2;
    expect(shared.take(false)).toEqual([Buffer.from([1]), new Uint8Array([1])]);
  });

  test('gives a codec what was stored, though the codec edits it', () => {
    const decode = (all: unknown[]) => (all.push('opened'), new Box(all));
    const types = [{ name: 'Box', type: Box, encode: (box: Box) => box.contents, decode }];
    expect(share(new Box([1]), types).takeMany()).toEqual(Array(5).fill(new Box([1, 'opened'])));
  });

  test('whose codec has begun to throw fails in `prepare`, where a read can still load', () => {
    let isRetired = false;
    const decode = () => {
      if (isRetired) throw new Error('That key has retired.');
      return new Box([]);
    };
    const { shared, takeMany } = share(new Box([]), [
      { name: 'Box', type: Box, encode: () => 0, decode },
    ]);
    takeMany();
    shared.prepare(false);
    isRetired = true;
    expect(shared.take(false)).toEqual(new Box([]));
    expect(() => shared.prepare(false)).toThrow('retired');
  });

  test.each<[string, (review: any) => unknown, (review: any) => boolean]>([
    [
      'hidden',
      (review) => Object.defineProperty(review, 'seen', { value: true }),
      (review) => review.seen,
    ],
    ['sealed', Object.seal, Object.isSealed],
  ])('keeps what a replaced serializer has %s in an instance', (_, edit, isKept) => {
    const { takeMany } = share(new Review(5), TYPES, new Counting(edit));
    expect(takeMany().map(isKept)).toEqual(Array(5).fill(true));
  });
});

test('`bytes` is the same whoever has read the value, and counts what tables hold', () => {
  const { shared, takeMany } = share(new Map([[1, new Set([new Review('缓'.repeat(1_000))])]]));
  const { bytes } = shared;
  // The text is there twice, as payload and as value, at two bytes a character.
  expect(bytes).toBeGreaterThan(4_000);
  takeMany();
  expect(shared.bytes).toBe(bytes);
});
