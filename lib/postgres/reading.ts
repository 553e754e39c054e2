import type * as Sql from 'libpg-query';
import { isObject } from '../runtime/objects.js';
import type { Descriptions, Path, Table } from './descriptions.js';
import { equalitiesOf, linksBetween } from './conditions.js';
import { Needs, type Place, placeOfDefinition } from './needs.js';
import { parse, partsOf } from './parser.js';
import { CAUSES } from './refusals.js';
import {
  aliased,
  computedFrom,
  type Equality,
  type Field,
  markDeciding,
  type Origin,
  type Range,
  Scan,
  Scope,
  UNSURE,
} from './scope.js';

/** What a SELECT, or an item of its FROM, passes on. */
interface Rows<Columns> {
  readonly columns: Columns;
  /** The scans whose other rows stop mattering, when a condition further out drops these rows. */
  readonly scans: readonly Scan[];
  /** In order. Unless something uses their columns, they can only repeat rows. */
  readonly leftJoins?: readonly LeftJoin[];
}

/** A LEFT JOIN of a table, and how often its condition uses each scan. */
interface LeftJoin {
  readonly scan: Scan;
  readonly uses: ReadonlyMap<Scan, number>;
}

/**
 * What a query reads, from its text and the catalog: which tables and columns, and which equalities
 * limit their rows. It holds for any values and any plan, so the database is not asked.
 */
export class Reading {
  readonly scans: Scan[] = [];
  /** All that it depends on beside rows. */
  readonly needs: Needs;
  /** The result's columns, if they are known. */
  outputs: readonly Field[] = [];
  hasLimit = false;
  private readonly policies = new Map<Table, Scan>();

  constructor(text: string, path: Path, catalog: Descriptions) {
    this.needs = new Needs(catalog, (tree, place) => this.walk(tree, place));
    const trees = parse(text);
    const place = { path, scope: new Scope(), isQuery: true };
    if (trees.length > 1) this.needs.refuse(CAUSES.several());
    else if (trees[0] && 'SelectStmt' in trees[0]) this.result(trees[0].SelectStmt, place);
    else this.needs.refuse(CAUSES.write());
  }

  private result(select: Sql.SelectStmt, place: Place): void {
    const { fields, isUnsure } = this.select(select, place).columns;
    for (const { origin } of fields) origin?.scan.shown.add(origin.column);
    if (!isUnsure) this.outputs = fields;
  }

  private select(select: Sql.SelectStmt, around: Place): Rows<Range> {
    const { withClause, larg, rarg, fromClause = [], targetList = [], ...rest } = select;
    const place = this.withQueries(withClause, around);
    if (select.lockingClause || select.intoClause) this.needs.refuse(CAUSES.write());
    if (larg && rarg) {
      const [first] = [larg, rarg].map((side) => computedFrom(this.select(side, place).columns));
      this.walk(rest, within(place, [first!]));
      return { columns: first!, scans: [] };
    }

    const from = this.fromList(fromClause, place);
    const inside = within(place, from.columns);
    const columns = this.targets(targetList, inside, select.valuesLists !== undefined);
    this.walk(rest, inside);
    this.restrict(from.scans, this.equalities(select.whereClause, inside));

    const { sortClause = [], distinctClause, groupClause, limitCount, limitOffset } = select;
    for (const node of sortClause) markDeciding(fieldsMeantBy(node, columns));
    if (distinctClause) markDeciding(columns.fields);
    if (groupClause) return { columns: computedFrom(columns), scans: [] };
    this.hasLimit ||= limitCount !== undefined;
    const seesOtherRows =
      distinctClause || limitCount || limitOffset || hasWindow([targetList, sortClause]);
    // A computed column may be an aggregate, which counts repeated rows.
    const isPlain = columns.fields.length > 0 && columns.fields.every(({ origin }) => origin);
    const leftJoins = isPlain ? from.leftJoins : undefined;
    if (!seesOtherRows) return { columns, scans: from.scans, leftJoins };
    // The parser gives DISTINCT one empty node, and DISTINCT ON its expressions.
    const isDistinct = distinctClause?.every((node) => Object.keys(node).length === 0);
    if (leftJoins && isDistinct) this.dropUnused(leftJoins);
    return { columns, scans: [] };
  }

  /** DISTINCT hides all that such a join does. TypeORM finds the ids of a page in this way. */
  private dropUnused(joins: readonly LeftJoin[]): void {
    for (const { scan, uses } of joins.toReversed()) {
      if (scan.uses > (uses.get(scan) ?? 0)) continue;
      this.scans.splice(this.scans.indexOf(scan), 1);
      for (const [other, count] of uses) other.uses -= count;
    }
  }

