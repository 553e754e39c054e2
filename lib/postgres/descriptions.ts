import { USERS } from './fingerprint.js';
import type { KeyKind } from './names.js';
import { literal } from './sql-text.js';
import { KIND, WATCHED_TABLES } from './triggers.js';

// What the catalog is asked about a name, and what it answers. Each answer comes with the
// fingerprints of what it rests on, read no later than the answer itself.

/** How a name without a schema is found. */
export interface Path {
  readonly schemas: readonly string[];
  /** A schema that this role may not use is skipped. */
  readonly role?: string;
  /** The setting `search_path`. */
  readonly text?: string;
  /** The session's temporary tables, which come first. */
  readonly temporary?: readonly string[];
}

export interface Column {
  readonly name: string;
  /** Set if two values are equal only when they are printed alike. */
  readonly kind: KeyKind | null;
  /** How the trigger tells of its changes. Nothing if it does not compare it. */
  readonly role: 'key' | 'small' | 'large' | null;
  readonly isUnique: boolean;
  readonly isRequired: boolean;
  /** An estimate. */
  readonly rowsPerValue: number;
}

interface Relation {
  readonly fullName: string;
  readonly isSystem: boolean;
  /** Whether another schema has a table that a tenant would get in its place. */
  readonly hasNamesakes: boolean;
  /** What is evicted when its definition changes. */
  readonly source: string;
}

export interface View extends Relation {
  readonly definition: string;
}

export interface Table extends Relation {
  readonly name: string;
  readonly columns: readonly Column[];
  /** Tables that inherit from it, and tell of their changes under their own names. */
  readonly others: readonly string[];
  /** The conditions of its row-level security, if that is on. */
  readonly policies: readonly string[] | null;
  readonly fault:
    'unwatched' | 'disabled' | 'not always' | 'outdated' | 'materialized' | 'foreign' | null;
}

export interface Routine {
  readonly id: number;
  readonly name: string;
  readonly isBuiltIn: boolean;
  readonly volatility: 'i' | 's' | 'v';
  readonly language: string;
  readonly givesRows: boolean;
  /** Its CREATE FUNCTION, if that has SQL to read. */
  readonly definition: string | null;
  readonly body: string | null;
  readonly config: readonly string[];
  /** The role that it runs as, if that is not its caller's. */
  readonly owner: string | null;
}

/** The functions that a name may stand for: as a function, an operator, an aggregate or a cast. */
export interface Routines {
  readonly routines: readonly Routine[];
  /** Nothing if the name is PostgreSQL's or an extension's. A change then evicts everything. */
  readonly source: string | null;
  readonly hasNamesakes: boolean;
}

/** Each gives `undefined` for what has not been asked yet. */
export interface Descriptions {
  relation(name: string, path: Path): Table | View | null | undefined;
  routines(name: string, path: Path): Routines | undefined;
}

/** The columns of a watched table, by which its rows are recognised. */
export interface Shape {
  readonly name: string;
  readonly fullName: string;
  readonly columns: readonly string[];
  readonly primaryKey: readonly string[];
  readonly kind: KeyKind | null;
}

const columnsOf = (table: string): string =>
  `pg_attribute WHERE attrelid = ${table} AND attnum > 0 AND NOT attisdropped ORDER BY attnum`;

const use = (kind: string, schema: string, name: string, evicts: string): string =>
  `json_build_object('kind', '${kind}', 'schema', ${schema}, 'name', ${name}, 'evicts', ${evicts},
    'fingerprint', cache_guard.fingerprint('${kind}', ${schema}, ${name}))`;

/** The schemas of a path with their places. `id` is null for one that is missing or closed. */
function schemasIn({ schemas, role }: Path): string {
  const isOpen = role ? `has_schema_privilege(${literal(role)}, n.oid, 'USAGE')` : 'true';
  return `path AS (SELECT schema::text, place, n.oid AS id
    FROM unnest(ARRAY[${schemas.map(literal).join()}]::name[]) WITH ORDINALITY given(schema, place)
    LEFT JOIN pg_namespace n ON nspname = schema AND ${isOpen})`;
}

