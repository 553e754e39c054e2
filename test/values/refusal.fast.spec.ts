import { describe, expect, test } from '@jest/globals';
import { type CacheType, EnvelopeSerializer } from 'nestjs-cache-guard';
import { Readable } from 'node:stream';
import { Box, Review, Row, show, TYPES } from './any-value.js';
import { advisedTypes, refusalOf } from './follow-advice.js';

const serializer = new EnvelopeSerializer();
const roundTrip = (value: unknown, types: CacheType[]) =>
  serializer.decode(serializer.encode(value, types), types);

class User {
  name = 'reader';
}

describe('the error for a value that cannot be stored', () => {
  test('names the first fault and its fix, and following each leads to a stored value', () => {
    const value = [new Review(1), new Review(new Map([[1, new Set([new User()])]])), new Row()];
    expect([refusalOf(value), refusalOf(value, [Review])]).toEqual([
      'Cannot store an instance of Review at value[0]. Add `types: [Review]` to the policy.',
      'Cannot store an instance of User at value[1].stars[1][0]. Add `types: [User]` to the policy.',
    ]);
    expect(show(roundTrip(value, advisedTypes(value, { Review, User, Row })))).toBe(show(value));
  });

  test('quotes a field that is no identifier, so that the end of the path is clear', () => {
    expect(refusalOf({ 'Dr. No': [{ 7: new User() }] })).toContain('value["Dr. No"][0]["7"]. Add');
  });

  test('looks inside listed classes and inside what a codec gives', () => {
    expect(refusalOf(new Review(new Box([new User()])), TYPES)).toContain('`types: [User]`');
  });

  test.each<[string, new () => object, string]>([
    ['a subclass', class Admin extends User {}, 'Admin'],
    ['a subclass with no name', (() => class extends User {})(), 'Unnamed'],
    ['a subclass of the same name', ((Base) => class User extends Base {})(User), 'User2'],
    ['another class of the same name', class User {}, 'User2'],
    ['a minified class', class e {}, 'e'],
  ])('has advice that works for %s', (_, Runtime, name) => {
    const hint = `If you cannot import ${name}, take it from an instance's \`constructor\`.`;
    const value = [new User(), Object.assign(new Runtime(), { since: new Date(1) })];
    expect(refusalOf(value, [User])).toContain(hint);
    const types = advisedTypes(value, { [name]: value[1]!.constructor }, [User]);
    expect(roundTrip(value, types)).toStrictEqual(value);
  });

  test('keeps two missing classes of one name apart', () => {
    const Other = class User {};
    const value = [new User(), new Other()];
    const types = advisedTypes(value, { User, User2: Other });
    expect(roundTrip(value, types)).toStrictEqual(value);
  });

  test.each([
    ['a promise at value.part. Await it', Promise.resolve()],
    ['a stream or a connection at value.part. Leave it out', new Readable()],
    ['not that of a class at value.part. Return a plain object', Object.create({ a: 1 })],
    ["{ name: 'Row', type: Row, encode, decode }", Object.assign(new Row(), { save() {} })],
  ])('says %p', (message, part) => {
    expect(refusalOf({ part })).toContain(message);
  });

  test('survives a getter that throws', () => {
    const get = () => {
      throw new Error('Not loaded.');
    };
    const row = Object.defineProperty(new Row(), 'lazy', { enumerable: true, get });
    expect(refusalOf([row, new User()])).toContain('type: Row, encode, decode }]`');
  });

  test('finds the fault in a huge array with holes', () => {
    expect(refusalOf(Object.assign(new Array(2 ** 31), [new User()]))).toContain('[User]');
  });
});

describe('a bare class whose state is not in its fields', () => {
  const state = Symbol();
  const states = new WeakMap<object, number>();

  class UnderSymbol {
    [state] = 1;
  }
  class NotEnumerable {
    constructor() {
      Object.defineProperty(this, 'id', { value: 1 });
    }
  }
  class InWeakMap {
    constructor() {
      states.set(this, 1);
    }
    get id() {
      return states.get(this);
    }
  }
  class PartlyInJson {
    currency = 'EUR';
    [state] = 1n;
    toJSON() {
      return { currency: this.currency, cents: this[state] };
    }
  }
  const stateOf = (instance: object) => states.get(instance);
  class BehindHelper {
    prefix = 'id-';
    constructor() {
      states.set(this, 1);
    }
    toString() {
      return this.prefix + stateOf(this);
    }
  }
  class PartlyInText extends InWeakMap {
    prefix = 'id-';
    override toString() {
      return this.prefix + this.id!.toFixed();
    }
  }

  test.each([UnderSymbol, NotEnumerable, InWeakMap, PartlyInJson, PartlyInText, BehindHelper])(
    'is refused with advice to give a codec: %p',
    (Type) => {
      const line = `types: [{ name: '${Type.name}', type: ${Type.name}, encode, decode }]`;
      expect(refusalOf({ id: new Type() }, [Type])).toContain(line);
      expect(refusalOf({ id: new Type() })).toContain(line);
    },
  );

  class Empty {}
  let clock = 0;
  class Stamped {
    id = 1;
    toJSON() {
      return { id: this.id, now: clock++ };
    }
  }
  class Lazy {
    id = 1;
    get reviews() {
      throw new Error('A query ran.');
    }
    toJSON() {
      throw new Error('Not for clients.');
    }
  }

  test.each([Empty, Stamped, Lazy])('is not what %p is', (Type) => {
    const restored = roundTrip(new Type(), [Type]) as object;
    expect(restored).toBeInstanceOf(Type);
    expect(Object.entries(restored)).toEqual(Object.entries(new Type()));
  });
});

test('encoding leaves a value as it was', () => {
  const value = Object.freeze({ at: new Date(1), review: Object.freeze(new Review([1n])) });
  const before = show(value);
  expect(show(roundTrip(value, [Review]))).toBe(before);
  expect(show(value)).toBe(before);
});
