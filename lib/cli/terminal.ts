import { createInterface } from 'node:readline';
import { isObject } from '../runtime/objects.js';
import { originalOf, storeName } from '../runtime/store-name.js';

export const EXIT = { failed: 1, usage: 2, emptyNamespace: 3 } as const;

/** Ends the command with one line and an exit code. */
export class Failure extends Error {
  constructor(
    message: string,
    readonly exitCode: number = EXIT.failed,
  ) {
    super(message);
  }
}

/** Controls, line separators, lone surrogates, and invisible marks such as bidirectional overrides. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

/** Resolves to false if the reader has gone, as `head` does. */
export async function print(lines: readonly string[]): Promise<boolean> {
  const error = await write(process.stdout, lines);
  if (error && error.code !== 'EPIPE') throw error;
  return !error;
}

export async function note(line: string): Promise<void> {
  await write(process.stderr, [`cache-guard: ${line}`]);
}

export function confirm(question: string): Promise<boolean> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  return new Promise((resolve) => {
    // Ctrl-C and Ctrl-D close it, and leave the cursor on the line of the question.
    const decline = (): void => void write(process.stderr, ['']).then(() => resolve(false));
    prompt.on('close', decline);
    prompt.question(`${printable(question)} [y/N] `, (answer) => {
      resolve(/^y(es)?$/i.test(answer.trim()));
      prompt.off('close', decline).close();
    });
  });
}

/** A name as it is, or as a JSON string if it could be misread, as by this command. */
export function quoted(name: string): string {
  const isPlain = /^(?!["(-]|rediss?:\/\/)\S+$/i.test(name) && printable(name) === name;
  return isPlain ? name : JSON.stringify(name);
}

/** Keys come from users, so every line is escaped: as in JSON, so that JSON keeps its meaning. */
function printable(text: string): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(UNPRINTABLE, (character) => character.split('').map(escape).join(''));
}

function write(
  stream: NodeJS.WriteStream,
  lines: readonly string[],
): Promise<NodeJS.ErrnoException | null | undefined> {
  const text = lines.map((line) => `${printable(line)}\n`).join('');
  return new Promise((resolve) => stream.write(text, resolve));
}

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
