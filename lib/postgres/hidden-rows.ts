import { types } from 'node:util';
import { isObject, prototypeOf } from '../runtime/objects.js';
import type { Table } from './catalog.js';
import { MAIN, rowsName, rowsWith, tableName } from './names.js';

/** A table that an object has the primary key of, and at least one more column. */
interface Likeness {
  readonly table: Table;
  /** The object's property for each column of the primary key. */
  readonly key: readonly string[];
  readonly columns: number;
}

/** So that `author_id`, `authorId` and `author` are one. */
const plainName = (name: string): string =>
  name
    .replace(/(?<=.)(_id|Id|ID)$/, '')
    .replaceAll('_', '')
    .toLowerCase();

const MAX_SHAPES = 1_000;

/**
 * Finds rows that reach a load without a query: as an argument, or from an ORM's identity map or a
 * DataLoader's memory. Only their shape gives them away, so this can refuse a result, and never
 * decides what it depends on.
 */
export class HiddenRows {
  private readonly tables: (readonly [Table, ReadonlySet<string>])[];
  private readonly shapes = new Map<string, Likeness[]>();

  constructor(tables: Iterable<Table>) {
    const distinct = new Map(Array.from(tables, (table) => [table.source, table]));
    this.tables = [...distinct.values()].map((it) => [it, new Set(it.columns.map(plainName))]);
  }

  /** The table of a row among the arguments. */
  inArguments(args: readonly unknown[]): Table | undefined {
    // A request or a connection leads to everything, so of an instance only the fields count.
    const enters = (holder: object, name: string): boolean =>
      isPlain(holder) || name === 'dataValues';
    for (const object of objectsIn(args, enters)) {
      const size = Object.keys(object).length;
      const isRow = ({ table, columns }: Likeness): boolean =>
        columns * 2 > Math.min(size, table.columns.length);
      const likeness = this.likenessesOf(object).find(isRow);
      if (likeness) return likeness.table;
    }
    return undefined;
  }

  /** The table of a row in the result that none of the names stands for. */
  inResult(result: unknown, names: ReadonlySet<string>): Table | undefined {
    const byKeyAlone = new Map<Table, boolean>();
    const wasRead = ({ table, key: [property] }: Likeness, row: object): boolean => {
      if (!names.has(tableName(table.source))) return false;
      if (!byKeyAlone.has(table)) byKeyAlone.set(table, isReadByKeyAlone(table, names));
      const value = byKeyAlone.get(table) && fieldOf(row, property as string);
      return !value || isNamed(table, value, names);
    };
    for (const object of objectsIn([result], () => true)) {
      const all = this.likenessesOf(object);
      // A plain object with an id and a name could be anything.
      const least = isPlain(object) ? 3 : 2;
      const row = all.find(
        ({ table, columns }) => columns >= Math.max(least, table.columns.length * 0.66),
      );
      if (row && !all.some((it) => it.columns >= row.columns && wasRead(it, object)))
        return row.table;
    }
    return undefined;
  }

  /** The best first. */
  private likenessesOf(object: object): Likeness[] {
    if (Array.isArray(object)) return [];
    const properties = Object.keys(object);
    const shape = properties.join();
    let found = this.shapes.get(shape);
    if (found) return found;
    const fields = new Map(properties.map((property) => [plainName(property), property]));
    found = this.tables.flatMap(([table, names]) => {
      const key = table.primaryKey.flatMap((column) => fields.get(plainName(column)) ?? []);
      if (key.length === 0 || key.length < table.primaryKey.length) return [];
      const columns = [...names].filter((name) => fields.has(name)).length;
      return columns > key.length ? [{ table, key, columns }] : [];
    });
    if (this.shapes.size >= MAX_SHAPES) this.shapes.clear();
    this.shapes.set(
      shape,
      found.sort((a, b) => b.columns - a.columns),
    );
    return found;
  }
}

function isReadByKeyAlone(
  { source, primaryKey, keys }: Table,
  names: ReadonlySet<string>,
): boolean {
  const [column = ''] = primaryKey;
  if (primaryKey.length > 1 || !keys.has(column)) return false;
  const [rows, byKey] = [rowsName(source, ''), rowsName(source, `${column}=`)];
  return [...names].every((name) => !name.startsWith(rows) || name.startsWith(byKey));
}

function isNamed(table: Table, value: unknown, names: ReadonlySet<string>): boolean {
  const [column = ''] = table.primaryKey;
  const kind = table.keys.get(column);
  // The application may have turned the id into something else.
  const isComparable = kind === 'integer' ? /^\d+$/ : kind === 'uuid' ? /^[\da-f-]{36}$/ : /^/;
  if (!kind || isObject(value) || !isComparable.test(String(value))) return true;
  const rows = rowsWith(column, kind, String(value));
  return [undefined, MAIN].some((part) => names.has(rowsName(table.source, rows, part)));
}

function isPlain(value: object): boolean {
  const prototype = prototypeOf(value);
  return Array.isArray(value) || !prototype || !prototypeOf(prototype);
}

/** A getter may load a relation, so none is called. */
function fieldOf(object: object, name: string): unknown {
  return Object.getOwnPropertyDescriptor(object, name)?.value;
}

function objectsIn(
  roots: readonly unknown[],
  enters: (holder: object, name: string) => boolean,
): Set<object> {
  const found = new Set<object>();
  const add = (value: unknown): unknown =>
    isObject(value) && !ArrayBuffer.isView(value) && !types.isDate(value) && found.add(value);
  roots.forEach(add);
  for (const object of found) {
    if (types.isMap(object) || types.isSet(object)) object.forEach((value) => add(value));
    for (const name of Object.keys(object)) if (enters(object, name)) add(fieldOf(object, name));
  }
  return found;
}
