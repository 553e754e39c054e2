import ms, { type StringValue } from 'ms';
import { inspect } from 'node:util';
import { CacheConfigError } from '../errors.js';
import { describeType, isAbortSignal, isObject } from '../runtime/objects.js';
import { MAX_CHARACTERS, tooLong } from '../runtime/store-name.js';

/** Where a value was given, for error messages. */
export interface Place {
  /** Such as `@HotCache on ProductService.findOne`. */
  readonly owner: string;
  /** Such as `renew.below`; empty for the options object itself. */
  readonly option: string;
  /** Hears of a value that is valid, and likely not what was meant. */
  readonly warn?: (warning: string) => void;
}

/** Returns the value in its normal form, or throws an error that names the place and the fix. */
export type Parser<T> = (value: unknown, place: Place) => T;
export type UserFunction = (this: unknown, ...args: unknown[]) => unknown;

type Schema = Record<string, Parser<unknown> & { readonly byDefault?: unknown }>;
/** The options that were given. */
export type Parsed<S extends Schema> = { [Name in keyof S]?: ReturnType<S[Name]> };
/** Every option. One that has no default may be `undefined`, unless it is among `Given`. */
export type Complete<S extends Schema, Given = never> = {
  [Name in keyof S]:
    | ReturnType<S[Name]>
    | (S[Name] extends { byDefault: unknown } ? never : Name extends Given ? never : undefined);
};

const CENTURY = ms('100y');
const GIVEN = Symbol('given');

export function misconfigured({ owner, option }: Place, problem: string): CacheConfigError {
  return new CacheConfigError(`${owner}: ${option ? `\`${option}\`` : 'the options'} ${problem}`);
}

export function invalid(place: Place, expected: string, value: unknown): CacheConfigError {
  // An object's fields are not shown: they may hold a password.
  const shown = inspect(value, { depth: -1, maxStringLength: 60 });
  return misconfigured(place, `must be ${expected}, but got ${shown}.`);
}

/** An object with only the schema's options. An `undefined` one is left out, unless `required`. */
export function options<S extends Schema>(
  schema: S,
  required: (keyof S)[] = [],
): Parser<Parsed<S>> {
  return (given, { owner, option: parent, warn }) => {
    if (!isObject(given) || Array.isArray(given)) {
      const got = describeType(given);
      throw misconfigured({ owner, option: parent }, `must be an object, but got ${got}.`);
    }
    const parsed: Record<string, unknown> = {};
    for (const name of new Set([...Object.keys(given), ...(required as string[])])) {
      const place = { owner, option: parent ? `${parent}.${name}` : name, warn };
      const parse = Object.hasOwn(schema, name) ? schema[name] : undefined;
      if (!parse) {
        throw misconfigured(place, `is not an option. Use: ${Object.keys(schema).join(', ')}.`);
      }
      const value = given[name];
      if (value !== undefined || required.includes(name)) parsed[name] = parse(value, place);
    }
    return parsed as Parsed<S>;
  };
}

/** As `options`, with a default in place of each option that is left out. */
export function complete<S extends Schema, Given extends keyof S = never>(
  schema: S,
  required: Given[] = [],
): Parser<Complete<S, Given>> {
  const [parse, defaults] = [options(schema, required), defaultsOf(schema)];
  return (given, place) => ({ ...defaults, ...parse(given, place) }) as Complete<S, Given>;
}

/** Gives an option of a schema its default. */
export function or<T>(parse: Parser<T>, byDefault: T): Parser<T> & { byDefault: T } {
  return Object.assign((value: unknown, place: Place) => parse(value, place), { byDefault });
}

export function defaultsOf<S extends Schema>(schema: S): Complete<S> {
  const entries = Object.entries(schema).map(([name, { byDefault }]) => [name, byDefault]);
  return Object.fromEntries(entries) as Complete<S>;
}

/** Whole milliseconds, rounded up. A bare number up to `likeSeconds` earns a warning. */
export function duration({ min = 0, orInfinity = false, likeSeconds = 30 } = {}): Parser<number> {
  return (value, place) => {
    const text = typeof value === 'string' ? value.trim() : '';
    const amount = text === 'Infinity' ? Infinity : text ? ms(text as StringValue) : value;
    if (amount === Infinity && orInfinity) return amount;
    if (typeof amount === 'number' && amount >= min && amount <= CENTURY) {
      const mayMislead = amount <= likeSeconds || text.endsWith('M');
      if (mayMislead && place.warn) warnOfUnit(text || amount, likeSeconds, place);
      return Math.ceil(amount);
    }
    const range = `${min} ms to ${orInfinity ? 'Infinity' : '100 years'}`;
    throw invalid(place, `a duration such as '30s', '5 min' or 60000 (${range})`, value);
  };
}

/** Other caches count in seconds, and date libraries write `M` for months. */
function warnOfUnit(given: string | number, likeSeconds: number, place: Place): void {
  const warn = (problem: string): void =>
    place.warn?.(`${place.owner}: \`${place.option}: ${inspect(given)}\` is in ${problem}`);
  const amount = parseFloat(String(given));
  if (Number(given) > 0 && amount <= likeSeconds) {
    warn(`milliseconds. Write '${amount}s', or '${amount}ms' if you mean it.`);
  } else if (amount > 0 && typeof given === 'string' && /[\d ]M$/.test(given)) {
    warn(`minutes. Write '${amount * 30}d' for months, or '${amount}m' if you mean it.`);
  }
}

