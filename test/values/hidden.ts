import type { CacheType } from 'nestjs-cache-guard';

const secret = Symbol('secret');
const states = new WeakMap<object, unknown>();

const hide = <T extends object>(object: T, value: unknown, key: PropertyKey = 'secret') =>
  Object.defineProperty(object, key, { value });

export class Account {
  name = 'reader';
}

class InWeakMap extends Account {
  constructor(value: unknown) {
    super();
    states.set(this, value);
  }
  get secret() {
    return states.get(this);
  }
}

/** As a compiler for ES5 writes a class. */
function Compiled(this: any, value: unknown) {
  this.name = 'reader';
  states.set(this, value);
}
Object.defineProperty(Compiled.prototype, 'secret', {
  get() {
    return states.get(this);
  },
});

export const HIDING_TYPES = [Account, InWeakMap, Compiled] as CacheType[];

/** Each makes an object that holds a value where its fields or items do not show it. */
export const HIDING: [string, (value: unknown) => object][] = [
  ['a non-enumerable field of a class', (value) => hide(new Account(), value)],
  ['a symbol field of a class', (value) => Object.assign(new Account(), { [secret]: value })],
  ['a WeakMap of a class', (value) => new InWeakMap(value)],
  ['a WeakMap of a compiled class', (value) => new (Compiled as any)(value)],
  ['a non-enumerable field of an object', (value) => hide({ id: 1 }, value)],
  ['a symbol field of an object', (value) => ({ id: 1, [secret]: value })],
  ['a non-enumerable symbol', (value) => hide({ id: 1 }, value, secret)],
  ['a dictionary', (value) => hide(Object.create(null), value)],
  ['a prototype', (value) => Object.create(Object.assign(Object.create(null), { secret: value }))],
  [
    'a proxy',
    (value) => new Proxy({}, { get: (_, key) => (key === 'secret' ? value : undefined) }),
  ],
  ['an array', (value) => hide([1], value)],
  ['an array, under a symbol', (value) => hide([1], value, secret)],
  ['a long array', (value) => hide(Array(100).fill(1), value)],
  ['a long array, under a symbol', (value) => hide(Array(100).fill(1), value, secret)],
  ['an array with holes', (value) => Object.assign([], { 500: 1, secret: value })],
  ['a Map', (value) => Object.assign(new Map([[1, 2]]), { secret: value })],
  ['a Set', (value) => hide(new Set([1]), value)],
  ['a Date', (value) => hide(new Date(1), value)],
  ['a Buffer', (value) => hide(Buffer.alloc(2), value)],
  ['a long Buffer', (value) => Object.assign(Buffer.alloc(100), { secret: value })],
  ['an Error', (value) => hide(new Error('Declined.'), value)],
];

export const secretOf = (object: any): unknown => object.secret ?? object[secret];

/** What SQL Server's driver gives for a `datetime2`. */
export const preciseDate = (delta: number) => hide(new Date(5), delta, 'nanosecondsDelta');
