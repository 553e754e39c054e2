import type { Table } from './catalog.js';
import { ANY_ROW, MAIN, ROWS, rowsName, rowsWith, tableName } from './names.js';
import type { Reading, Scan } from './plan.js';
import { identifier } from './sql-text.js';

/** Each name costs a hit one more stamp to read. Past these limits, coarser names are used. */
const MAX_JOINED_VALUES = 16;
const MAX_NAMES_BY_COLUMN = 36;
const MAX_COLUMNS_APART = 4;

/** The rows of a scan that matter: those with one of these values in a key column. */
interface Selection {
  readonly column: string;
  readonly values: readonly string[];
}

/** Runs a query where the application's own ran, and gives its first column. */
export type LookUp = (sql: string, values: unknown[]) => Promise<(string | null)[]>;

/** The names, one of which is evicted by any write that can change the query's result. */
export async function dependenciesOf(
  { scans, uses }: Reading,
  lookUp: LookUp,
  maxRows: number,
): Promise<string[]> {
  const selections = new Map<Scan, Selection>();
  for (const scan of scans) {
    const selection = selectionOf(scan, maxRows);
    if (selection) selections.set(scan, selection);
  }
  // A map's loop also visits what is added meanwhile, so a chain of joins is followed to its end.
  for (const [known, selection] of selections) {
    for (const scan of scans) {
      const joined = !selections.has(scan) && (await join(scan, known, selection, lookUp));
      if (joined) selections.set(scan, joined);
    }
  }
  return scans.flatMap((scan) => namesOf(scan.table, selections.get(scan), uses));
}

function selectionOf({ table, equalities }: Scan, maxRows: number): Selection | undefined {
  const choices = equalities.flatMap((equality) => {
    const column = equality.column.name;
    const fits = 'values' in equality && table.keys.get(column) === equality.kind;
    return fits && equality.values.length <= maxRows ? [{ column, values: equality.values }] : [];
  });
  return choices.find(({ column }) => column === table.primaryKey.at(-1)) ?? choices[0];
}

/**
 * In `post JOIN author ON author.id = post.author_id WHERE post.id = 7`, only post 7's author
 * matters. The look-up runs after the query, but a write between the two evicts post 7.
 */
async function join(
  scan: Scan,
  known: Scan,
  selection: Selection,
  lookUp: LookUp,
): Promise<Selection | undefined> {
  if (known.isMerged) return undefined;
  for (const equality of scan.equalities) {
    if (!('other' in equality) || equality.other.alias !== known.alias) continue;
    const [column, other] = [equality.column.name, equality.other.name];
    const kind = scan.table.keys.get(column);
    if (!kind || kind !== known.table.keys.get(other)) continue;
    if (other === selection.column) return { column, values: selection.values };
    const sql =
      `SELECT ${identifier(other)}::text FROM ${identifier(known.schema)}.${identifier(known.name)} ` +
      `WHERE ${identifier(selection.column)} = ANY ($1::${typeOf(known.table, selection)}[]) LIMIT 201`;
    const rows = await lookUp(sql, [selection.values]).catch(() => undefined);
    const values = [...new Set(rows)].filter((value) => value !== null);
    if (rows && rows.length <= 200 && values.length <= MAX_JOINED_VALUES) return { column, values };
  }
  return undefined;
}

function typeOf(table: Table, { column }: Selection): string {
  const kind = table.keys.get(column);
  return kind === 'integer' ? 'bigint' : String(kind);
}

function namesOf(table: Table, selection: Selection | undefined, uses: Reading['uses']): string[] {
  const { source, keys, small: apart, large, columns } = table;
  const main = [...large, ...keys.keys()];
  const kind = selection && keys.get(selection.column);
  const rows = kind
    ? selection.values.map((it) => rowsWith(selection.column, kind, it))
    : [ANY_ROW];
  const parts = [ROWS, MAIN, ...apart.filter(uses)];
  // The trigger does not compare a column that was added after the table was watched.
  const usesNew = columns.some((it) => uses(it) && !main.includes(it) && !apart.includes(it));
  const isByColumn =
    !usesNew &&
    parts.length <= Math.min(apart.length + 1, MAX_COLUMNS_APART + 2) &&
    (parts.length === 2 || parts.length * rows.length <= MAX_NAMES_BY_COLUMN);
  const each = isByColumn ? parts : [undefined];
  return [
    tableName(source),
    ...rows.flatMap((it) => each.map((part) => rowsName(source, it, part))),
  ];
}