/** A number, or its text as an environment variable gives it. */
export function number(expected: string, accepts: (value: number) => boolean): Parser<number> {
  return (value, place) => {
    const amount = typeof value === 'string' && value.trim() ? Number(value) : value;
    if (typeof amount === 'number' && accepts(amount)) return amount;
    throw invalid(place, expected, value);
  };
}

export const count = number('a whole number from 1 up', (n) => Number.isSafeInteger(n) && n > 0);

export const flag: Parser<boolean> = (value, place) => {
  const spelling = typeof value === 'string' ? value.trim().toLowerCase() : value;
  if (spelling === true || spelling === 'true' || spelling === '1') return true;
  if (spelling === false || spelling === 'false' || spelling === '0') return false;
  throw invalid(place, 'true or false', value);
};

export const text: Parser<string> = (value, place) => {
  if (typeof value !== 'string' || value === '') {
    throw invalid(place, 'a string that is not empty', value);
  }
  if (value.length > MAX_CHARACTERS) throw misconfigured(place, tooLong(value));
  return value;
};

/** One text or several, without repeats. */
export const texts: Parser<string[]> = (value, place) =>
  Array.isArray(value)
    ? [...new Set(value.map((item) => text(item, place)))]
    : [text(value, place)];

export const callback: Parser<UserFunction> = (value, place) => {
  if (typeof value === 'function') return value as UserFunction;
  throw invalid(place, 'a function', value);
};

export const abortSignal: Parser<AbortSignal> = (value, place) => {
  if (isAbortSignal(value)) return value;
  throw invalid(place, 'an AbortSignal', value);
};

export function oneOf<const T extends string>(...choices: T[]): Parser<T> {
  return (value, place) => {
    if (choices.includes(value as T)) return value as T;
    throw invalid(place, choices.map((choice) => `'${choice}'`).join(' or '), value);
  };
}

/** A fixed value, or a function that gives one for each call. */
export type Dynamic<T> = T | ((self: unknown, args: readonly unknown[]) => T);

/** Checks a fixed value now, and a function's result each time it is called. */
export function dynamic<T>(parse: Parser<T>): Parser<Dynamic<T>> {
  return (value, place) => {
    if (typeof value !== 'function') return parse(value, place);
    // No warnings: what is computed, such as the time until a token expires, may well be small.
    const result = { owner: place.owner, option: `${place.option}()` };
    const compute = (self: unknown, args: readonly unknown[]): T =>
      parse(Reflect.apply(value, self, args), result);
    compute[GIVEN] = value;
    return compute;
  };
}

/** The source text of a class or a function, also of one that `dynamic` has wrapped. */
export function sourceOf(code: unknown): string {
  if (typeof code !== 'function') return '';
  return Function.prototype.toString.call(Reflect.get(code, GIVEN) ?? code);
}

/** A function, whose result is checked each time it is called. */
export function computed<T>(
  parse: Parser<T>,
): Parser<(self: unknown, args: readonly unknown[]) => T> {
  const parseFunction = dynamic(parse);
  return (value, place) => parseFunction(callback(value, place), place) as () => T;
}

export function evaluate<T>(option: Dynamic<T>, self: unknown, args: readonly unknown[]): T {
  return typeof option === 'function'
    ? (option as (s: unknown, a: unknown) => T)(self, args)
    : option;
}
