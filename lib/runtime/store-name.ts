import { createHash } from 'node:crypto';
import { CacheConfigError } from '../errors.js';

/** The most text that a name is made of. To hash more would block the process for too long. */
export const MAX_CHARACTERS = 50_000_000;
const LONGEST_NAME = 256;
const ESCAPE = '~';

/**
 * The name under which a key, a tag or a lock is stored: the text itself wherever that is safe.
 *
 * A leading `}` would empty Redis Cluster's hash tag and part an entry from its lock, and UTF-8
 * makes all lone surrogates alike. Those are escaped, as are keys with a scope or a session. Long
 * names are hashed.
 */
export function storeName(text: string, scope: string | null = null, session?: object): string {
  const isPlain = scope === null && !session && text[0] !== ESCAPE && text[0] !== '}';
  if (isPlain && text.length <= LONGEST_NAME && text.isWellFormed()) return text;
  if (scope !== null && scope.length > MAX_CHARACTERS) {
    throw new CacheConfigError(`The scope ${tooLong(scope)}`);
  }
  const json = JSON.stringify(session ? [scope, text, Object.entries(session)] : [scope, text]);
  return ESCAPE + (json.length <= LONGEST_NAME ? json : digest(json));
}

/** Begins the name of a key, among the names that can be evicted. No tag's name begins so. */
const KEY = '~key ';

export function nameOfKey(id: string): string {
  return KEY + id;
}

/** The id of the entry, if this is the name of a key. */
export function idInName(name: string): string | undefined {
  return name.startsWith(KEY) ? name.slice(KEY.length) : undefined;
}

/** The library's own names begin with `~` and a word. */
export function isTagName(name: string): boolean {
  return !/^~[a-z]/.test(name);
}

/** Whether it is a table or a row: a name that a follower evicts, and not the application. */
export function isFollowedName(name: string): boolean {
  return /^~(?!key |calls )[a-z]/.test(name);
}

/** What a name was made from. Nothing if it is a hash, or no name of this library's. */
export function originalOf(name: string): { text: string; scope: string | null } | undefined {
  if (name[0] !== ESCAPE) return { text: name, scope: null };
  try {
    const [scope, text] = JSON.parse(name.slice(1)) as [string | null, string];
    const isName = typeof text === 'string' && storeName(text, scope) === name;
    return isName ? { text, scope } : undefined;
  } catch {
    return undefined;
  }
}

/** Ends a sentence about a text that is over the limit, without showing any of it. */
export function tooLong({ length }: string): string {
  return `has ${length} characters, over the limit of ${MAX_CHARACTERS}. Use an id or a hash of it.`;
}

export function digest(text: string): string {
  return `#${createHash('sha256').update(text).digest('base64url')}`;
}