// Without statistics, a column has about as many values as the table that it refers to has rows.
const COLUMNS = `ARRAY(SELECT json_build_object('name', attname, 'kind', ${KIND},
    'role', CASE WHEN watched -> 'keys' @> jsonb_build_array(jsonb_build_array(attname, ${KIND}))
      THEN 'key' WHEN watched -> 'small' ? attname THEN 'small'
      WHEN watched -> 'large' ? attname THEN 'large' END,
    'isRequired', attnotnull,
    'isUnique', (relkind = 'p' OR NOT relhassubclass) AND EXISTS (SELECT FROM pg_index
      WHERE indrelid = attrelid AND indisunique AND indisvalid AND indnkeyatts = 1
        AND indkey[0] = attnum AND indpred IS NULL),
    'rowsPerValue', size / greatest(1, coalesce(
      (SELECT max(greatest(n_distinct, -n_distinct * size)) FROM pg_stats s
        WHERE schemaname = schema AND tablename = relname AND s.attname = pg_attribute.attname),
      (SELECT max(pg_stat_get_live_tuples(confrelid)) FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'f' AND conkey = ARRAY[attnum]),
      sqrt(size))))
  FROM ${columnsOf('found.oid')})`;

const NAMESAKES = `EXISTS (SELECT FROM pg_class twin WHERE twin.relname = found.relname
  AND twin.oid <> found.oid AND twin.oid >= ${USERS} AND twin.relpersistence <> 't'
  AND twin.relkind IN ('r', 'p', 'v')
  AND (ARRAY(SELECT attname FROM ${columnsOf('twin.oid')})
      = ARRAY(SELECT attname FROM ${columnsOf('found.oid')})
    OR cache_guard.watched(twin.oid) ->> 'source' IS NOT NULL))`;

/** A table that is made in an earlier schema of the path would be found in place of this one. */
export function relationQuestion(given: string, path: Path): string {
  const name = literal(given);
  return `WITH ${schemasIn(path)},
    found AS (SELECT c.*, schema, place, concat(schema, '.', relname) AS full_name,
        greatest(reltuples, pg_stat_get_live_tuples(c.oid), 100) AS size,
        CASE WHEN relkind IN ('r', 'p') THEN cache_guard.watched(c.oid)::jsonb END AS watched
      FROM path JOIN pg_class c ON relnamespace = id AND relname = ${name} ORDER BY place LIMIT 1),
    facts AS MATERIALIZED (SELECT *, coalesce(watched ->> 'source', full_name) AS source,
      ${NAMESAKES} AS has_namesakes FROM found)
    SELECT json_build_object(
      'uses', ARRAY(
        SELECT ${use('relation', 'path.schema', name, `coalesce(source, ${name})`)}
        FROM path LEFT JOIN facts ON true
        WHERE path.place <= coalesce(facts.place, path.place) AND path.schema <> 'pg_catalog'
        UNION ALL SELECT ${use('namesakes', `''`, name, 'source')} FROM facts WHERE NOT has_namesakes),
      'answer', (SELECT jsonb_build_object('fullName', full_name, 'source', source,
          'isSystem', found.oid < ${USERS}, 'hasNamesakes', has_namesakes) ||
        CASE WHEN found.oid < ${USERS} THEN '{}'
        WHEN relkind = 'v' THEN jsonb_build_object('definition', pg_get_viewdef(found.oid))
        ELSE jsonb_build_object('name', relname, 'columns', ${COLUMNS},
          'others', coalesce(watched -> 'others', '[]'),
          'fault', CASE WHEN relkind = 'm' THEN 'materialized' WHEN watched IS NULL THEN 'foreign'
            ELSE watched ->> 'fault' END,
          'policies', CASE WHEN relrowsecurity THEN ARRAY(SELECT pg_get_expr(polqual, polrelid)
            FROM pg_policy WHERE polrelid = found.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL) END)
        END FROM facts found))`;
}

