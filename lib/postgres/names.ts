import { createHash } from 'node:crypto';

// The names that tie a write to the entries that read what it changed:
//
//   ~pg database                    every entry: a change of schema, or changes that were lost
//   ~pg public.post                 every entry that read the table: TRUNCATE, or very many rows
//   ~pg public.post *               any row
//   ~pg public.post id=7            the rows with this value, before or after the write
//   ~pg public.post id=7 [views]    one column of those rows
//   ~pg public.post id=7 [main]     their other columns, and whether they exist
//
// Two things that get one name only evict each other needlessly.

const PREFIX = '~pg ';

export const DATABASE = `${PREFIX}database`;
export const ANY_ROW = '*';
export const MAIN = 'main';

export type KeyKind = 'integer' | 'uuid' | 'text';

/** A table and what its trigger noted of rows, or `null` for the whole table. */
export type TableChanges = readonly [source: string, changes: Iterable<string> | null];

export function tableName(source: string): string {
  return PREFIX + source;
}

export function rowsName(source: string, rows: string, part?: string): string {
  return `${PREFIX}${source} ${rows}${part === undefined ? '' : ` [${part}]`}`;
}

/** The rows with a value in a key column, spelt as the trigger spells them. */
export function rowsWith(column: string, kind: KeyKind, value: string): string {
  if (kind !== 'text') return `${column}=${value}`;
  return `${column}=${createHash('sha256').update(value).digest('hex').slice(0, 16)}`;
}

/** What a write evicts. */
export function namesOf(tables: Iterable<TableChanges>): Set<string> {
  const names = new Set<string>();
  for (const [source, changes] of tables) {
    if (!changes) names.add(tableName(source));
    for (const change of changes ?? []) {
      const [parts, keys] = JSON.parse(change) as [(string | null)[], (string | null)[]];
      for (const rows of [ANY_ROW, ...keys]) {
        if (rows === null) continue;
        names.add(rowsName(source, rows));
        for (const part of parts) if (part !== null) names.add(rowsName(source, rows, part));
      }
    }
  }
  return names;
}
