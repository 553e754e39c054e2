import type { Node, TypeCast } from 'libpg-query';
import type { KeyKind } from './names.js';
import { parse, partsOf, remembering } from './parser.js';

// Reads conditions as EXPLAIN VERBOSE prints them, each column with its table's alias. Any other
// shape gives nothing, so the whole table is followed.

export interface Column {
  readonly alias: string;
  readonly name: string;
}

/** A column equals one of some values, or another column. */
export type Equality =
  | { readonly column: Column; readonly kind: KeyKind; readonly values: readonly string[] }
  | { readonly column: Column; readonly other: Column };

const KINDS = new Map<string, KeyKind>([
  ['pg_catalog.int2', 'integer'],
  ['pg_catalog.int4', 'integer'],
  ['pg_catalog.int8', 'integer'],
  ['uuid', 'uuid'],
  ['text', 'text'],
]);

/** How a plan refers to a subquery, which is not SQL. A word takes its place. */
const SUBPLAN = /(EXISTS|ARRAY|CTE)?\(((alternatives:|hashed|rescan|or) |(Sub|Init)Plan \w+ ?)+\)/g;
const STAND_IN = 'a_subplan';

/** The equalities that hold for every row that meets the condition. */
export const equalitiesOf = remembering((condition): Equality[] => {
  if (!condition.includes(' = ')) return [];
  const sql = condition
    .replace(SUBPLAN, `(${STAND_IN})`)
    .replace(/\((ANY|ALL|ROWCOMPARE) \(/g, `(${STAND_IN}(`);
  try {
    const [select] = parse(`SELECT WHERE ${sql}`);
    return select && 'SelectStmt' in select ? impliedBy(select.SelectStmt.whereClause!) : [];
  } catch {
    return [];
  }
});

function impliedBy(node: Node): Equality[] {
  if ('BoolExpr' in node) {
    const { boolop, args = [] } = node.BoolExpr;
    if (boolop === 'AND_EXPR') return args.flatMap(impliedBy);
    return boolop === 'OR_EXPR' ? common(args.map(impliedBy)) : [];
  }
  if (!('A_Expr' in node)) return [];
  const { kind, name, lexpr, rexpr } = node.A_Expr;
  if (partsOf(name).join('.') !== '=' || !lexpr || !rexpr) return [];
  if (kind === 'AEXPR_OP_ANY') return equality(lexpr, listOf(rexpr));
  if (kind !== 'AEXPR_OP') return [];
  return [...equality(lexpr, operandOf(rexpr)), ...equality(rexpr, operandOf(lexpr))];
}

type Constant = { kind: KeyKind; values: string[] };

function equality(left: Node, right: Constant | { other: Column } | undefined): Equality[] {
  const column = columnOf(left);
  return column && right ? [{ column, ...right }] : [];
}

/** The columns that every choice of an OR limits to some values. */
function common([first = [], ...rest]: Equality[][]): Equality[] {
  return first.flatMap((own) => {
    if (!('values' in own)) return [];
    const values = [...own.values];
    for (const choice of rest) {
      const match = choice.find(
        (it) => 'values' in it && it.kind === own.kind && isSame(it.column, own.column),
      );
      if (!match || !('values' in match)) return [];
      for (const value of match.values) values.push(value);
    }
    return [{ ...own, values }];
  });
}

function isSame(a: Column, b: Column): boolean {
  return a.alias === b.alias && a.name === b.name;
}

function operandOf(node: Node): Constant | { other: Column } | undefined {
  const other = columnOf(node);
  if (other) return { other };
  if ('TypeCast' in node) return constantOf(node.TypeCast);
  const integer = 'A_Const' in node && node.A_Const.ival;
  return integer ? { kind: 'integer', values: [String(integer.ival ?? 0)] } : undefined;
}

/** `p.id`, or `(p.slug)::text` as a `varchar` is compared. */
function columnOf(node: Node): Column | undefined {
  const bare = 'TypeCast' in node && kindOf(node.TypeCast) === 'text' ? node.TypeCast.arg! : node;
  const [alias, name, extra] = 'ColumnRef' in bare ? partsOf(bare.ColumnRef.fields) : [];
  return alias && name && !extra ? { alias, name } : undefined;
}

function kindOf({ typeName }: TypeCast): KeyKind | undefined {
  return KINDS.get(partsOf(typeName?.names).join('.'));
}

function constantOf(cast: TypeCast): Constant | undefined {
  const kind = kindOf(cast);
  const text = cast.arg && 'A_Const' in cast.arg ? cast.arg.A_Const.sval?.sval : undefined;
  // How a backslash is printed depends on a setting of the session.
  if (!kind || text === undefined || text.includes('\\') || text.includes(STAND_IN))
    return undefined;
  return { kind, values: [text] };
}

/** `'{1,2}'::integer[]`. */
function listOf(node: Node): Constant | undefined {
  const array = 'TypeCast' in node ? constantOf(node.TypeCast) : undefined;
  if (!array?.values[0]?.startsWith('{')) return undefined;
  const items = [...array.values[0].matchAll(/"([^"]*)"|[^{},"]+/g)];
  const values = items.filter(([item]) => item !== 'NULL').map(([item, quoted]) => quoted ?? item);
  return { kind: array.kind, values };
}