  private withQueries(clause: Sql.WithClause | undefined, around: Place): Place {
    const known = new Map<string, Range>();
    const place = { ...around, scope: new Scope(around.scope, [], known) };
    const queries = (clause?.ctes ?? []) as { CommonTableExpr: Sql.CommonTableExpr }[];
    if (clause?.recursive) for (const it of queries) known.set(it.CommonTableExpr.ctename!, UNSURE);
    for (const { CommonTableExpr: query } of queries) {
      const columns = computedFrom(this.subquery(query.ctequery!, place).columns);
      if (clause?.recursive) continue;
      known.set(query.ctename!, aliased(columns, { colnames: query.aliascolnames }));
    }
    return place;
  }

  private subquery(node: Sql.Node, place: Place): Rows<Range> {
    if ('SelectStmt' in node) return this.select(node.SelectStmt, place);
    this.needs.refuse(CAUSES.write());
    return { columns: UNSURE, scans: [] };
  }

  private targets(targets: readonly Sql.Node[], place: Place, isValues: boolean): Range {
    let isUnsure = isValues;
    const fields = targets.flatMap((target): readonly Field[] => {
      const { name, val } = (target as { ResTarget: Sql.ResTarget }).ResTarget;
      const parts = 'ColumnRef' in val! ? partsOf(val.ColumnRef.fields) : [];
      const last = parts.at(-1);
      if (last === '*') {
        const ranges = place.scope.rangesOf(parts);
        isUnsure ||= ranges.some((it) => it.isUnsure) || (parts.length > 1 && ranges.length !== 1);
        return ranges.flatMap((range) => range.fields);
      }
      const origin = originOf(val!, place);
      if (!origin) this.walk(val, place);
      // `(row).*` gives any number of columns.
      isUnsure ||= 'A_Indirection' in val!;
      return [{ name: name ?? last, origin }];
    });
    // A column of an outer query is null here whenever this query gives no row.
    const own = place.scope.ranges.flatMap((range) => range.fields.map((it) => it.origin?.scan));
    const isOuter = fields.some(({ origin }) => origin && !own.includes(origin.scan));
    return isOuter ? computedFrom({ fields, isUnsure }) : { fields, isUnsure };
  }

  private fromList(items: readonly Sql.Node[], place: Place): Rows<Range[]> {
    const [columns, scans, leftJoins]: [Range[], Scan[], LeftJoin[]] = [[], [], []];
    for (const item of items) {
      const rows = this.from(item, place, columns);
      columns.push(...rows.columns);
      scans.push(...rows.scans);
      leftJoins.push(...(rows.leftJoins ?? []));
    }
    return { columns, scans, leftJoins };
  }

  /** `before` are the items to its left, which LATERAL and a function may name. */
  private from(item: Sql.Node, place: Place, before: readonly Range[]): Rows<readonly Range[]> {
    if ('JoinExpr' in item) return this.join(item.JoinExpr, place, before);
    if ('RangeVar' in item) {
      const { columns, scans } = this.relation(item.RangeVar, place);
      return { columns: [aliased(columns, item.RangeVar.alias, item.RangeVar.relname)], scans };
    }
    if ('RangeSubselect' in item) {
      const { subquery, lateral, alias } = item.RangeSubselect;
      const rows = this.subquery(subquery!, lateral ? within(place, before) : place);
      return { ...rows, columns: [aliased(rows.columns, alias)] };
    }
    if ('RangeTableSample' in item) this.needs.refuse(CAUSES.sample());
    this.walk(item, within(place, before));
    const [{ alias, functions }] = Object.values(item) as [Sql.RangeFunction];
    return { columns: [aliased(UNSURE, alias, nameOfFirst(functions))], scans: [] };
  }

  private join(join: Sql.JoinExpr, place: Place, before: readonly Range[]): Rows<readonly Range[]> {
    const left = this.from(join.larg!, place, before);
    const right = this.from(join.rarg!, place, [...before, ...left.columns]);
    const ranges = [...left.columns, ...right.columns];
    const scans = [...left.scans, ...right.scans];
    const fields = ranges.flatMap((range) => range.fields);

    const inside = within(place, ranges);
    const usesBefore = this.scans.map((scan) => [scan, scan.uses] as const);
    this.walk(join.quals, inside);
    const leftJoins = [left, right].flatMap((side) => side.leftJoins ?? []);
    const [joined] = right.scans;
    const isTable =
      'RangeVar' in join.rarg! &&
      joined &&
      right.columns[0]!.fields.every((it) => it.origin?.scan === joined);
    if (join.jointype === 'JOIN_LEFT' && isTable) {
      const uses = new Map(usesBefore.map(([scan, count]) => [scan, scan.uses - count]));
      leftJoins.push({ scan: joined, uses });
    }
    const equalities = this.equalities(join.quals, inside);
    for (const name of partsOf(join.usingClause)) {
      const sides = [left, right].map(({ columns }) => new Scope(undefined, columns).match([name]));
      for (const side of sides) markDeciding(side.fields);
      const [a, b] = sides.map((side) => (side.isExact ? side.fields[0]!.origin : undefined));
      equalities.push(...linksBetween(a, b));
    }
    // A row of a side that the join keeps matters even if it matches nothing.
    const matched = { JOIN_INNER: scans, JOIN_LEFT: right.scans, JOIN_RIGHT: left.scans };
    this.restrict(matched[join.jointype as keyof typeof matched] ?? [], equalities);

    // These merge columns of both sides into new ones.
    if (join.isNatural) markDeciding(fields);
    const names = join.isNatural ? fields.map((it) => it.name) : partsOf(join.usingClause);
    const merged = names.map((name) => ({ name }));
    const alias = join.join_using_alias?.aliasname;
    const extra = join.isNatural || join.usingClause ? [{ ...UNSURE, alias, fields: merged }] : [];
    const all = [...ranges, ...extra];
    if (!join.alias) return { columns: all, scans, leftJoins };
    const whole = {
      fields: all.flatMap((it) => it.fields),
      isUnsure: all.some((it) => it.isUnsure),
    };
    return { columns: [aliased(whole, join.alias)], scans };
  }

