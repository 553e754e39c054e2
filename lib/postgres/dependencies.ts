import { isSame, printed } from './conditions.js';
import type { Column, Table } from './descriptions.js';
import { ANY_ROW, MAIN, ROWS, rowsName, rowsWith, tableName } from './names.js';
import type { RawRow } from './query.js';
import type { Reading } from './reading.js';
import type { Origin, Scan } from './scope.js';
import { identifier } from './sql-text.js';

/** Each name costs a hit one more stamp to read. Past these limits, coarser names are used. */
const MAX_RETURNED_ROWS = 50;
const MAX_NAMES_BY_COLUMN = 64;
const MAX_PARTS = 6;
const MAX_PARTS_OF_TABLE = 12;

/** The rows with one of these values in a column. */
interface Selection {
  readonly column: Column;
  readonly values: readonly string[];
}

/** Names the rows and columns that one run of a query has read. */
export class Dependencies {
  /** One of these is evicted by any write that can change the result. */
  readonly names: string[];
  /** The tables of which any row counts, each with what would narrow it. */
  readonly wholeTables = new Map<string, string | undefined>();
  /** For each scan, what the rows that matter have in some of its columns. */
  private readonly selections = new Map<Scan, Selection[]>();

  /** `rows` is left out if there were too many to keep. */
  constructor(
    private readonly reading: Reading,
    values: readonly unknown[],
    private readonly rows: readonly RawRow[] | undefined,
    private readonly maxValues: number,
  ) {
    for (const scan of reading.scans) this.selections.set(scan, this.givenFor(scan, values));
    while (reading.scans.some((scan) => this.followJoin(scan)));
    const definitions = Array.from(reading.needs.sources, tableName);
    this.names = [...definitions, ...reading.scans.flatMap((scan) => this.namesOf(scan))];
  }

  private givenFor({ equalities }: Scan, given: readonly unknown[]): Selection[] {
    return equalities.flatMap((equality) => {
      if (!('givens' in equality)) return [];
      const {
        givens,
        origin: { column },
      } = equality;
      const isLoose =
        column.kind === 'text' && givens.some((it) => this.reading.needs.mayBeOfOtherType(it));
      const values = isLoose ? undefined : printed(givens, column.kind!, given);
      return values ? [{ column, values }] : [];
    });
  }

  /** In `comment JOIN post ON post.id = post_id WHERE post.id = 7`, only post 7's comments matter. */
  private followJoin(scan: Scan): boolean {
    const known = this.selections.get(scan)!;
    for (const equality of scan.equalities) {
      const { column } = equality.origin;
      if (!('other' in equality) || known.some((it) => it.column === column)) continue;
      const { other } = equality;
      const values =
        this.selections.get(other.scan)?.find((it) => it.column === other.column)?.values ??
        this.valuesOfSelectedRows(other);
      if (values) return known.push({ column, values }) > 0;
    }
    return false;
  }

  /** If post 7 is in the result, that tells its `author_id`. A change of it evicts post 7. */
  private valuesOfSelectedRows(origin: Origin): string[] | undefined {
    const { scan } = origin;
    const selection = this.uniqueSelectionOf(scan);
    const at = this.placeOf(origin);
    if (!selection || !this.rows || at < 0) return undefined;
    const keyAt = this.placeOf({ scan, column: selection.column }, true);
    if (keyAt < 0 && selection.values.length > 1) return undefined;

    // A null that came by a join, or with no key beside it, may stand for a row that is missing.
    const showsNull = keyAt >= 0 && at === this.placeOf(origin, true);
    const byKey = new Map<string | null | undefined, string | null>();
    for (const row of this.rows) {
      if (row[at] !== null || showsNull)
        byKey.set(keyAt < 0 ? selection.values[0] : row[keyAt], row[at]!);
    }
    const values = selection.values.map((key) => byKey.get(key));
    return values.includes(undefined)
      ? undefined
      : [...new Set(values)].filter((it) => typeof it === 'string');
  }

  /** Where the result shows a column, or else one that is joined to it. */
  private placeOf(origin: Origin, isItself = false): number {
    const { outputs } = this.reading;
    const at = outputs.findIndex((it) => isSame(origin, it.origin));
    if (at >= 0 || isItself) return at;
    return outputs.findIndex(({ origin: shown }) => shown && isJoined(shown, origin));
  }

