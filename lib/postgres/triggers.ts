import { AS_OWNER, NOTICE_CODE, OWN_PATH, SCHEMA_VERSION } from './schema.js';

// These are row triggers: statement triggers miss a write that comes through a parent table or
// from logical replication. The insert stays outside the EXCEPTION block, where each row would
// use up a transaction id.
const TRIGGER = `
DECLARE
  seen integer := coalesce(nullif(current_setting(%1$L, true), ''), '0');
  id xid8;
  mark text;
  change text;
BEGIN
  -- Past 500 rows in a transaction, the whole table is noted once.
  IF seen > 500 THEN RETURN NULL; END IF;
  seen := set_config(%1$L, (seen + 1)::text, true);
  IF seen <= 500 AND TG_OP <> 'TRUNCATE' THEN
    BEGIN
      change := json_build_array(ARRAY[%3$s]::text[], ARRAY[%4$s]::text[]);
    EXCEPTION WHEN OTHERS THEN
      -- A column was renamed or dropped.
      change := NULL;
    END;
  END IF;
  id := pg_current_xact_id();
  mark := concat(id, '@', date_part('epoch', now()));
  INSERT INTO cache_guard.outbox VALUES (id, mark, %2$L, change);
  IF current_setting('application_name') <> 'psql' THEN
    RAISE INFO USING ERRCODE = '${NOTICE_CODE}', MESSAGE = json_build_array(mark, %2$L, change);
  END IF;
  -- This bounds the outbox while no application runs.
  IF mod(id::text::numeric + seen, 251) = 0 THEN
    PERFORM cache_guard.prune('30 seconds', by_writer => true);
  END IF;
  RETURN NULL;
END`;

