import { types } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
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

  /** The tables of the rows among the arguments. */
  inArguments(args: readonly unknown[]): Table[] {
    // A request or a connection leads to everything, so of an instance only a row inside counts.
    const objects = objectsIn(args, (it) =>
      isPlain(it) || types.isMap(it) || types.isSet(it) ? fieldsOf(it) : unwrap(it),
    );
    return [...objects].flatMap((object) => {
      const size = Object.keys(object).length;
      const isRow = ({ table, columns }: Likeness): boolean =>
        columns * 2 > Math.min(size, table.columns.length);
      return this.likenessesOf(object).find(isRow)?.table ?? [];
    });
  }

  /** The table of a row that a load returned or awaited, and that none of its names stands for. */
  unread(
    result: unknown,
    awaited: readonly object[],
    names: ReadonlySet<string>,
    except: readonly Table[],
  ): Table | undefined {
    const byKeyAlone = new Map<Table, boolean>();
    const wasRead = ({ table, key: [property] }: Likeness, row: object): boolean => {
      if (except.includes(table)) return true;
      if (!names.has(tableName(table.source))) return false;
      if (!byKeyAlone.has(table)) byKeyAlone.set(table, isReadByKeyAlone(table, names));
      const value = byKeyAlone.get(table) && fieldOf(row, property as string);
      return !value || isNamed(table, value, names);
    };
    // An entity that was queried may refer to one from the identity map, through a getter.
    const related = (object: object): unknown[] =>
      !isPlain(object) && this.rowOf(object) ? Object.values(object) : unwrap(object);
    for (const object of [...objectsIn([result], fieldsOf), ...objectsIn(awaited, related)]) {
      const row = this.rowOf(object);
      const explains = (it: Likeness): boolean => it.columns >= row!.columns && wasRead(it, object);
      if (row && !this.likenessesOf(object).some(explains)) return row.table;
    }
    return undefined;
  }

  private rowOf(object: object): Likeness | undefined {
    // A plain object with an id and a name could be anything.
    const least = isPlain(object) ? 3 : 2;
    return this.likenessesOf(object).find(
      ({ table, columns }) => columns >= Math.max(least, table.columns.length * 0.66),
    );
  }

  /** The best first. */
  private likenessesOf(object: object): Likeness[] {
    if (Array.isArray(object)) return [];
    const properties = Object.keys(object);
    const found = this.likenessesOfShape(properties);
    if (found.length === 0) return found;
    // A reference to a row that was not loaded may have all the properties, with no values.
    const given = properties.filter((name) => (object as Fields)[name] !== undefined);
    return given.length < properties.length ? this.likenessesOfShape(given) : found;
  }

  private likenessesOfShape(properties: readonly string[]): Likeness[] {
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

/** A getter may load a relation, so only those of a row's own properties are called. */
function fieldOf(object: object, name: string): unknown {
  return Object.getOwnPropertyDescriptor(object, name)?.value;
}

function fieldsOf(object: object): unknown[] {
  if (types.isMap(object) || types.isSet(object)) return [...object.values()];
  return Object.keys(object).map((name) => fieldOf(object, name));
}

/** Where a row is in a list, a result of pg, a Sequelize model and a MikroORM reference. */
function unwrap(object: object): unknown[] {
  return ['0', 'rows', 'dataValues', 'entity'].map((name) => fieldOf(object, name));
}

function objectsIn(roots: readonly unknown[], inside: (holder: object) => unknown[]): Set<object> {
  const found = new Set<object>();
  const add = (value: unknown): unknown =>
    isObject(value) && !ArrayBuffer.isView(value) && !types.isDate(value) && found.add(value);
  roots.forEach(add);
  for (const object of found) inside(object).forEach(add);
  return found;
}
