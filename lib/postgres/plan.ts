import type { Catalog, Table } from './catalog.js';
import { check } from './checks.js';
import { type Equality, equalitiesOf } from './conditions.js';
import { CAUSES, Unfollowable } from './refusals.js';
import type { Statement } from './statement.js';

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

const SYSTEM_COLUMNS = ['xmin', 'xmax', 'cmin', 'cmax', 'ctid'];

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
  const written = catalog.withViews(sql);
  const planned = nodes.flatMap(([node, parent]) => expressionsOf(node, parent)).join(';');
  const merged = new Set<PlanNode>();
  for (const [node, parent] of nodes) {
    if (MERGING.test(node['Node Type']) || (parent && merged.has(parent))) merged.add(node);
  }
  const scans = new Map(relations.map((node) => [node, scanOf(node, merged.has(node), catalog)]));
  check({ written, values, planned, scanned: [...scans.values()].map((it) => it.name) }, catalog);

  const says = (fact: keyof Statement): boolean => written.some((it) => it[fact]);
  // A plan does not show the collation of a comparison, under which other texts may be equal.
  if (!says('renamesColumns') && !says('collates')) {
    for (const [node] of nodes) noteConditions(node, scans);
  }
  // A value that is spelt like a column only makes the entry depend on that column too.
  const words = new Set(planned.split(/\W+/));
  const names = (column: string): boolean =>
    written.some((it) => it.names.has(column)) ||
    (/\W/.test(column) ? planned.includes(column.replaceAll('"', '""')) : words.has(column));
  const usesAll =
    says('hidesColumns') ||
    (words.has('SubPlan') && says('testsSubquery')) ||
    nodes.some(([node]) => node['Node Type'] === 'Values Scan') ||
    planned.includes('.*') ||
    SYSTEM_COLUMNS.some(names);
  return { scans: [...scans.values()], uses: (column) => usesAll || names(column) };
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
      const all = equalitiesOf(condition);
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
