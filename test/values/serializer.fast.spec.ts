import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { type Envelope, EnvelopeSerializer } from 'nestjs-cache-guard';
import { anyValue, Money, Review, SEEDED, show, text, TYPES } from './any-value.js';

const serializer = new EnvelopeSerializer();

/** By way of UTF-8, as Redis stores it. */
const roundTrip = (value: unknown, types = TYPES) =>
  serializer.decode(Buffer.from(serializer.encode(value, types)).toString(), types);

const anyEnvelope: fc.Arbitrary<Envelope> = fc.record({
  writeId: fc.stringMatching(/^[0-9a-f]{32}$/),
  expired: fc.boolean(),
  expiresAt: fc.maxSafeNat(),
  loadedAt: fc.maxSafeNat(),
  loadDuration: fc.nat(),
  kind: fc.constantFrom('value', 'empty', 'not-found', 'pass'),
  tags: fc.array(fc.tuple(text, text), { maxLength: 3 }),
  payload: text,
});

/** Replaces a stretch of the text with other text. */
const damage = fc.record({
  at: fc.nat(),
  cut: fc.nat(6),
  paste: fc.oneof(
    fc.string({ maxLength: 3 }),
    fc.constantFrom('"__proto__"', '[', ',0', '"@Review"'),
  ),
});

describe('the round trip', () => {
  test('gives back any value, with its types', () => {
    fc.assert(
      fc.property(anyValue, (value) => expect(show(roundTrip(value))).toBe(show(value))),
      SEEDED,
    );
  });

  test('gives back any envelope', () => {
    fc.assert(
      fc.property(anyEnvelope, (envelope) =>
        expect(serializer.unpack(serializer.pack(envelope))).toEqual(envelope),
      ),
      SEEDED,
    );
  });

  test('leaves text as text, though it looks like a date or like a payload', () => {
    const row = {
      date: '2026-01-01T00:00:00.000Z',
      payload: serializer.encode(new Date(0)),
      mark: ['Date'],
    };
    expect(roundTrip(row)).toStrictEqual(row);
  });

  test('keeps an own __proto__ as data', () => {
    const value = JSON.parse('{"__proto__":{"admin":true}}');
    value['__proto__'].since = new Date(0);
    const restored: any = roundTrip(value);
    expect(Object.getPrototypeOf(restored)).toBe(Object.prototype);
    expect(show(restored)).toBe(show(value));
    expect(restored.admin).toBeUndefined();
  });

  test('restores a class without running its constructor', () => {
    let constructed = 0;
    class Counted {
      serial = ++constructed;
    }
    expect(roundTrip([new Counted()], [Counted])).toEqual([{ serial: 1 }]);
    expect(constructed).toBe(1);
  });

  test('takes an object that occurs twice for no cycle', () => {
    const shared = { id: 1 };
    expect(roundTrip([shared, shared])).toEqual([shared, shared]);
  });
});

describe('damaged text', () => {
  test('either throws an error or decodes, and never changes a prototype', () => {
    const prototypes = () =>
      [Object, Array, Review].map(({ prototype }) => Reflect.ownKeys(prototype).length);
    const before = prototypes();
    let refused = 0;
    fc.assert(
      fc.property(anyEnvelope, anyValue, damage, (envelope, value, { at, cut, paste }) => {
        const whole = serializer.pack({ ...envelope, payload: serializer.encode(value, TYPES) });
        const start = at % whole.length;
        try {
          const broken = whole.slice(0, start) + paste + whole.slice(start + cut);
          serializer.decode(serializer.unpack(broken).payload, TYPES);
        } catch (error) {
          refused++;
          expect(error).toHaveProperty('message');
        }
        expect(prototypes()).toEqual(before);
      }),
      SEEDED,
    );
    expect(refused).toBeGreaterThan(SEEDED.numRuns / 2);
  });

  test('that was cut short never decodes', () => {
    fc.assert(
      fc.property(anyValue, fc.nat(), (value, at) => {
        const payload = serializer.encode(value, TYPES);
        expect(() => serializer.decode(payload.slice(0, at % payload.length), TYPES)).toThrow();
      }),
      SEEDED,
    );
  });

  test('cannot lead a mark into a prototype', () => {
    expect(() => serializer.decode('[{},["","__proto__",["","valueOf",["undefined"]]]]')).toThrow(
      'damaged',
    );
  });

  test('of an unknown version is refused', () => {
    expect(() => serializer.unpack(`cg2|${'a'.repeat(32)}|0|1|1|1|value|\n[1]`)).toThrow(
      'unknown format',
    );
  });
});

describe('what cannot be restored is refused', () => {
  const cycle: any = { reviews: [] };
  cycle.reviews.push({ product: cycle });
  const nest = (depth: number): unknown => (depth === 0 ? 1 : [nest(depth - 1)]);

  test.each([
    [
      'an unlisted class',
      { reviews: [new Review(5)] },
      'Review at value.reviews[0]. Add `types: [Review]`',
    ],
    [
      'a class with private state',
      { price: new Money(1n) },
      "{ name: 'Money', type: Money, encode, decode }",
    ],
    ['a subclass of a built-in', new (class Rows extends Array {})(), 'an instance of Rows'],
    ['a RegExp', [/a/], 'RegExp at value[0]'],
    ['a function', { save() {} }, 'a function at value.save'],
    ['an array with a property', Object.assign([1], { count: 1 }), '"count"'],
    ['a cycle', cycle, 'a cycle at value.reviews[0].product'],
    ['101 levels', nest(101), 'nested over 100 deep'],
    ['17 MiB', 'x'.repeat(17 * 2 ** 20), 'over 16 MiB'],
  ])('%s', (_, value, message) => {
    expect(() => serializer.encode(value)).toThrow(message);
  });

  test('but 100 levels are not', () => {
    expect(roundTrip(nest(100))).toEqual(nest(100));
  });

  test('a payload is measured in bytes', () => {
    const [envelope] = fc.sample(anyEnvelope, { ...SEEDED, numRuns: 1 });
    const payload = serializer.encode('缓'.repeat(6 * 2 ** 20));
    expect(() => serializer.pack({ ...envelope!, payload })).toThrow('over 16 MiB');
  });
});
