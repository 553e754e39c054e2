import fc from 'fast-check';
import type { CacheType } from 'nestjs-cache-guard';
import { inspect } from 'node:util';

export const SEEDED = { seed: 20_260_101, numRuns: 500 };

export class Review {
  constructor(readonly stars: unknown) {}
}

export class Row {}

export class Money {
  #cents: bigint;
  constructor(cents: bigint) {
    this.#cents = cents;
  }
  get cents() {
    return this.#cents;
  }
  [inspect.custom]() {
    return `Money(${this.#cents})`;
  }
}

export class Box {
  constructor(readonly contents: unknown[]) {}
}

export const TYPES: CacheType[] = [
  Review,
  Row,
  { name: 'Box', type: Box, encode: (box) => box.contents, decode: (all) => new Box(all) },
  {
    name: 'Money',
    type: Money,
    encode: (money) => money.cents,
    decode: (cents) => new Money(cents),
  },
];

/** Shows classes, order, -0 and holes, all of which `toEqual` lets pass. */
export const show = (value: unknown) =>
  inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null });

export const text = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.constantFrom('__proto__', 'toJSON', 'constructor', '\ud800', '\n', '0', 'Date', '@Review'),
);

export const { value: anyValue } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(null, undefined, true, false, -0, NaN, Infinity, -Infinity),
      text,
      fc.double(),
      fc.bigInt(),
      fc.date(),
      fc.uint8Array(),
      fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      fc.bigInt().map((cents) => new Money(cents)),
    ),
    fc.array(tie('value'), { maxLength: 4 }),
    fc.dictionary(text, tie('value'), { maxKeys: 4 }),
    fc.array(tie('value'), { maxLength: 3 }).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((pairs) => new Map(pairs)),
    tie('value').map((stars) => new Review(stars)),
    fc
      .dictionary(text, tie('value'), { maxKeys: 4 })
      .map((fields) => Object.setPrototypeOf(fields, Row.prototype)),
    tie('value').map((content) => new Box([content])),
  ),
}));
