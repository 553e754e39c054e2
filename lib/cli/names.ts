import { isObject } from '../runtime/objects.js';
import { originalOf, storeName } from '../runtime/store-name.js';
import { quoted } from './terminal.js';

/** A key or a tag. Of a long one, Redis holds only the hash. */
export type Name =
  { readonly key: string; readonly scope: string | null } | { readonly hash: string };

const HASH = /^~#[\w-]{43}$/;
const HASH_LINE = /^\(a long key, stored as (\S+)\)$/;
const TEXT = String.raw`("(?:[^"\\]|\\.)*"|[^\s"]\S*)`;
const KEY_LINE = new RegExp(String.raw`^${TEXT}(?: +\(scope ${TEXT}\))?$`);

export function nameOf(stored: string): Name {
  const original = originalOf(stored);
  return original ? { key: original.text, scope: original.scope } : { hash: stored };
}

export function storedAs(name: Name): string {
  return 'hash' in name ? name.hash : storeName(name.key, name.scope);
}

/** A line of `keys`. */
export function formatName(name: Name): string {
  if ('hash' in name) return `(a long key, stored as ${name.hash})`;
  const { key, scope } = name;
  return scope === null ? quoted(key) : `${quoted(key)}  (scope ${quoted(scope)})`;
}

/**
 * What an argument may mean: first the name that this command prints so, and then its own text.
 * Any text can be a key, so the second is never ruled out.
 */
export function meaningsOf(argument: string, scope: string | null): Name[] {
  const literal = { key: argument, scope };
  const printed = parseLine(argument, scope);
  return printed && storedAs(printed) !== storedAs(literal) ? [printed, literal] : [literal];
}

/** An argument of a method. Numbers stay text, which finds them too and loses no digits. */
export function argumentIn(text: string): unknown {
  const parsed = parseJson(text);
  return parsed === undefined || typeof parsed === 'number' ? text : parsed;
}

function parseLine(line: string, givenScope: string | null): Name | undefined {
  const row = parseJson(line);
  if (isObject(row) && typeof row.key === 'string') {
    const { key, scope } = row;
    if (scope === null || typeof scope === 'string') return { key, scope };
  }
  const hash = isObject(row) ? row.hash : (HASH_LINE.exec(line)?.[1] ?? line);
  if (typeof hash === 'string' && HASH.test(hash)) return { hash };

  const [, key, scope] = KEY_LINE.exec(line) ?? [];
  if (key === undefined) return undefined;
  return { key: unquoted(key), scope: scope === undefined ? givenScope : unquoted(scope) };
}

function unquoted(text: string): string {
  const parsed = parseJson(text);
  return typeof parsed === 'string' ? parsed : text;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
