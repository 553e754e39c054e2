import type { Catalog, Table } from './catalog.js';
import { type Equality, equalitiesOf } from './conditions.js';
import { CAUSES, Unfollowable } from './refusals.js';
import { is, isName, outline, type Token, tokenize } from './sql-text.js';

/** A node of `EXPLAIN (VERBOSE, FORMAT JSON)`. */
export interface PlanNode {
  readonly 'Node Type': string;
  readonly Plans?: readonly PlanNode[];
  readonly Schema?: string;
  readonly 'Relation Name'?: string;
  readonly Alias?: string;
  readonly [property: string]: unknown;
}

/** One use of a table in a query. */
export interface Scan {
  readonly table: Table;
  readonly schema: string;
  readonly name: string;
  readonly alias: string;
  /** Whether a union mixes its rows with others, which the plan may then call by its alias. */
  readonly isMerged: boolean;
  /** They hold for every row of this scan that can change the result. */
  readonly equalities: Equality[];
}

/** What a query read. */
export interface Reading {
  readonly scans: readonly Scan[];
  /** Whether it may have used a column of this name. */
  readonly uses: (column: string) => boolean;
}

const REFUSED_NODES: Record<string, (() => string) | undefined> = {
  ModifyTable: CAUSES.write,
  LockRows: CAUSES.write,
  'Foreign Scan': CAUSES.foreign,
  'Custom Scan': CAUSES.foreign,
  'Sample Scan': CAUSES.sample,
};

/** ORMs look types up on each new connection, in whichever load happens to open it. */
const TYPE_TABLES = new Set(['pg_type', 'pg_range', 'pg_namespace', 'pg_enum']);

/** A scan below one of these lists all its columns, and the node itself those that are used. */
const PROJECTING = new Set(['Nested Loop', 'Hash Join', 'Merge Join', 'Aggregate', 'Group']);

const MERGING = /Append|SetOp|Union/;

const SESSION_WORD =
  /^(current_(date|time|timestamp|user|role|schema|catalog)|localtime(stamp)?|(session_|system_)?user)$/;
const RELATIVE_TIME = /^\s*(now|today|tomorrow|yesterday)\b[\s\d:.+-]*$/i;
const SYSTEM_COLUMNS = ['xmin', 'xmax', 'cmin', 'cmax', 'ctid'];

/** Ways to use a column that neither the plan nor the column's name in the text would show. */
const HIDES_COLUMNS = new RegExp(
  [
    /\bnatural\b/,
    /\b(limit|offset|fetch first|fetch next) (?!\? |\?$|all\b)/,
    // New names for the columns of a subquery or a CTE.
    /\) (as )?(?!(and|or|not|in|on|over|filter|where|from|join|as|select|then|else|when|having|using)\b)\w+ \( \w+( , \w+)* \)/,
    /\w+ \( \w+( , \w+)* \) as (not )?(materialized )?\(/,
  ]
    .map(({ source }) => source)
    .join('|'),
);

/** The plan does not show the left side of such a test. */
const TESTS_SUBQUERY = /(\b(in|any|all|some)|\) [<>=!]+)( \()+ (select|with|values|table)\b/;

/** The keywords that may stand between a table's name and a bracket. */
const AFTER_TABLE =
  /^(where|on|using|join|in|and|or|as|union|except|intersect|having|from|limit|offset)$/;

/** Nothing if the query only looks types up. Throws `Unfollowable`. */
export function readPlan(
  { text: sql, values = [] }: { text: string; values: unknown[] | undefined },
  root: PlanNode,
  catalog: Catalog,
): Reading | undefined {
  const nodes = [...walk(root)];
  const relations = nodes.map(([node]) => node).filter((node) => node['Relation Name']);
  const isLookUp = (node: PlanNode): boolean =>
    node.Schema === 'pg_catalog' && TYPE_TABLES.has(node['Relation Name'] as string);
  if (relations.length > 0 && relations.every(isLookUp)) return undefined;

  for (const [node] of nodes) {
    const cause = REFUSED_NODES[node['Node Type']];
    if (cause) throw new Unfollowable(cause());
  }
  // A plan leaves some expressions out, such as those of LIMIT and VALUES, so the text counts too.
  const written = catalog.withViews(tokenize(sql));
  const planned = tokenize(
    nodes.flatMap(([node, parent]) => expressionsOf(node, parent)).join(';'),
  );
  const merged = new Set<PlanNode>();
  for (const [node, parent] of nodes) {
    if (MERGING.test(node['Node Type']) || (parent && merged.has(parent))) merged.add(node);
  }
  const scans = new Map(relations.map((node) => [node, scanOf(node, merged.has(node), catalog)]));
  if (written.some(({ kind }) => kind === 'unclear')) throw new Unfollowable(CAUSES.unclear());
  checkTimes([...values, ...written.map(({ kind, text }) => kind === 'string' && text)], planned);
  checkCalls([...written, ...planned], catalog);

  if (renamesColumns(written, catalog)) return { scans: [...scans.values()], uses: () => true };
  for (const [node] of nodes) noteConditions(node, scans);
  // A plan does not show the collation of a comparison, under which other texts may be equal.
  if (written.some((token) => is(token, 'collate'))) {
    for (const scan of scans.values()) scan.equalities.length = 0;
  }

  const shape = outline(written);
  const names = new Set([...written, ...planned].filter(isName).map(({ text }) => text));
  const usesAll =
    HIDES_COLUMNS.test(shape) ||
    (names.has('subplan') && TESTS_SUBQUERY.test(shape)) ||
    nodes.some(([node]) => node['Node Type'] === 'Values Scan') ||
    planned.some((token, index) => is(token, '*') && is(planned[index - 1], '.')) ||
    SYSTEM_COLUMNS.some((column) => names.has(column));
  return { scans: [...scans.values()], uses: (column) => usesAll || names.has(column) };
}

function* walk(node: PlanNode, parent?: PlanNode): Generator<[PlanNode, PlanNode | undefined]> {
  yield [node, parent];
  for (const child of node.Plans ?? []) yield* walk(child, node);
}

function isInput(node: PlanNode): boolean {
  return node['Parent Relationship'] === 'Outer' || node['Parent Relationship'] === 'Inner';
}

function expressionsOf(node: PlanNode, parent: PlanNode | undefined): string[] {
  const listsAll =
    node['Relation Name'] && isInput(node) && PROJECTING.has(parent?.['Node Type'] ?? '');
  return Object.entries(node).flatMap(([property, value]) => {
    if (!/^Output$|Cond|Filter|Key|Call|Order By|Grouping Sets|Window/.test(property)) return [];
    const texts = stringsIn(value);
    // Only plain columns are left out: a computed one shows nowhere else in full.
    return property === 'Output' && listsAll ? texts.filter((text) => /[(*]/.test(text)) : texts;
  });
}

function stringsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value];
  return typeof value === 'object' && value ? Object.values(value).flatMap(stringsIn) : [];
}

