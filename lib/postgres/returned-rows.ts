import { types } from 'node:util';
import { Index, isObject } from '../runtime/objects.js';
import type { RawRow } from './query.js';

const NO_ROWS: ReadonlySet<Set<string>> = new Set();

/**
 * The rows that a load's queries gave it. A DTO or a join may look like a row of some other table,
 * but then all its values are in one of these.
 */
export class ReturnedRows {
  /** For each value, the values of each row that has it. Most loads never need this. */
  private index: Index<Set<string>> | undefined;

  /** A row may hold a copy of the values of a `remembered` object, so those never count. */
  constructor(
    private readonly results: readonly (readonly RawRow[])[],
    private readonly remembered: WeakSet<object>,
  ) {}

  /** Whether an object with these values was made from one of the rows. */
  gave(object: object, values: readonly unknown[]): boolean {
    if (this.remembered.has(object)) return false;
    const { byName } = (this.index ??= this.buildIndex());
    const texts = values.map(textOf);
    const [fewest] = texts.map((it) => byName.get(it) ?? NO_ROWS).sort((a, b) => a.size - b.size);
    for (const row of fewest!) if (texts.every((text) => row.has(text))) return true;
    return false;
  }

  private buildIndex(): Index<Set<string>> {
    const index = new Index<Set<string>>();
    for (const cells of this.results.flat()) {
      const row = new Set(cells.flatMap(meaningsOf).map(textOf));
      for (const text of row) index.add(text, row);
    }
    return index;
  }
}

function textOf(value: unknown): string {
  if (types.isDate(value)) return String(value.getTime());
  return isObject(value) ? '[object]' : String(value);
}

/** What a driver may make of a cell: text, a flag, a time, a number, or the values in its JSON. */
function meaningsOf(cell: string | null): unknown[] {
  if (cell === null) return [null];
  if (cell === 't' || cell === 'f') return [cell, cell === 't'];
  if (/^\d{4}-\d\d-\d\d/.test(cell)) return [cell, new Date(cell)];
  const meanings: unknown[] = [cell];
  const collect = (_key: string, part: unknown): void => {
    if (!isObject(part)) meanings.push(part);
  };
  try {
    if (/^[-\d[{]/.test(cell)) JSON.parse(cell, collect);
  } catch {
    // It is only text.
  }
  return meanings;
}