export function routinesQuestion(given: string, path: Path): string {
  const name = literal(given);
  return `WITH ${schemasIn(path)},
    types AS (SELECT t.oid FROM path JOIN pg_type t ON typnamespace = id AND typname = ${name}),
    named AS (SELECT p.oid FROM path JOIN pg_proc p ON pronamespace = id AND proname = ${name}),
    reached AS (SELECT p.*, lanname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
      WHERE p.oid = ANY (ARRAY(SELECT oid FROM named
        UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn]::oid[]) FROM pg_aggregate
          WHERE aggfnoid IN (SELECT oid FROM named WHERE oid >= ${USERS})
        UNION SELECT oprcode FROM path JOIN pg_operator o
          ON oprnamespace = id AND oprname = ${name} AND o.oid >= ${USERS}
        UNION SELECT castfunc FROM pg_cast
          WHERE oid >= ${USERS} AND casttarget IN (SELECT oid FROM types)))),
    own AS (SELECT CASE WHEN EXISTS (SELECT FROM types WHERE oid >= ${USERS})
      OR EXISTS (SELECT FROM reached WHERE oid >= ${USERS} AND lanname NOT IN ('c', 'internal'))
      THEN concat(${name}, '()') END AS source)
    SELECT json_build_object(
      'uses', ARRAY(SELECT ${use('routine', `''`, 'name', 'source')} FROM (
        SELECT ${name} AS name UNION SELECT proname::text FROM reached WHERE oid >= ${USERS}) names),
      'answer', json_build_object('source', source, 'hasNamesakes', source IS NOT NULL AND (SELECT
          count(DISTINCT pronamespace) > 1 FROM pg_proc WHERE proname = ${name} AND oid >= ${USERS}),
        'routines', ARRAY(
        SELECT json_build_object('id', oid::bigint, 'name', proname, 'isBuiltIn', oid < ${USERS},
          'volatility', provolatile, 'language', lanname, 'givesRows', proretset,
          'config', coalesce(proconfig, '{}'),
          'owner', CASE WHEN prosecdef THEN pg_get_userbyid(proowner) END,
          'body', CASE WHEN lanname = 'sql' THEN prosrc END,
          'definition', CASE WHEN oid >= ${USERS} AND prokind = 'f'
            AND (pronargdefaults > 0 OR lanname = 'sql' AND provolatile <> 'i')
            THEN pg_get_functiondef(oid) END)
        FROM reached WHERE provolatile <> 'i' OR oid >= ${USERS} AND pronargdefaults > 0)))
    FROM own`;
}

/** The names of the functions that may change a setting of their caller's session. */
export const SETTERS_QUESTION = `SELECT json_build_object('answer', ARRAY(
  SELECT DISTINCT proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
  WHERE p.oid >= ${USERS} AND provolatile = 'v' AND prorettype <> 'trigger'::regtype
    AND lanname NOT IN ('c', 'internal')))`;

export const ROLES = 'roles';
export const ROLES_QUESTION = `SELECT json_build_object('answer', true,
  'uses', ARRAY[${use('roles', `''`, `''`, `'${ROLES}'`)}])`;

export const SHAPES_QUESTION = `SELECT json_build_object('answer', ARRAY(
  SELECT json_build_object('name', relname, 'fullName', c.oid::regclass,
    'columns', ARRAY(SELECT attname FROM ${columnsOf('c.oid')}),
    'primaryKey', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey)),
    'kind', (SELECT ${KIND} FROM pg_attribute WHERE attrelid = c.oid AND attnum = indkey[0]))
  FROM (SELECT DISTINCT ON (relname) oid, relname FROM pg_class WHERE oid IN (${WATCHED_TABLES})) c
  JOIN pg_index ON indrelid = c.oid AND indisprimary))`;