function scanOf(node: PlanNode, isMerged: boolean, catalog: Catalog): Scan {
  const { Schema: schema = '', 'Relation Name': name = '', Alias: alias = name } = node;
  const table = catalog.table(schema, name);
  if (table && !table.hasRowSecurity)
    return { table, schema, name, alias, isMerged, equalities: [] };
  const otherwise = catalog.isMaterialized(schema, name) ? CAUSES.materialized : CAUSES.unwatched;
  throw new Unfollowable((table ? CAUSES.rowSecurity : otherwise)(`${schema}.${name}`));
}

/** The plan shows `'today'` as a date like any other. */
function checkTimes(values: readonly unknown[], planned: readonly Token[]): void {
  if (!/:: (date|time)/.test(outline(planned))) return;
  for (const value of values) {
    const time = typeof value === 'string' && RELATIVE_TIME.exec(value);
    if (time) throw new Unfollowable(CAUSES.call(`'${time[1]}'`));
  }
}

function checkCalls(tokens: readonly Token[], { functions, operators }: Catalog): void {
  for (const [index, token] of tokens.entries()) {
    const { kind, text } = token;
    const before = tokens[index - 1];
    const isCall = isName(token) && is(tokens[index + 1], '(') && functions.has(text);
    if (isCall) throw new Unfollowable(CAUSES.call(`${text}()`));
    const isKeyword = kind === 'word' && !is(before, '.') && !is(before, 'as');
    if ((isKeyword && SESSION_WORD.test(text)) || (kind !== 'string' && operators.has(text))) {
      throw new Unfollowable(CAUSES.call(text));
    }
  }
}

/** After `FROM post AS p(a, b)`, the plan calls the table's columns by those names. */
function renamesColumns(tokens: readonly Token[], catalog: Catalog): boolean {
  return tokens.some((token, index) => {
    if (!isName(token) || !catalog.hasTableNamed(token.text)) return false;
    let next = index + 1;
    // `ONLY (post) p(a)` and `post * p(a)` are allowed too.
    if (is(tokens[next], '*') || (is(tokens[next], ')') && is(tokens[index - 2], 'only'))) next++;
    const hasAs = is(tokens[next], 'as');
    const alias = tokens[hasAs ? ++next : next];
    const isKeyword = !hasAs && alias?.kind === 'word' && AFTER_TABLE.test(alias.text);
    return isName(alias) && !isKeyword && is(tokens[next + 1], '(');
  });
}

/** The sides of a join whose rows matter only if they meet its condition. */
const MATCHED_SIDES: Record<string, readonly string[] | undefined> = {
  Inner: ['Outer', 'Inner'],
  Semi: ['Outer', 'Inner'],
  Left: ['Inner'],
  Anti: ['Inner'],
  Right: ['Outer'],
};

/** These pass on each row as it is, whatever the other rows are. */
const PASSING = new Set(['Hash', 'Sort', 'Materialize', 'Memoize']);

function noteConditions(node: PlanNode, scans: ReadonlyMap<PlanNode, Scan>): void {
  const note = (target: PlanNode | undefined, properties: string[]): void => {
    const scan = target && scans.get(target);
    if (!scan) return;
    for (const condition of properties.flatMap((property) => stringsIn(node[property]))) {
      const all = equalitiesOf(tokenize(condition));
      scan.equalities.push(...all.filter(({ column }) => column.alias === scan.alias));
    }
  };
  note(node, ['Index Cond', 'Recheck Cond', 'Filter']);
  const sides = MATCHED_SIDES[String(node['Join Type'])] ?? [];
  for (const child of node.Plans ?? []) {
    if (!sides.includes(String(child['Parent Relationship']))) continue;
    let input: PlanNode | undefined = child;
    while (input && PASSING.has(input['Node Type'])) input = input.Plans?.find(isInput);
    note(input, ['Hash Cond', 'Merge Cond', 'Join Filter']);
  }
}
