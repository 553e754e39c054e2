import type { KeyKind } from './names.js';
import { is, isName, type Token } from './sql-text.js';

// Reads conditions as EXPLAIN VERBOSE prints them: each operation in brackets, and each column
// with its table's alias. Any other shape gives nothing, so the whole table is followed.

export interface Column {
  readonly alias: string;
  readonly name: string;
}

/** A column equals one of some values, or another column. */
export type Equality =
  | { readonly column: Column; readonly kind: KeyKind; readonly values: readonly string[] }
  | { readonly column: Column; readonly other: Column };

type Tokens = readonly Token[];

const KINDS = new Map<string, KeyKind>([
  ['smallint', 'integer'],
  ['integer', 'integer'],
  ['bigint', 'integer'],
  ['uuid', 'uuid'],
  ['text', 'text'],
]);

/** The equalities that hold for every row that meets the condition. */
export function equalitiesOf(condition: Tokens): Equality[] {
  const tokens = unwrap(condition);
  const choices = split(tokens, 'or');
  if (choices.length > 1) return common(choices.map(equalitiesOf));
  const parts = split(tokens, 'and');
  if (parts.length > 1) return parts.flatMap(equalitiesOf);
  const [left, right, extra] = split(tokens, '=');
  if (!left || !right || extra) return [];
  return [...equality(left, right), ...equality(right, left)];
}

function equality(left: Tokens, right: Tokens): Equality[] {
  const [column, other] = [columnOf(left), columnOf(right)];
  if (!column) return [];
  if (other) return [{ column, other }];
  const constant = is(right[0], 'any') ? listOf(unwrap(right.slice(1))) : valueOf(right);
  return constant ? [{ column, ...constant }] : [];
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

/** `p.id`, or `(p.slug)::text` as a `varchar` is compared. */
function columnOf(tokens: Tokens): Column | undefined {
  const isCast = tokens.length === 7 && is(tokens[5], '::') && is(tokens[6], 'text');
  const [alias, dot, name, extra] = isCast ? unwrap(tokens.slice(0, 5)) : tokens;
  if (!isName(alias) || !is(dot, '.') || !isName(name) || extra) return undefined;
  return { alias: alias.text, name: name.text };
}

type Constant = { kind: KeyKind; values: string[] } | undefined;

function valueOf(tokens: Tokens): Constant {
  const [value, , type] = tokens;
  if (tokens.length === 1 && value?.kind === 'number' && /^\d+$/.test(value.text)) {
    return { kind: 'integer', values: [value.text] };
  }
  const kind = tokens.length === 3 && type?.kind === 'word' && KINDS.get(type.text);
  // How a backslash is printed depends on a setting of the session.
  if (!kind || value?.kind !== 'string' || value.text.includes('\\')) return undefined;
  return is(tokens[1], '::') ? { kind, values: [value.text] } : undefined;
}

/** `'{1,2}'::integer[]`. */
function listOf(tokens: Tokens): Constant {
  const isArray = tokens.length === 5 && is(tokens[3], '[') && is(tokens[4], ']');
  const array = isArray ? valueOf(tokens.slice(0, 3)) : undefined;
  if (!array?.values[0]?.startsWith('{')) return undefined;
  const items = [...array.values[0].matchAll(/"([^"]*)"|[^{},"]+/g)];
  const values = items.filter(([item]) => item !== 'NULL').map(([item, quoted]) => quoted ?? item);
  return { kind: array.kind, values };
}

function depthChange(token: Token): number {
  const opens = is(token, '(') || is(token, '[') || is(token, 'case');
  return opens ? 1 : is(token, ')') || is(token, ']') || is(token, 'end') ? -1 : 0;
}

/** Takes off the brackets that enclose everything. */
function unwrap(tokens: Tokens): Tokens {
  let depth = 0;
  const closes = tokens.findIndex((token) => (depth += depthChange(token)) === 0);
  return is(tokens[0], '(') && closes === tokens.length - 1 ? unwrap(tokens.slice(1, -1)) : tokens;
}

function split(tokens: Tokens, separator: string): Token[][] {
  const parts: Token[][] = [[]];
  let depth = 0;
  for (const token of tokens) {
    depth += depthChange(token);
    if (depth === 0 && is(token, separator)) parts.push([]);
    else parts.at(-1)?.push(token);
  }
  return parts;
}
