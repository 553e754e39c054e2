import { BY_INDEX, OWN_PATH } from './schema.js';
import { OUR_TRIGGERS } from './triggers.js';

/** A definition that entries rely on, as it was when it was read. */
export interface Use {
  readonly kind: 'relation' | 'namesakes' | 'routine' | 'roles';
  readonly schema: string | null;
  readonly name: string | null;
  readonly fingerprint: string;
  /** The source whose entries go when it changes, or `null` for every entry. */
  readonly evicts: string | null;
}

/** Lower ids are PostgreSQL's own objects. */
export const USERS = 16384;

/** A row's `xmin` also shows a change that was undone, such as a trigger that was off for a while. */
export const FINGERPRINT = `
-- Changes with whatever can change the meaning of a name without a write. It locks no user's object.
CREATE OR REPLACE FUNCTION cache_guard.fingerprint(kind text, schema text, name text) RETURNS text
LANGUAGE plpgsql STABLE ${OWN_PATH} ${BY_INDEX} AS $body$
DECLARE
  wanted name := name;
  target oid;
  facts text[];
BEGIN
  CASE kind WHEN 'relation' THEN
    SELECT c.oid, ARRAY[(c.oid, relkind, relowner, relacl, reloptions, relrowsecurity, relforcerowsecurity,
        nspowner, nspacl, (SELECT xmin FROM pg_type WHERE oid = reltype))::text] INTO target, facts
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = wanted AND nspname = schema::name;
    facts := facts || ARRAY(
      WITH RECURSIVE types(id) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = target AND atttypid >= ${USERS}
        UNION SELECT part FROM types, LATERAL (SELECT * FROM pg_type WHERE oid = id OFFSET 0) t,
          unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)) part
        WHERE part >= ${USERS})
      SELECT concat('a', attnum, ' ', xmin) FROM pg_attribute WHERE attrelid = target AND attnum > 0
      UNION ALL SELECT DISTINCT concat('u', (indkey, indisprimary, indisvalid, indimmediate, indpred IS NULL))
        FROM pg_index WHERE indrelid = target AND indisunique
      UNION ALL SELECT concat('r', xmin) FROM pg_rewrite WHERE ev_class = target
      UNION ALL SELECT concat('p', oid, ' ', xmin) FROM pg_policy WHERE polrelid = target
      UNION ALL SELECT concat('y', id, ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = id ORDER BY enumsortorder),
        ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = id)
          ORDER BY attnum)) FROM types
      -- A partition has no trigger for TRUNCATE, which gives it a new file.
      UNION ALL SELECT concat('m', id, (SELECT relfilenode FROM pg_class WHERE oid = id AND relispartition),
        ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = id ORDER BY inhseqno),
        ARRAY(SELECT (t.xmin, p.xmin) FROM ${OUR_TRIGGERS} WHERE tgrelid = id ORDER BY tgname))
        FROM unnest(cache_guard.family(target)) id);
  WHEN 'namesakes' THEN
    facts := ARRAY(SELECT (c.oid, nspname, nspacl, EXISTS (SELECT FROM ${OUR_TRIGGERS} WHERE tgrelid = c.oid OFFSET 0))::text
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = wanted AND relpersistence <> 't');
  WHEN 'routine' THEN
    facts := ARRAY(SELECT (id, written, nspname, nspacl)::text FROM pg_namespace n JOIN (
      SELECT oid, xmin::text, pronamespace FROM pg_proc WHERE proname = wanted
      UNION ALL SELECT oid, (xmin, (SELECT xmin FROM pg_proc WHERE oid = oprcode))::text, oprnamespace
        FROM pg_operator WHERE oprname = wanted
      UNION ALL SELECT oid, concat(xmin, ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = t.oid
        ORDER BY enumsortorder)), typnamespace FROM pg_type t WHERE typname = wanted
      UNION ALL SELECT k.oid, (k.xmin, (SELECT xmin FROM pg_proc WHERE oid = castfunc))::text, typnamespace
        FROM pg_cast k JOIN pg_type t ON t.oid = casttarget WHERE typname = wanted AND k.oid >= ${USERS}
    ) named(id, written, home) ON n.oid = home WHERE id >= ${USERS} AND nspname !~ '^pg_temp');
  WHEN 'roles' THEN
    facts := ARRAY(SELECT m::text FROM pg_auth_members m
      UNION ALL SELECT datdba::text FROM pg_database WHERE datname = current_database()
      UNION ALL SELECT (oid, rolsuper, rolbypassrls, rolinherit)::text FROM pg_roles
        WHERE rolsuper OR rolbypassrls OR NOT rolinherit);
  ELSE RETURN NULL;
  END CASE;
  RETURN (SELECT coalesce(sum(hashtextextended(fact COLLATE "C", 0)), 0) FROM unnest(facts) fact);
END $body$;`;
