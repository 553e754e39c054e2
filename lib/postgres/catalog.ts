import type { Database } from './database.js';
import type { Use } from './fingerprint.js';
import { HiddenRows } from './hidden-rows.js';
import type { KeyKind } from './names.js';
import type { Outbox } from './outbox.js';
import { type Statement, statementOf } from './statement.js';

/** What a table's trigger notes, as `cache_guard.layout` decided when the table was watched. */
interface Layout {
  readonly source: string;
  readonly keys: readonly (readonly [string, KeyKind])[];
  readonly small: readonly string[];
  readonly large: readonly string[];
}

/** A table whose every change is noted. */
export interface Table extends Omit<Layout, 'keys'> {
  readonly columns: readonly string[];
  readonly primaryKey: readonly string[];
  /** The columns by whose values rows are named. */
  readonly keys: ReadonlyMap<string, KeyKind>;
  readonly hasRowSecurity: boolean;
}

interface Description {
  server: string;
  uses: Use[];
  tables: {
    schema: string;
    name: string;
    layout: Layout;
    columns: [name: string, kind: KeyKind | null][];
    primaryKey: string[];
    hasRowSecurity: boolean;
  }[];
  materialized: [schema: string, name: string][];
  views: [name: string, definition: string | null][];
  functions: string[];
  operators: string[];
}

/** Differs for a replica, for another database and after a restart. */
export const SERVER = `pg_catalog.concat(pg_catalog.current_database(), ' ',
  pg_catalog.pg_is_in_recovery(), ' ',
  pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex'))`;

/** Lower ids are PostgreSQL's own objects. */
const USERS = 16384;

const READ = `SELECT c.oid, relname, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE c.oid >= ${USERS} AND relkind IN ('r', 'p', 'v') AND relpersistence <> 't' AND nspname <> 'cache_guard'`;

/** PostgreSQL's stable functions that read the clock, the session or other tables. */
const READS_MORE =
  '^(now|age|.*_timestamp|current_.*|.*_user|getpgusername|pg_.*|has_.*|txid_.*|mxid_age|' +
  '.*_to_xml.*|inet_(client|server)_.*|to_reg.*|.*_description|row_security_active)$';

// An extension's stable function in C is taken to read its arguments alone, unless it gives rows.
const DESCRIPTION = `
  WITH read AS (${READ}),
  unknown AS (
    SELECT p.oid, proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE provolatile = 'v' OR (provolatile = 's' AND CASE WHEN p.oid < ${USERS}
      THEN proname ~ '${READS_MORE}' AND proname NOT IN ('to_timestamp', 'pg_typeof')
      ELSE lanname NOT IN ('c', 'internal') OR proretset END))
  SELECT json_build_object(
    'server', ${SERVER},
    'tables', ARRAY(
      SELECT json_build_object('schema', nspname, 'name', relname, 'hasRowSecurity', relrowsecurity,
        'layout', layout,
        'primaryKey', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute
          ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = c.oid AND indisprimary),
        'columns', ARRAY(
          SELECT json_build_array(attname, CASE WHEN atttypid IN (20, 21, 23) THEN 'integer'
            WHEN atttypid = 2950 THEN 'uuid'
            WHEN atttypid IN (25, 1043) AND collisdeterministic THEN 'text' END)
          FROM pg_attribute LEFT JOIN pg_collation o ON o.oid = attcollation
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, cache_guard.watched(c.oid) layout
      WHERE c.oid IN (SELECT oid FROM read) AND layout ->> 'fault' IS NULL),
    'uses', ARRAY(SELECT json_build_object('kind', kind, 'schema', schema, 'name', name,
        'fingerprint', cache_guard.fingerprint(kind, schema, name))
      FROM (SELECT 'relation', nspname::text, relname::text FROM read UNION SELECT 'namesakes', '', relname FROM read
        UNION SELECT 'routine', '', proname FROM pg_proc
          WHERE oid >= ${USERS} AND pronamespace <> 'cache_guard'::regnamespace) used(kind, schema, name)),
    'materialized', ARRAY(SELECT json_build_array(schemaname, matviewname) FROM pg_matviews),
    'views', ARRAY(SELECT json_build_array(relname, pg_get_viewdef(oid)) FROM pg_class
      WHERE relkind = 'v' AND oid >= ${USERS} AND relpersistence <> 't'),
    'functions', ARRAY(SELECT proname FROM unknown UNION SELECT proname FROM pg_aggregate
      JOIN pg_proc p ON p.oid = aggfnoid WHERE p.oid >= ${USERS}
        AND ARRAY[aggtransfn, aggfinalfn]::oid[] && ARRAY(SELECT oid FROM unknown)),
    'operators', ARRAY(
      SELECT oprname FROM pg_operator WHERE oid >= ${USERS} AND oprcode IN (SELECT oid FROM unknown)
      UNION SELECT unnest(ARRAY[typname::text, split_part(format_type(t.oid, NULL), ' ', 1)])
      FROM pg_cast k JOIN pg_type t ON t.oid = casttarget
      WHERE k.oid >= ${USERS} AND castfunc IN (SELECT oid FROM unknown)))`;

