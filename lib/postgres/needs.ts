import type * as Sql from 'libpg-query';
import {
  type Descriptions,
  type Path,
  ROLES,
  type Routine,
  type Table,
  type View,
} from './descriptions.js';
import { parse, partsOf } from './parser.js';
import { CAUSES } from './refusals.js';
import { type Given, Scope } from './scope.js';
import { schemasOf } from './session-settings.js';
import { type Operand, operandOf, valueOf } from './statement.js';

/** PostgreSQL's own functions that read the clock. */
const CLOCK = /^(now|age|timeofday|(clock|statement|transaction)_timestamp)$/;

/** Its stable functions that read the session or other tables. */
const READS_MORE = new RegExp(
  '^(current_.*|.*_user|getpgusername|pg_(?!typeof).*|has_.*|txid_.*|mxid_age|.*_to_xml.*|' +
    'inet_(client|server)_.*|to_reg.*|.*_description|row_security_active)$',
);

/** Keywords and functions that give a setting. */
const SETTINGS = new Map([
  ['user', 'role'],
  ['current_user', 'role'],
  ['current_role', 'role'],
  ['session_user', 'session_authorization'],
  ['current_schema', 'search_path'],
  ['current_schemas', 'search_path'],
]);

/** The types, and the functions, that turn a moment into a day or an hour. */
const OF_ZONE = /^(date(_\w+)?|time(stamp)?(tz)?|extract|to_(char|date|timestamp|jsonb?))$/;

/** Such as `today`, `[now,)` or `10:00 tomorrow UTC`. */
const RELATIVE_TIME = /^[^a-z]*(now|today|tomorrow|yesterday)\b[^a-z]*([a-z][\w/]*[^a-z]*)?$/i;

/** ORMs read these in whichever load opens their pool. As with the clock, the result is brief. */
const SET_UP_TABLE = /^pg_catalog\.pg_(type|range|namespace|enum|database)$/;

/** Where a piece of SQL stands: in the query, or in a view, a policy or a function. */
export interface Place {
  readonly path: Path;
  readonly scope: Scope;
  /** Whether `$1` is a parameter of the query. */
  readonly isQuery?: boolean;
}

/** The catalog prints a definition with the schema of each name that is not PostgreSQL's own. */
export function placeOfDefinition(path: Path): Place {
  return { path: { ...path, schemas: ['pg_catalog'] }, scope: new Scope() };
}

/** What a query depends on beside rows: definitions, settings and the clock. */
export class Needs {
  /** The tables, views and functions whose definitions it uses. */
  readonly sources = new Set<string>();
  /** The settings that it reads, each with the reason for a log line. */
  readonly settings = new Map<string, string>();
  /** A table or a function that it names without a schema, and that several schemas have. */
  ambiguous: string | undefined;
  /** Why it cannot be followed. */
  refusal: string | undefined;
  /** Whether its result may depend on the session in some way that is not known. */
  isPrivate = false;
  /** Whether it may compute with the time zone. */
  mayUseZone = false;
  private callsClock = false;
  /** How often each value is used, other than to be compared with a text column. */
  private readonly otherUses = new Map<string | number, number>();
  private readonly expanded = new Set<string>();

  constructor(
    private readonly catalog: Descriptions,
    private readonly walk: (tree: unknown, place: Place) => void,
  ) {}

  refuse(cause: string, isPrivate = true): void {
    this.refusal ??= cause;
    this.isPrivate ||= isPrivate;
  }

  /** A parameter takes its type from one of its uses, and `char` or `citext` compare loosely. */
  mayBeOfOtherType({ operand }: Given): boolean {
    const key = keyOf(operand);
    return typeof key === 'number' && this.otherUses.get(key) !== 0;
  }

  readsClock(values: readonly unknown[]): boolean {
    const isTime = (value: unknown): boolean =>
      Array.isArray(value)
        ? value.some(isTime)
        : typeof value === 'string' && value.length < 100 && RELATIVE_TIME.test(value);
    for (const [key, uses] of this.otherUses) {
      if (uses > 0 && isTime(typeof key === 'number' ? values[key - 1] : key)) return true;
    }
    return this.callsClock;
  }

  comparedAsText(givens: readonly Given[]): void {
    for (const { operand } of givens) this.count(operand, -1);
  }

  /** A table or a view. Nothing if it is not described yet, or if the query cannot be followed. */
  relation(schema: string | undefined, name: string, path: Path): Table | View | undefined {
    if (!schema && path.temporary?.includes(name)) return void this.refuse(CAUSES.temporary(name));
    const relation = this.catalog.relation(name, schema ? { schemas: [schema] } : path);
    if (relation === undefined) return undefined;
    if (!relation) return void this.refuse(CAUSES.unknown(name));

    const { fullName } = relation;
    if (SET_UP_TABLE.test(fullName)) return void (this.callsClock = true);
    if (relation.isSystem) return void this.refuse(CAUSES.system(fullName));

    this.sources.add(relation.source);
    if (!schema && relation.hasNamesakes) this.ambiguous ??= name;
    if ('definition' in relation) return relation;
    if (relation.fault) this.refuse(CAUSES[relation.fault](fullName), relation.fault === 'foreign');
    if (relation.policies) {
      this.settings.set('role', `reads ${fullName}, which has row-level security`);
      this.sources.add(ROLES);
    }
    return relation;
  }

