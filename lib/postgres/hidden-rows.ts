import { types } from 'node:util';
import { type Fields, isObject, prototypeOf } from '../runtime/objects.js';
import type { Shape } from './descriptions.js';
import { rowsName, rowsWith, tableName } from './names.js';
import type { ReturnedRows } from './returned-rows.js';
import { isScalar } from './statement.js';

/** A table that an object has the primary key of, and at least one more column. */
interface Likeness {
  readonly table: Shape;
  /** The object's property for each column of the primary key. */
  readonly key: readonly string[];
  /** Its properties that are named as columns are. */
  readonly columns: readonly string[];
}

/** An object that looks like a row of a table, and where it is, as in `result.items[].author`. */
export interface FoundRow {
  readonly table: Shape;
  readonly path: string;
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
  private readonly tables: (readonly [Shape, ReadonlySet<string>])[];
  private readonly shapes = new Map<string, Likeness[]>();

  constructor(tables: readonly Shape[]) {
    this.tables = tables.map((table) => [table, new Set(table.columns.map(plainName))]);
  }

  inArguments(args: readonly unknown[]): FoundRow[] {
    // A request or a connection leads to everything, so of an instance only a row inside counts.
    const objects = objectsIn(
      args.map((value, index) => [`arguments[${index}]`, value]),
      (it) => (isPlain(it) || types.isMap(it) || types.isSet(it) ? fieldsOf(it) : unwrap(it)),
    );
    return [...objects].flatMap(([object, path]) => {
      const size = Object.keys(object).length;
      const isRow = ({ table, columns }: Likeness): boolean =>
        columns.length * 2 > Math.min(size, table.columns.length);
      const alike = this.likenessesOf(object).filter(isRow);
      const type = plainName(String(prototypeOf(object)?.constructor?.name));
      const table = (alike.find((it) => plainName(it.table.name) === type) ?? alike[0])?.table;
      return table ? { table, path: path() } : [];
    });
  }

  /** A row that a load returned or awaited, and that neither its names nor its queries explain. */
  unread(
    results: readonly unknown[],
    awaited: readonly object[],
    names: ReadonlySet<string>,
    returned: ReturnedRows,
    except: readonly FoundRow[],
  ): FoundRow | undefined {
    const tests = new Map<Shape, (id: unknown) => boolean>();
    const wasRead = ({ table, key: [property] }: Likeness, row: object): boolean => {
      if (except.some((it) => it.table === table)) return true;
      if (!tests.has(table)) tests.set(table, testOfIds(table, [...names]));
      return tests.get(table)!(fieldOf(row, property as string));
    };
    const wasReturned = ({ columns }: Likeness, row: object): boolean => {
      const values = columns.map((name) => fieldOf(row, name));
      return returned.gave(row, values);
    };
    const known = new Map<object, Likeness[]>();
    const likenessesOf = (object: object): Likeness[] =>
      known.get(object) ?? known.set(object, this.likenessesOf(object)).get(object)!;
    const unreadIn = (objects: Map<object, () => string>): FoundRow | undefined => {
      for (const [object, path] of objects) {
        const alike = likenessesOf(object);
        const row = rowAmong(alike, object);
        if (!row) continue;
        const asClose = alike.filter(({ columns }) => columns.length >= row.columns.length);
        const isExplained = asClose.some((it) => wasRead(it, object) || wasReturned(it, object));
        if (!isExplained) return { ...row, path: path() };
      }
      return undefined;
    };
    // An entity that was queried may refer to one from the identity map, through a getter.
    const related = (it: object): Named[] =>
      !isPlain(it) && rowAmong(likenessesOf(it), it) ? Object.entries(it) : unwrap(it);
    const ofResults = results.map((value): Named => ['result', value]);
    const ofAwaited = awaited.map((value): Named => ['awaited', value]);
    return unreadIn(objectsIn(ofResults, fieldsOf)) ?? unreadIn(objectsIn(ofAwaited, related));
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
      const columns = [...names].flatMap((name) => fields.get(name) ?? []);
      return columns.length > key.length ? [{ table, key, columns }] : [];
    });
    if (this.shapes.size >= MAX_SHAPES) this.shapes.clear();
    this.shapes.set(
      shape,
      found.sort((a, b) => b.columns.length - a.columns.length),
    );
    return found;
  }
}

function rowAmong(likenesses: readonly Likeness[], object: object): Likeness | undefined {
  // A plain object with an id and a name could be anything.
  const least = isPlain(object) ? 3 : 2;
  return likenesses.find(
    ({ table, columns }) => columns.length >= Math.max(least, table.columns.length * 0.66),
  );
}

/** Tells whether the row with an id is among those that the names stand for. */
function testOfIds(table: Shape, names: readonly string[]): (id: unknown) => boolean {
  const { name, primaryKey, kind } = table;
  // Each tenant's schema has a table of this name.
  const own = names.find((it) => it.startsWith(tableName('')) && it.endsWith(`.${name}`));
  if (!own) return () => false;
  const source = own.slice(tableName('').length);
  const rows = names.filter((it) => it.startsWith(rowsName(source, '')));
  const isByKeyAlone = rows.every((it) => it.startsWith(rowsName(source, `${primaryKey[0]}=`)));
  if (!kind || primaryKey.length > 1 || !isByKeyAlone) return () => true;

  const read = new Set(rows.map((it) => it.replace(/ \[[^=]*\]$/, '')));
  // The application may have turned the id into something else.
  const comparable = { integer: /^\d+$/, uuid: /^[\da-f-]{36}$/, text: /^/ }[kind];
  return (id) =>
    !id ||
    !isScalar(id) ||
    !comparable.test(String(id)) ||
    read.has(rowsName(source, rowsWith(primaryKey[0]!, kind, String(id))));
}

function isPlain(value: object): boolean {
  const prototype = prototypeOf(value);
  return Array.isArray(value) || !prototype || !prototypeOf(prototype);
}

/** A getter may load a relation, so only those of a row's own properties are called. */
function fieldOf(object: object, name: string): unknown {
  return Object.getOwnPropertyDescriptor(object, name)?.value;
}

type Named = readonly [name: string, value: unknown];

function fieldsOf(object: object): Named[] {
  if (types.isMap(object) || types.isSet(object)) return [...object.values()].map((it) => ['', it]);
  return Object.keys(object).map((name) => [name, fieldOf(object, name)]);
}

/** Where a row is in a list, a result of pg, a Sequelize model and a MikroORM reference. */
function unwrap(object: object): Named[] {
  return ['0', 'rows', 'dataValues', 'entity'].map((name) => [name, fieldOf(object, name)]);
}

/** Each with its path. A name that is not a plain word may be data, and is left out of that. */
function objectsIn(roots: Named[], inside: (holder: object) => Named[]): Map<object, () => string> {
  const found = new Map<object, () => string>();
  const isNew = (value: unknown): value is object =>
    isObject(value) && !found.has(value) && !ArrayBuffer.isView(value) && !types.isDate(value);
  for (const [name, value] of roots) if (isNew(value)) found.set(value, () => name);
  for (const [object, path] of found) {
    for (const [name, value] of inside(object)) {
      if (isNew(value))
        found.set(value, () => path() + (/^[a-z_]+$/i.test(name) ? `.${name}` : '[]'));
    }
  }
  return found;
}
