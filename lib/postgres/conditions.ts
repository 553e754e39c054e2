import type { A_Expr, Node, TypeName } from 'libpg-query';
import type { KeyKind } from './names.js';
import { partsOf } from './parser.js';
import type { Equality, Given, Origin } from './scope.js';
import { isScalar, operandOf, valueOf } from './statement.js';

// Finds the equalities that a condition implies. Any other shape gives nothing, so more rows are
// followed than are needed.

/** The table's column that a node is, if it is one. */
type Resolve = (node: Node) => Origin | undefined;

const KINDS = new Map<string, KeyKind>([
  ['int2', 'integer'],
  ['int4', 'integer'],
  ['int8', 'integer'],
  ['uuid', 'uuid'],
  ['text', 'text'],
  ['varchar', 'text'],
]);

export function equalitiesOf(node: Node | undefined, resolve: Resolve): Equality[] {
  if (node && 'A_Expr' in node) return comparison(node.A_Expr, resolve);
  if (!node || !('BoolExpr' in node)) return [];
  const { boolop, args = [] } = node.BoolExpr;
  if (boolop === 'NOT_EXPR') return [];
  const each = args.map((it) => equalitiesOf(it, resolve));
  return boolop === 'AND_EXPR' ? each.flat() : common(each);
}

export function linksBetween(origin?: Origin, other?: Origin): Equality[] {
  const kind = origin?.column.kind;
  if (!kind || kind !== other?.column.kind) return [];
  return [
    { origin, other },
    { origin: other, other: origin },
  ];
}

export function isSame(a: Origin, b: Origin | undefined): boolean {
  return a.scan === b?.scan && a.column === b.column;
}

function comparison({ kind, name, lexpr, rexpr }: A_Expr, resolve: Resolve): Equality[] {
  if (partsOf(name).join('.') !== '=' || !lexpr || !rexpr) return [];
  const [left, right] = [resolve(lexpr), resolve(rexpr)];
  if (kind === 'AEXPR_IN' && 'List' in rexpr) return oneOf(left, rexpr.List.items ?? []);
  if (kind === 'AEXPR_OP_ANY') return oneOf(left, [rexpr], true);
  if (kind !== 'AEXPR_OP') return [];
  return [...linksBetween(left, right), ...oneOf(left, [rexpr]), ...oneOf(right, [lexpr])];
}

function oneOf(origin: Origin | undefined, nodes: readonly Node[], isList = false): Equality[] {
  const kind = origin?.column.kind;
  if (!kind) return [];
  const givens = nodes.flatMap((node) => givensOf(node, kind, isList));
  return givens.every(({ operand }) => operand) ? [{ origin, givens }] : [];
}

function givensOf(node: Node, kind: KeyKind, isList: boolean): Given[] {
  if ('TypeCast' in node && kindOf(node.TypeCast.typeName) === kind) {
    return givensOf(node.TypeCast.arg!, kind, isList);
  }
  if ('A_ArrayExpr' in node && isList) {
    return (node.A_ArrayExpr.elements ?? []).flatMap((it) => givensOf(it, kind, false));
  }
  return [{ operand: operandOf(node), isList }];
}

/** A cast to `varchar(3)` cuts its value. */
function kindOf({ names, typmods }: TypeName = {}): KeyKind | undefined {
  const name = partsOf(names).join('.');
  return typmods ? undefined : KINDS.get(name.replace('pg_catalog.', ''));
}

/** The columns that every choice of an OR limits to some values. */
function common([first = [], ...rest]: Equality[][]): Equality[] {
  return first.flatMap((own) => {
    if (!('givens' in own)) return [];
    const givens = [...own.givens];
    for (const choice of rest) {
      const match = choice.find((it) => 'givens' in it && isSame(it.origin, own.origin));
      if (!match || !('givens' in match)) return [];
      for (const given of match.givens) givens.push(given);
    }
    return [{ ...own, givens }];
  });
}

/** The values as PostgreSQL prints them. Nothing if one of them has a spelling that is not known. */
export function printed(
  givens: readonly Given[],
  kind: KeyKind,
  values: readonly unknown[],
): string[] | undefined {
  const texts = new Set<string>();
  for (const { operand, isList } of givens) {
    const value = valueOf(operand, values);
    for (const item of isList ? itemsOf(value) : [value]) {
      if (item === null) continue;
      const text = isScalar(item) ? PRINT[kind](String(item)) : undefined;
      if (text === undefined) return undefined;
      texts.add(text);
    }
  }
  return [...texts];
}

function itemsOf(list: unknown): unknown[] {
  if (Array.isArray(list)) return list;
  const isSimple = typeof list === 'string' && /^\{[\w,-]+\}$/.test(list);
  return isSimple ? list.slice(1, -1).split(',') : [undefined];
}

const PRINT: Record<KeyKind, (text: string) => string | undefined> = {
  integer: (text) => (/^\s*[+-]?\d+\s*$/.test(text) ? String(BigInt(text)) : undefined),
  uuid: (text) =>
    /^(.{8})(.{4})(.{4})(.{4})(.{12})$/
      .exec(text.replace(/[{}-]/g, '').toLowerCase())
      ?.slice(1)
      .join('-'),
  text: (text) => text,
};