  /** Looks at one node of a tree, or at one field of a node. */
  note(type: string, node: unknown, { path, isQuery }: Place): void {
    this.mayUseZone ||=
      type === 'SQLValueFunction' || (type === 'sval' && OF_ZONE.test(String(node)));
    if (type === 'FuncCall') this.function(node as Sql.FuncCall, path);
    else if (type === 'A_Expr') this.call(partsOf((node as Sql.A_Expr).name), path);
    else if (type === 'operName' || type === 'useOp') this.call(partsOf(node as Sql.Node[]), path);
    else if (type === 'typeName') this.call(partsOf((node as Sql.TypeName).names), path, true);
    else if (type === 'indirection') {
      for (const name of partsOf(node as Sql.Node[])) this.call([name], path, true);
    } else if (type === 'SQLValueFunction') {
      const keyword = (node as Sql.SQLValueFunction).op!.replace(/^SVFOP_|_N$/g, '').toLowerCase();
      if (/date|time/.test(keyword)) this.callsClock = true;
      else this.setting(SETTINGS.get(keyword), keyword);
    } else if (type === 'A_Const' || (type === 'ParamRef' && isQuery)) {
      this.count(operandOf({ [type]: node } as Sql.Node), 1);
    } else if (/^[A-Z]\w+Stmt$/.test(type) && type !== 'ReturnStmt') this.refuse(CAUSES.write());
  }

  /** Any function, operator or cast of this name may be the one that is meant. */
  call(parts: readonly string[], path: Path, onlyUsers = false): void {
    const [name = '', schema] = [...parts].reverse();
    const found = this.catalog.routines(name, schema ? { schemas: [schema] } : path);
    if (found?.source) this.sources.add(found.source);
    if (found?.hasNamesakes && !schema) this.ambiguous ??= `${name}()`;
    for (const routine of found?.routines ?? []) {
      const shown = /^\w/.test(name) ? `${name}()` : name;
      if (!routine.isBuiltIn) this.expand(routine, path, shown);
      else if (onlyUsers || routine.volatility === 'i') continue;
      else if (CLOCK.test(routine.name)) this.callsClock = true;
      else if (routine.volatility === 'v' || READS_MORE.test(routine.name)) {
        this.refuse(CAUSES.call(shown));
      }
    }
  }

  private function({ funcname, args = [] }: Sql.FuncCall, path: Path): void {
    const parts = partsOf(funcname);
    const name = parts.join('.').replace('pg_catalog.', '');
    const [first] = args.map((it) => ('TypeCast' in it ? it.TypeCast.arg : it));
    const setting = name === 'current_setting' ? valueOf(operandOf(first)) : SETTINGS.get(name);
    if (typeof setting === 'string') this.setting(setting.toLowerCase(), `${name}()`);
    else this.call(parts, path);
  }

  private setting(name: string | undefined, by: string): void {
    if (name) this.settings.set(name, `uses ${by}`);
    else this.refuse(CAUSES.call(by));
  }

  /** Reads a function in SQL as a view is read. Others are trusted by how they are declared. */
  private expand(routine: Routine, callers: Path, shown: string): void {
    const call = [routine.id, callers.role, callers.text].join();
    if (this.expanded.has(call)) return;
    this.expanded.add(call);
    const { volatility, language, definition, body, config, owner } = routine;
    const [tree] = definition ? parse(definition) : [];
    const { parameters, sql_body } =
      tree && 'CreateFunctionStmt' in tree ? tree.CreateFunctionStmt : ({} as never);
    const defaults = parameters?.map(
      (it) => 'FunctionParameter' in it && it.FunctionParameter.defexpr,
    );
    this.walk([defaults, sql_body], placeOfDefinition(callers));

    // An extension's stable function in C is taken to read its arguments alone, unless it gives rows.
    const isCompiled = language === 'c' || language === 'internal';
    if (volatility === 'i' || (volatility === 's' && isCompiled && !routine.givesRows)) return;
    const [, searchPath] = /^search_path=(.*)$/s.exec(config[0] ?? '') ?? [];
    const setsMore = config.length > (searchPath === undefined ? 0 : 1);
    if (language !== 'sql' || setsMore) return this.refuse(CAUSES.call(shown));
    const role = owner ?? callers.role;
    const text = searchPath ?? callers.text;
    const path = { ...callers, role, text, schemas: schemasOf(text ?? '', role ?? '') };
    if (body) this.walk(parse(body), { path, scope: new Scope() });
  }

  private count(operand: Operand, change: number): void {
    const key = keyOf(operand);
    this.otherUses.set(key, (this.otherUses.get(key) ?? 0) + change);
  }
}

function keyOf(operand: Operand): string | number {
  return operand && 'parameter' in operand ? operand.parameter : String(operand?.constant);
}
