import { createHash } from 'node:crypto';

// The names that tie a write to the entries that read what it changed:
//
//   ~pg all                         every entry: changes were lost, or a shared definition changed
//   ~pg public.post                 every entry that read the table: TRUNCATE, or very many rows
//   ~pg public.post *               any change to any row
//   ~pg public.post id=7            any change to the rows with this value, before or after it
//   ~pg public.post id=7 [rows]     which such rows exist, and their key columns
//   ~pg public.post id=7 [views]    one other column of those rows
//   ~pg public.post id=7 [main]     any of those that is not a number, a time or a flag
//
// Two things that get one name only evict each other needlessly.

const PREFIX = '~pg ';

/** In the outbox these two stand where a table's source does, which always has a dot. */
export const [ALL_SOURCES, DEFINITIONS] = ['all', 'catalog'] as const;
/** Every followed entry has it. */
export const ROOT = tableName(ALL_SOURCES);
/** No entry has it. It is evicted when a definition has changed, before the entries that used it. */
export const CATALOG = tableName(DEFINITIONS);
export const ANY_ROW = '*';
export const ROWS = 'rows';
export const MAIN = 'main';

export type KeyKind = 'integer' | 'uuid' | 'text';

export function tableName(source: string): string {
  return PREFIX + source;
}

export function rowsName(source: string, rows: string, part?: string): string {
  return `${PREFIX}${source} ${rows}${part === undefined ? '' : ` [${part}]`}`;
}

/** The rows with a value in a key column. Give the value as PostgreSQL prints it. */
export function rowsWith(column: string, kind: KeyKind, value: string): string {
  if (kind === 'integer') return `${column}=${value}`;
  return `${column}=${createHash('sha256').update(value).digest('hex').slice(0, 16)}`;
}

/** What changes to rows evict. Nothing if some other version's trigger has noted one of them. */
export function namesOf(source: string, changes: Iterable<string>): string[] | undefined {
  try {
    return [...changes].flatMap((change) => {
      const [keys, small, large] = JSON.parse(change) as [(string | null)[], string[], string[]];
      const parts = [undefined, ...small, ...large, ...(large.length > 0 ? [MAIN] : [])];
      const rows = [...new Set([ANY_ROW, ...keys])].filter((it) => it !== null);
      return rows.flatMap((it) => parts.map((part) => rowsName(source, it, part)));
    });
  } catch {
    return undefined;
  }
}

/** What the eviction of a name means, without any value. Nothing if it is not one of these names. */
export function causeOf(name: string): string | undefined {
  if (!name.startsWith(PREFIX)) return undefined;
  if (name === ROOT) return 'everything';
  const [, source, part] = /^~pg (.+) (?:\*|\S*=-?[\da-f]+)(?: \[(.*)\])?$/s.exec(name) ?? [];
  if (!source) return `${name.slice(PREFIX.length)} (as a whole)`;
  if (part === ROWS) return `${source} (rows added or removed)`;
  return part === undefined || part === MAIN ? `${source} (rows changed)` : `${source}.${part}`;
}