  private namesOf(scan: Scan): string[] {
    const { table, shown, policy } = scan;
    const selection = this.narrowest(scan);
    if (!selection) this.wholeTables.set(table.source, this.adviceFor(scan));
    const rows = selection ? rowsOf(selection) : [ANY_ROW];
    const deciding = new Set([...scan.deciding, ...(policy?.deciding ?? [])]);
    const used = new Set([...deciding, ...shown]);
    const onlyShown = [...shown].filter((it) => !deciding.has(it) && it.role !== 'key');

    // A list shows a few of many rows. What it only shows matters in those rows alone.
    const isBroad =
      !selection ||
      (!selection.column.isUnique &&
        (this.reading.hasLimit || selection.column.rowsPerValue > MAX_RETURNED_ROWS));
    const returned = isBroad && onlyShown.length > 0 ? this.returnedRows(scan) : undefined;
    const ofAll = returned && partsFor(table, [...deciding], deciding, rows, [ROWS]);
    const names = ofAll
      ? [
          ...namesOf(table, rows, ofAll),
          ...namesOf(table, returned, partsFor(table, onlyShown, used, returned, [])),
        ]
      : namesOf(table, rows, partsFor(table, [...used], used, rows, [ROWS]));
    return [...names, ...table.others.flatMap((it) => [tableName(it), rowsName(it, ANY_ROW)])];
  }

  private narrowest(scan: Scan): Selection | undefined {
    const size = ({ column, values }: Selection): number =>
      values.length * (column.isUnique ? 0.5 : column.rowsPerValue);
    return this.selections
      .get(scan)!
      .filter(({ column, values }) => column.role === 'key' && values.length <= this.maxValues)
      .sort((a, b) => size(a) - size(b))[0];
  }

  /** The rows of a scan that are in the result, by a key that none of them lacks. */
  private returnedRows(scan: Scan): string[] | undefined {
    const keys = scan.table.columns.filter((it) => it.role === 'key' && it.isUnique);
    for (const column of keys) {
      const origin = { scan, column };
      const joined = scan.equalities.flatMap((it) =>
        'other' in it && it.origin.column === column ? [it.other] : [],
      );
      const shownAs = column.isRequired || joined.length > 0 ? [origin, ...joined] : [];
      const at = shownAs.map((it) => this.placeOf(it, true)).find((place) => place >= 0);
      if (at === undefined || !this.rows) continue;
      const values = [...new Set(this.rows.map((row) => row[at]))].filter(
        (it) => typeof it === 'string',
      );
      if (values.length <= Math.min(MAX_RETURNED_ROWS, this.maxValues))
        return rowsOf({ column, values });
    }
    return undefined;
  }

  private adviceFor(scan: Scan): string | undefined {
    const fixed = this.selections.get(scan)!.find((it) => it.column.role !== 'key')?.column;
    const index = fixed && `CREATE INDEX ON ${scan.table.fullName} (${identifier(fixed.name)})`;
    if (index) return `Run ${index}, and then the migration again.`;
    const keys = scan.equalities.flatMap((it) => ('other' in it ? it.other : []));
    const key = keys.find((it) => this.uniqueSelectionOf(it.scan) && this.placeOf(it) < 0);
    return key && `Select ${key.scan.table.name}.${key.column.name} too.`;
  }

  private uniqueSelectionOf(scan: Scan): Selection | undefined {
    return this.selections.get(scan)?.find(({ column }) => column.isUnique);
  }
}

/** Whether `shown` is, in each row of the result that has it, equal to `other`. */
function isJoined(shown: Origin, other: Origin): boolean {
  return shown.scan.equalities.some(
    (it) => 'other' in it && isSame(it.origin, shown) && isSame(it.other, other),
  );
}

function rowsOf({ column, values }: Selection): string[] {
  return values.map((value) => rowsWith(column.name, column.kind!, value));
}

function namesOf({ source }: Table, rows: readonly string[], parts?: readonly string[]): string[] {
  return rows.flatMap(
    (it) => parts?.map((part) => rowsName(source, it, part)) ?? rowsName(source, it),
  );
}

/** The parts of some rows that stand for these columns. Nothing if the whole rows do as well. */
function partsFor(
  table: Table,
  columns: readonly Column[],
  used: ReadonlySet<Column>,
  rows: readonly string[],
  always: readonly string[],
): string[] | undefined {
  const spared = table.columns.filter((it) => it.role !== 'key' && !used.has(it));
  if (spared.length === 0 || columns.some((it) => !it.role)) return undefined;
  const called = (role: Column['role']): string[] =>
    columns.filter((it) => it.role === role).map((it) => it.name);
  const choices = [[...always, ...called('small'), ...called('large')]];
  if (spared.some((it) => it.role === 'small')) choices.push([...always, ...called('small'), MAIN]);
  const most = rows[0] === ANY_ROW ? MAX_PARTS_OF_TABLE : MAX_PARTS;
  return choices.find(
    ({ length }) => length === 1 || (length <= most && length * rows.length <= MAX_NAMES_BY_COLUMN),
  );
}