const idOf = (schema: string, name: string): string => `${schema}\0${name}`;

/** What is known of the database's schema, at one time. */
export class Catalog {
  readonly server: string;
  /** The functions that may read more than their arguments, by name. */
  readonly functions: ReadonlySet<string>;
  /** The operators, and the types of the casts, that call such a function. */
  readonly operators: ReadonlySet<string>;
  readonly hiddenRows: HiddenRows;
  /** Of the watched tables and the views, without a schema. */
  readonly relations: ReadonlySet<string>;
  /** Those of the tables that have row-level security. */
  readonly secured: ReadonlySet<string>;
  private readonly watched = new Map<string, Table>();
  private readonly materialized: ReadonlySet<string>;
  private readonly views = new Map<string, string[]>();

  static async read(database: Database, outbox: Outbox): Promise<Catalog> {
    const description = await database.json<Description>(DESCRIPTION);
    await outbox.use(description.uses);
    return new Catalog(description);
  }

  private constructor(description: Description) {
    this.server = description.server;
    this.functions = new Set(description.functions);
    this.operators = new Set(description.operators);
    this.materialized = new Set(description.materialized.map((view) => idOf(...view)));
    for (const [name, definition] of description.views) {
      if (definition) this.views.set(name, [...(this.views.get(name) ?? []), definition]);
    }
    for (const { schema, name, layout, columns, ...rest } of description.tables) {
      const kinds = new Map(columns);
      // A column's type may have changed since the trigger was made.
      const keys = new Map(layout.keys.filter(([column, kind]) => kinds.get(column) === kind));
      this.watched.set(idOf(schema, name), {
        ...layout,
        ...rest,
        keys,
        columns: [...kinds.keys()],
      });
    }
    const { tables } = description;
    this.relations = new Set([...tables.map(({ name }) => name), ...this.views.keys()]);
    this.secured = new Set(tables.flatMap((it) => (it.hasRowSecurity ? it.name : [])));
    this.hiddenRows = new HiddenRows(this.watched.values());
  }

  table(schema: string, name: string): Table | undefined {
    return this.watched.get(idOf(schema, name));
  }

  isMaterialized(schema: string, name: string): boolean {
    return this.materialized.has(idOf(schema, name));
  }

  /** A query, followed by each view that it may use, at any depth. */
  withViews(sql: string): Statement[] {
    const texts = new Set([sql]);
    for (const text of texts) {
      for (const name of statementOf(text).relations) {
        for (const definition of this.views.get(name) ?? []) texts.add(definition);
      }
    }
    return Array.from(texts, (text) => statementOf(text));
  }
}
