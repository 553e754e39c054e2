import type { Scope } from '../options/scopes.js';
import { storeName } from '../runtime/store-name.js';
import { argumentCount, argumentText } from '../values/default-key.js';

// A call with a default key has a name for each list of arguments that it is longer than:
// `find(7, 'de')` has those of `[]` and `[7]`. For the whole list its key serves, so that an entry
// of one id needs no stamp of its own.

const CALLS = '~calls ';
/** Later arguments are not told apart, so a longer list evicts more than it must. */
const MAX_LEADING = 8;
const MAX_SPELLINGS = 27;

const INTEGER = /^(?:0|-?[1-9]\d{0,39})$/;

/** The one name of each method's calls with one argument. A name that is kept is hashed once. */
const ofMethods = new Map<string, readonly string[]>();

export function isLeadingName(name: string): boolean {
  return name.startsWith(CALLS);
}

/** The names by which a call can be evicted without its last arguments. */
export function leadingNames(
  prefix: string,
  args: readonly unknown[],
  scope: Scope,
): readonly string[] {
  const count = argumentCount(args);
  if (count === 0) return [];
  if (count === 1 && scope === null) {
    if (!ofMethods.has(prefix)) ofMethods.set(prefix, [nameOf(prefix, '', null)]);
    return ofMethods.get(prefix)!;
  }
  const names = [nameOf(prefix, '', scope)];
  let text = '';
  for (let at = 0; at < Math.min(count - 1, MAX_LEADING); at++) {
    // An id is a number in one call and text from a URL in another.
    const value = args[at];
    const isNumber = typeof value === 'number' || typeof value === 'bigint';
    text += `${argumentText(prefix, isNumber ? String(value) : value, at)},`;
    names.push(nameOf(prefix, text, scope));
  }
  return names;
}

/** What reaches every call that begins with `args`: the name of longer calls, and exact calls. */
export function callsBeginningWith(
  prefix: string,
  args: readonly unknown[],
  scope: Scope,
): { name: string; exact: unknown[][] } {
  const given = args.slice(0, argumentCount(args));
  const names = leadingNames(prefix, [...given, null], scope);
  let exact: unknown[][] = [[]];
  for (const value of given) {
    const spellings = spellingsOf(value);
    exact = exact.flatMap((list) => spellings.map((spelling) => [...list, spelling]));
    // The name of a shorter list covers them all.
    if (exact.length > MAX_SPELLINGS) return { name: names.at(-2)!, exact: [] };
  }
  return { name: names.at(-1)!, exact };
}

function nameOf(prefix: string, text: string, scope: Scope): string {
  return CALLS + storeName(`${prefix}(${text}`, scope);
}

function spellingsOf(value: unknown): unknown[] {
  if (typeof value !== 'string' && typeof value !== 'number' && typeof value !== 'bigint') {
    return [value];
  }
  const text = String(value);
  const spellings: unknown[] = [text];
  if (String(Number(text)) === text) spellings.push(Number(text));
  if (INTEGER.test(text) || typeof value === 'bigint') spellings.push(BigInt(text));
  return spellings;
}
