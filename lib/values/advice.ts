import type { Fields } from '../runtime/objects.js';

/** What to do about a class that cannot be stored as it is. */
export interface Advice {
  /** What its users call the class, which a bundler or an ORM may have named otherwise. */
  readonly name: string;
  /** What to add to `types`, given a name that is not taken. */
  readonly line?: (name: string) => string;
  readonly fix?: string;
  /** What the method would return after the fix, where that can hold other classes. */
  readonly fixed?: (instance: Fields) => unknown;
  /** Whether a hidden property is the library's own record, which a copy is not meant to have. */
  readonly isRecord?: (name: string) => boolean;
}

const textCodec =
  (encode: string) =>
  (name: string): string =>
    `{ name: '${name}', type: ${name}, encode: (value) => value.${encode}(), decode: (text) => new ${name}(text) }`;

const has = (value: Fields, method: string): boolean => typeof value[method] === 'function';

/** Each is known by what its prototype has, since its name may be minified. */
const LIBRARY_CLASSES: readonly (Advice & { matches: (prototype: Fields) => boolean })[] = [
  {
    matches: (prototype) => Reflect.get(prototype, Symbol.toStringTag) === 'Decimal',
    name: 'Decimal',
    line: textCodec('toJSON'),
    fix: "Prisma's Decimal is `Prisma.Decimal`.",
  },
  {
    matches: (prototype) =>
      '_bsontype' in prototype && has(prototype, 'toHexString') && has(prototype, 'getTimestamp'),
    name: 'ObjectId',
    line: textCodec('toHexString'),
    fix: "Mongoose's ObjectId is `Types.ObjectId`.",
  },
  {
    matches: (prototype) => has(prototype, '$utils') && has(prototype, '$locale'),
    name: 'dayjs',
    line: (name) => name,
  },
  {
    matches: (prototype) => has(prototype, '$isDefault') && has(prototype, 'toObject'),
    name: 'a Mongoose document',
    fix: 'End the query with `.lean()`, or return `document.toObject()`.',
    fixed: (document) => (document.toObject as () => unknown)(),
  },
  {
    matches: (prototype) => has(prototype, 'getDataValue') && has(prototype, 'get'),
    name: 'a Sequelize model',
    fix: 'Return `row.get({ plain: true })`.',
  },
  {
    matches: (prototype) => '__helper' in prototype && '__meta' in prototype,
    name: 'a MikroORM entity',
    fix: 'Return `wrap(entity).toObject()`.',
    isRecord: (name) => name.startsWith('__'),
  },
  {
    matches: (prototype) => has(prototype, 'then'),
    name: 'a promise',
    fix: 'Await it, and return its result.',
  },
  {
    matches: (prototype) => has(prototype, 'pipe') || has(prototype, 'emit'),
    name: 'a stream or a connection',
    fix: 'Leave it out of the result.',
  },
];

/** The advice for a class of a well-known library. */
export function libraryAdvice(prototype: object): Advice | undefined {
  return LIBRARY_CLASSES.find(({ matches }) => matches(prototype as Fields));
}

/** For a class that its own enumerable fields do not describe. */
export function codecAdvice(name: string): Advice {
  return {
    name,
    line: (free) => `{ name: '${free}', type: ${free}, encode, decode }`,
    fix: "A class whose state is not all data in enumerable fields needs a codec: `encode` gives an instance's state, and `decode` makes an instance from it.",
  };
}

/** Does what a bare class does, for one whose own name is missing or taken. */
export function renamedLine(name: string): string {
  const decode = `(fields) => Object.setPrototypeOf(fields, ${name}.prototype)`;
  return `{ name: '${name}', type: ${name}, encode: (value) => ({ ...value }), decode: ${decode} }`;
}