/** The functions that put triggers on tables, and take them off. */
export const WATCHING = `
-- A table by its exact name, with or without its schema, or else as SQL would read the name.
CREATE OR REPLACE FUNCTION cache_guard.find(given text) RETURNS regclass
LANGUAGE plpgsql STABLE AS $body$
BEGIN
  RETURN coalesce(
    to_regclass(quote_ident(given)),
    (SELECT min(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE concat(n.nspname, '.', c.relname) = given),
    given::regclass);
END $body$;

-- A table with its partitions and the tables that inherit from it.
CREATE OR REPLACE FUNCTION cache_guard.family(target regclass) RETURNS oid[]
LANGUAGE sql STABLE ${OWN_PATH} AS $body$
  WITH RECURSIVE member(id) AS (
    SELECT coalesce(pg_partition_root(target), target)::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN member ON inhparent = id)
  SELECT array_agg(id) FROM member
$body$;

-- How a table's changes are named. "keys" tell rows apart. Each of "apart" (counters, times and
-- flags) is followed by itself, and the columns of "main" together.
CREATE OR REPLACE FUNCTION cache_guard.layout(target regclass) RETURNS jsonb
LANGUAGE sql STABLE ${OWN_PATH} AS $body$
  WITH col AS (
    SELECT attname, attnum, typcategory IN ('N', 'D', 'B') AS is_small,
      CASE WHEN NOT EXISTS (SELECT FROM pg_index WHERE indrelid = target AND indkey[0] = attnum)
          AND NOT EXISTS (SELECT FROM pg_constraint
            WHERE conrelid = target AND contype = 'f' AND attnum = ANY (conkey)) THEN NULL
        WHEN atttypid IN (20, 21, 23) THEN 'integer'
        WHEN atttypid = 2950 THEN 'uuid'
        WHEN atttypid IN (25, 1043) THEN 'text' END AS kind
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = target AND attnum > 0 AND NOT attisdropped)
  SELECT jsonb_build_object(
    'version', ${SCHEMA_VERSION},
    'source', (SELECT concat(nspname, '.', relname) FROM pg_class c
      JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = target),
    'keys', ARRAY(SELECT ARRAY[attname::text, kind] FROM col WHERE kind IS NOT NULL ORDER BY attnum),
    'apart', ARRAY(SELECT attname FROM col WHERE kind IS NULL AND is_small ORDER BY attnum),
    'main', ARRAY(SELECT attname FROM col WHERE kind IS NOT NULL OR NOT is_small ORDER BY attnum))
$body$;

-- The name of the trigger function for a table's present layout. Partitions share their root's.
CREATE OR REPLACE FUNCTION cache_guard.function_of(target regclass) RETURNS text
LANGUAGE sql STABLE ${OWN_PATH} AS $body$
  SELECT 'note_' || left(encode(sha256(convert_to(
    cache_guard.layout(coalesce(pg_partition_root(target), target))::text, 'UTF8')), 'hex'), 16)
$body$;

CREATE OR REPLACE FUNCTION cache_guard.compile(note text, layout jsonb) RETURNS void
LANGUAGE plpgsql ${OWN_PATH} AS $body$
DECLARE
  parts text;
  keys text;
BEGIN
  SELECT string_agg(format('CASE WHEN TG_OP = %L AND NOT record_image_eq(ROW(OLD.%2$I), '
      'ROW(NEW.%2$I)) THEN %2$L END', 'UPDATE', col), ', ')
    INTO parts FROM jsonb_array_elements_text(layout -> 'apart') col;
  SELECT parts || format(', CASE WHEN TG_OP <> %L OR NOT record_image_eq(ROW(%s), ROW(%s)) '
      'THEN %L END', 'UPDATE', string_agg(format('OLD.%I', col), ', '),
      string_agg(format('NEW.%I', col), ', '), 'main')
    INTO parts FROM jsonb_array_elements_text(layout -> 'main') col;
  -- Text is hashed, as it may be long or secret.
  SELECT string_agg(format('CASE WHEN %1$s.%2$I IS NOT NULL THEN concat(%3$L, ' || CASE k ->> 1
      WHEN 'text' THEN 'left(encode(sha256(convert_to(concat(%1$s.%2$I), %4$L)), %5$L), 16)'
      ELSE '%1$s.%2$I' END || ') END', side, k ->> 0, (k ->> 0) || '=', 'UTF8', 'hex'), ', ')
    INTO keys FROM jsonb_array_elements(layout -> 'keys') k, unnest(ARRAY['OLD', 'NEW']) side;
  EXECUTE format('CREATE FUNCTION cache_guard.%I() RETURNS trigger LANGUAGE plpgsql '
    '${AS_OWNER} AS %L', note,
    format($trigger$${TRIGGER}$trigger$, 'cache_guard.' || note, layout ->> 'source', parts, keys));
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.unwatch(target regclass, if_outdated boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql ${OWN_PATH} AS $body$
DECLARE
  members oid[] := cache_guard.family(target);
  found_one record;
  has_dropped boolean := false;
BEGIN
  FOR found_one IN SELECT tgname, proname, tgrelid::regclass AS member
    FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'cache_guard'::regnamespace AND tgparentid = 0 AND tgrelid = ANY (members)
  LOOP
    CONTINUE WHEN if_outdated AND found_one.proname = cache_guard.function_of(found_one.member);
    EXECUTE format('DROP TRIGGER %I ON %s', found_one.tgname, found_one.member);
    has_dropped := true;
  END LOOP;
  IF NOT has_dropped THEN RETURN; END IF;
  FOR found_one IN SELECT proname FROM pg_proc p
    WHERE pronamespace = 'cache_guard'::regnamespace AND prorettype = 'trigger'::regtype
      AND pg_has_role(proowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid)
  LOOP
    EXECUTE format('DROP FUNCTION cache_guard.%I()', found_one.proname);
  END LOOP;
END $body$;

-- Leaves the triggers that are right as they are, so it locks and evicts nothing without need.
CREATE OR REPLACE FUNCTION cache_guard.watch(target regclass) RETURNS void
LANGUAGE plpgsql ${OWN_PATH} AS $body$
DECLARE
  members oid[] := cache_guard.family(target);
  member record;
  layout jsonb;
  note text;
  present name[];
  made record;
  -- The condition makes a trigger depend on the outbox, so that none can be left without it.
  action text := 'WHEN (''cache_guard.outbox''::regclass IS NOT NULL) '
    'EXECUTE FUNCTION cache_guard.%I(%L)';
BEGIN
  IF (SELECT relkind NOT IN ('r', 'p') OR relnamespace = 'cache_guard'::regnamespace
      FROM pg_class WHERE oid = target) THEN
    RAISE 'cache_guard cannot watch %. Name a table, and for a view the tables behind it.', target;
  END IF;
  PERFORM cache_guard.unwatch(target, if_outdated => true);
  FOR member IN SELECT oid::regclass AS id, relispartition,
      coalesce(pg_partition_root(oid), oid::regclass) AS root
    FROM pg_class WHERE oid = ANY (members) AND relkind IN ('r', 'p') ORDER BY oid
  LOOP
    layout := cache_guard.layout(member.root);
    note := cache_guard.function_of(member.root);
    IF to_regproc('cache_guard.' || note) IS NULL THEN PERFORM cache_guard.compile(note, layout); END IF;
    present := ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = member.id);
    -- A partition gets its row trigger from its parent.
    IF NOT member.relispartition AND 'cache_guard_' || note <> ALL (present) THEN
      EXECUTE format('CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
        || action, 'cache_guard_' || note, member.id, note, layout);
    END IF;
    IF 'cache_guard_truncate' <> ALL (present) THEN
      EXECUTE format('CREATE TRIGGER cache_guard_truncate AFTER TRUNCATE ON %s ' || action,
        member.id, note, layout);
    END IF;
  END LOOP;
  -- ALWAYS: also under session_replication_role = replica.
  FOR made IN SELECT tgname, tgrelid::regclass AS id FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'cache_guard'::regnamespace AND tgenabled <> 'A' AND tgrelid = ANY (members)
  LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', made.id, made.tgname);
  END LOOP;
END $body$;`;
