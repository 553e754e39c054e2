import type { Alias } from 'libpg-query';
import type { Column, Table } from './descriptions.js';
import { partsOf } from './parser.js';
import type { Operand } from './statement.js';

/** A value, or with `isList` an array of them. */
export interface Given {
  readonly operand: Operand;
  readonly isList?: boolean;
}

/** A column equals one of some values, or another column. */
export type Equality =
  | { readonly origin: Origin; readonly givens: readonly Given[] }
  | { readonly origin: Origin; readonly other: Origin };

/** One use of a table in a query. */
export class Scan {
  /** The columns that can decide which rows the result has, or that it computes with. */
  readonly deciding = new Set<Column>();
  /** The columns that the result only shows. */
  readonly shown = new Set<Column>();
  /** They hold for every row of this scan that can change the result. */
  readonly equalities: Equality[] = [];
  /** The use that the table's row-level security makes of it. */
  policy: Scan | undefined;
  /** How often one of its columns was marked as deciding. */
  uses = 0;

  constructor(readonly table: Table) {}

  get fields(): Field[] {
    return this.table.columns.map((column) => ({
      name: column.name,
      origin: { scan: this, column },
    }));
  }
}

export interface Origin {
  readonly scan: Scan;
  readonly column: Column;
}

/** A column of a table, a view or a subquery. With an origin, it is a table's column unchanged. */
export interface Field {
  readonly name: string | undefined;
  readonly origin?: Origin;
}

/** The columns of a query, or of one item of its FROM. */
export interface Range {
  readonly alias?: string;
  /** With its schema, if it is a table or a view under its own name. */
  readonly fullName?: string;
  readonly fields: readonly Field[];
  /** Whether it may have more fields, or have them in another order. */
  readonly isUnsure?: boolean;
}

export const UNSURE: Range = { fields: [], isUnsure: true };

export function markDeciding(fields: readonly Field[]): void {
  for (const { origin } of fields) {
    if (!origin) continue;
    origin.scan.deciding.add(origin.column);
    origin.scan.uses++;
  }
}

/** The same names, for values that are no longer a table's own. */
export function computedFrom(range: Range): Range {
  markDeciding(range.fields);
  return { ...range, fields: range.fields.map(({ name }) => ({ name })) };
}

/** `AS p`, or `AS p(a, b)`. */
export function aliased(range: Range, alias: Alias | undefined, otherwise?: string): Range {
  const names = partsOf(alias?.colnames);
  if (names.length > 0 && range.isUnsure) {
    markDeciding(range.fields);
    return { ...UNSURE, alias: alias?.aliasname };
  }
  const fields = range.fields.map((field, at) => ({ ...field, name: names[at] ?? field.name }));
  const fullName = alias ? undefined : range.fullName;
  return { ...range, fields, fullName, alias: alias?.aliasname ?? otherwise };
}

/** What a name may stand for. */
export interface Match {
  readonly fields: readonly Field[];
  /** Whether it is for certain the only one of `fields`. */
  readonly isExact: boolean;
}

/** The columns and the WITH queries that a part of a query can name. */
export class Scope {
  constructor(
    readonly outer?: Scope,
    readonly ranges: readonly Range[] = [],
    readonly subqueries?: ReadonlyMap<string, Range>,
  ) {}

  subquery(name: string): Range | undefined {
    return this.subqueries?.get(name) ?? this.outer?.subquery(name);
  }

  /** The ranges that `*`, `p.*` or `public.post.*` stands for, or such a name of a column. */
  rangesOf(parts: readonly string[]): readonly Range[] {
    const [, alias, schema] = [...parts].reverse();
    if (alias === undefined) return this.ranges;
    const own = this.ranges.filter((it) =>
      schema === undefined ? it.alias === alias : it.fullName === `${schema}.${alias}`,
    );
    return own.length > 0 ? own : (this.outer?.rangesOf(parts) ?? []);
  }

  /** A name that is no column may be a whole row, a system column, or a function of the row. */
  match(parts: readonly string[]): Match {
    const [name = '', alias] = [...parts].reverse();
    const ranges = this.rangesOf(parts);
    const all = ranges.flatMap((range) => range.fields);
    const fields = all.filter((field) => field.name === name);
    if (fields.length > 0) return { fields, isExact: fields.length === 1 };
    if (alias !== undefined || SYSTEM_COLUMN.test(name)) return { fields: all, isExact: false };

    const further = this.outer?.match(parts) ?? { fields: [], isExact: false };
    const row = ranges.filter((range) => range.alias === name).flatMap((range) => range.fields);
    const mayBeHere = ranges.some((it) => it.isUnsure || it.fields.some((field) => !field.name));
    return {
      fields: [...further.fields, ...row],
      isExact: further.isExact && !mayBeHere && row.length === 0,
    };
  }
}

const SYSTEM_COLUMN = /^([xc]m(in|ax)|ctid)$/;
