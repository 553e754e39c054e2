import { CacheConfigError } from '../errors.js';
import { isObject, prototypeOf } from '../runtime/objects.js';
import { extraProperty, hidesState, isMikroEntity } from './hidden-state.js';
import { kindOf, type Kinds, LISTED, partsOf, walk } from './kinds.js';

/** What to do about a class that cannot be stored as it is. */
interface Advice {
  /** What its users call the class, which a bundler or an ORM may have named otherwise. */
  readonly name: string;
  /** What to add to `types`, given a name that is not taken. */
  readonly line?: (name: string) => string;
  readonly fix?: string;
}

const textCodec =
  (encode: string) =>
  (name: string): string =>
    `{ name: '${name}', type: ${name}, encode: (value) => value.${encode}(), decode: (text) => new ${name}(text) }`;

const has = (object: object, method: string | symbol): boolean =>
  typeof Reflect.get(object, method) === 'function';

/** Each is known by what its prototype has, since its name may be minified. */
const LIBRARY_CLASSES: readonly (Advice & { matches: (prototype: object) => boolean })[] = [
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
  },
  {
    matches: (prototype) => has(prototype, 'getDataValue') && has(prototype, 'get'),
    name: 'a Sequelize model',
    fix: 'Return `row.get({ plain: true })`.',
  },
  {
    matches: isMikroEntity,
    name: 'a MikroORM entity',
    fix: 'Return `wrap(entity).toObject()`.',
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
  return LIBRARY_CLASSES.find(({ matches }) => matches(prototype));
}

/** For a class that its own enumerable fields do not describe. */
export function codecAdvice(name: string): Advice {
  return {
    name,
    line: (free) => `{ name: '${free}', type: ${free}, encode, decode }`,
    fix: "A class whose state is not all data in enumerable fields needs a codec: `encode` gives an instance's state, and `decode` makes an instance from it.",
  };
}

/** Whether an instance's own enumerable fields fail to describe it. */
function needsCodec(instance: object): boolean {
  try {
    const fields = Object.values(instance);
    // A function in a field is most often bound to the instance.
    if (hidesState(instance) || fields.some((field) => typeof field === 'function')) return true;
    return extraProperty(instance, undefined, fields.length) !== undefined;
  } catch {
    // A getter threw, and only a codec can leave it out.
    return true;
  }
}

/** What an instance is that cannot be stored, and the fix. Its class is not listed, or is listed bare. */
export function classFault(instance: object, kinds: Kinds): [what: string, fix: string] {
  const prototype = prototypeOf(instance)!;
  if (prototype.constructor?.prototype !== prototype) {
    const what = 'an object whose prototype is not that of a class';
    return [what, 'Return a plain object, such as `{ ...object }`.'];
  }
  const own = prototype.constructor.name;
  const { name, line, fix } =
    libraryAdvice(prototype) ?? (needsCodec(instance) ? codecAdvice(own) : bareAdvice(own));
  if (!line) return [name, fix!];

  // An entry keeps only the name of a class, so no two may share one.
  const listed = kinds.of(instance);
  const wanted = name || 'Unnamed';
  let free = wanted;
  for (let count = 2; (kinds.ofMark(LISTED + free) ?? listed) !== listed; count++) {
    free = wanted + count;
  }
  // Such as a minified class, or a subclass that an ORM made.
  const mayNotBeImported = free !== name || name.length <= 2 || kinds.of(prototype)?.listed;
  const fixes = [
    `Add \`types: [${line(free)}]\` to the policy.`,
    fix,
    listed && `Take the bare ${name} out.`,
    mayNotBeImported && `If you cannot import ${free}, take it from an instance's \`constructor\`.`,
  ];
  return [`an instance of ${name || 'a class with no name'}`, fixes.filter(Boolean).join(' ')];
}

/** A class whose own name is missing or taken needs a codec that does what a bare class does. */
function bareAdvice(own: string): Advice {
  const line = (name: string): string =>
    name === own
      ? name
      : `{ name: '${name}', type: ${name}, encode: (value) => ({ ...value }), decode: (fields) => Object.setPrototypeOf(fields, ${name}.prototype) }`;
  return { name: own, line };
}

const MAX_OBJECTS = 10_000;
const STREAM_METHODS = ['pipe', 'getStream', 'getReader', 'arrayBuffer', Symbol.asyncIterator];

export function isStream(value: unknown): boolean {
  return isObject(value) && STREAM_METHODS.some((name) => has(value, name));
}

/** Whether a result is, or holds, something that its first reader uses up. */
export function isReadOnce(result: unknown): boolean {
  let isFound = false;
  let room = MAX_OBJECTS;
  walk(result, (object) => {
    isFound ||= isStream(object) || (has(object, 'next') && has(object, Symbol.iterator));
    // An ORM's entity leads to its connection, whose sockets are no part of the result.
    const kind = isFound || room <= 0 ? undefined : kindOf(object);
    const objects = kind ? partsOf(object, kind).filter(isObject).slice(0, room) : [];
    room -= objects.length;
    return objects;
  });
  return isFound;
}

export function readOnceError(): CacheConfigError {
  return new CacheConfigError(
    'It is a stream or an iterator, which can be read only once, so each call runs the method. ' +
      'Cache what it yields: an array, a string or a Buffer.',
  );
}