  private relation({ schemaname, relname = '' }: Sql.RangeVar, place: Place): Rows<Range> {
    const subquery = schemaname ? undefined : place.scope.subquery(relname);
    const relation = subquery ? undefined : this.needs.relation(schemaname, relname, place.path);
    if (!relation) return { columns: subquery ?? UNSURE, scans: [] };
    const { fullName } = relation;
    if ('definition' in relation) {
      const view = this.subquery(parse(relation.definition)[0]!, placeOfDefinition(place.path));
      return { ...view, columns: { ...view.columns, fullName } };
    }
    const scan = new Scan(relation);
    this.scans.push(scan);
    if (relation.policies) scan.policy = this.policiesOf(relation, place.path);
    return { columns: { fields: scan.fields, fullName }, scans: [scan] };
  }

  /** Those of all roles count, so it does not matter who owns a view or the table. */
  private policiesOf(table: Table, path: Path): Scan {
    let scan = this.policies.get(table);
    if (scan) return scan;
    this.policies.set(table, (scan = new Scan(table)));
    const place = within(placeOfDefinition(path), [{ alias: table.name, fields: scan.fields }]);
    for (const policy of table.policies ?? []) this.walk(parse(`SELECT ${policy}`), place);
    return scan;
  }

  private equalities(condition: Sql.Node | undefined, place: Place): Equality[] {
    return equalitiesOf(condition, (node) => originOf(node, place)).filter(
      (it) =>
        place.isQuery || !('givens' in it && it.givens.some((one) => 'parameter' in one.operand!)),
    );
  }

  private restrict(scans: readonly Scan[], equalities: readonly Equality[]): void {
    for (const equality of equalities) {
      const { scan, column } = equality.origin;
      if (scans.includes(scan)) scan.equalities.push(equality);
      if ('givens' in equality && column.kind === 'text')
        this.needs.comparedAsText(equality.givens);
    }
  }

  /** Goes through any part of a tree. Each column that it meets is a deciding one. */
  private walk(tree: unknown, place: Place): void {
    if (!isObject(tree)) return;
    for (const [type, node] of Object.entries(tree)) {
      if (type === 'SelectStmt') {
        markDeciding(this.select(node as Sql.SelectStmt, place).columns.fields);
        continue;
      }
      if (type === 'ColumnRef') this.column(partsOf((node as Sql.ColumnRef).fields), place);
      else this.needs.note(type, node, place);
      this.walk(node, place);
    }
  }

  private column(parts: readonly string[], place: Place): void {
    const { fields, isExact } = place.scope.match(parts);
    markDeciding(fields);
    // `p.score` may mean `score(p)`.
    if (!isExact && parts.length > 1) this.needs.call(parts.slice(-1), place.path, true);
  }
}

function within(place: Place, ranges: readonly Range[]): Place {
  return { ...place, scope: new Scope(place.scope, [...ranges]) };
}

function originOf(node: Sql.Node, { scope }: Place): Origin | undefined {
  const match = 'ColumnRef' in node ? scope.match(partsOf(node.ColumnRef.fields)) : undefined;
  return match?.isExact ? match.fields[0]!.origin : undefined;
}

/** ORDER BY may name a column of the result, or give its number. */
function fieldsMeantBy(item: Sql.Node, { fields, isUnsure }: Range): readonly Field[] {
  const { node } = (item as { SortBy: Required<Sql.SortBy> }).SortBy;
  if ('A_Const' in node) {
    const place = node.A_Const.ival?.ival ?? 0;
    return isUnsure ? fields : fields.slice(place - 1, place);
  }
  const name = 'ColumnRef' in node && partsOf(node.ColumnRef.fields).join('.');
  return fields.filter((field) => field.name === name);
}

function hasWindow(tree: unknown): boolean {
  return isObject(tree) && ('over' in tree || Object.values(tree).some(hasWindow));
}

/** With no alias, a function in FROM goes by its own name. */
function nameOfFirst([first]: Sql.Node[] = []): string | undefined {
  const [call] = (first && 'List' in first && first.List.items) || [];
  return call && 'FuncCall' in call ? partsOf(call.FuncCall.funcname).at(-1) : undefined;
}
