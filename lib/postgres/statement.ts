import type { A_Const, A_Expr, Node, RangeVar, SQLValueFunction, SubLink } from 'libpg-query';
import { isObject } from '../runtime/objects.js';
import { parse, partsOf, remembering } from './parser.js';

/** What a query's text says. A plan leaves some of it out, such as what is in LIMIT and VALUES. */
export interface Statement {
  /** Whether it only sets or shows settings, as an ORM does on a new connection. */
  isSetUp: boolean;
  /** Of columns, functions, operators and types. */
  readonly names: Set<string>;
  readonly relations: Set<string>;
  /** What it defines with WITH. */
  readonly subqueries: Set<string>;
  readonly calls: Set<string>;
  readonly strings: string[];
  /** A keyword such as `current_date`. */
  sessionValue?: string;
  /** After `FROM post AS p(a, b)`, the plan calls the table's columns by those names. */
  renamesColumns?: boolean;
  /** It may use a column that neither the plan nor the text names. */
  hidesColumns?: boolean;
  /** As `a IN (SELECT ...)` does. The plan may not show the left side. */
  testsSubquery?: boolean;
  collates?: boolean;
}

const SET_UP = ['VariableSetStmt', 'VariableShowStmt', 'DiscardStmt'];

export const statementOf = remembering((sql): Statement => {
  const trees = parse(sql);
  const statement: Statement = {
    isSetUp: trees.every((tree) => SET_UP.some((type) => type in tree)),
    names: new Set(),
    relations: new Set(),
    subqueries: new Set(),
    calls: new Set(),
    strings: [],
  };
  const left: object[] = [trees];
  for (const node of left) {
    for (const [key, value] of Object.entries(node)) {
      note(statement, key, value);
      if (isObject(value)) left.push(value);
    }
  }
  return statement;
});

/** `key` is the type of a node, or the name of one of its fields. */
function note(statement: Statement, key: string, value: unknown): unknown {
  switch (key) {
    case 'String':
      return statement.names.add((value as { sval: string }).sval);
    case 'relname':
      return statement.relations.add(value as string);
    case 'ctename':
      return statement.subqueries.add(value as string);
    case 'funcname':
      return statement.calls.add(partsOf(value as Node[]).at(-1)!);
    case 'A_Const': {
      const text = (value as A_Const).sval?.sval;
      return text && statement.strings.push(text);
    }
    case 'SQLValueFunction':
      return (statement.sessionValue = (value as SQLValueFunction)
        .op!.replace(/^SVFOP_|_N$/g, '')
        .toLowerCase());
    case 'RangeVar':
      return (statement.renamesColumns ||= (value as RangeVar).alias?.colnames !== undefined);
    case 'colnames':
    case 'aliascolnames':
    case 'isNatural':
      return (statement.hidesColumns = true);
    case 'limitCount':
    case 'limitOffset':
      return (statement.hidesColumns ||= !isValue(value as Node));
    case 'SubLink':
      return (statement.testsSubquery ||= (value as SubLink).testexpr !== undefined);
    case 'A_Expr': {
      const { lexpr = {}, rexpr = {} } = value as A_Expr;
      return (statement.testsSubquery ||= 'RowExpr' in lexpr && 'SubLink' in rexpr);
    }
    case 'CollateClause':
      return (statement.collates = true);
    default:
      return undefined;
  }
}

function isValue(node: Node): boolean {
  return 'TypeCast' in node ? isValue(node.TypeCast.arg!) : 'A_Const' in node || 'ParamRef' in node;
}
