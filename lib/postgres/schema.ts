/** The version of what the migration creates. Once released, a version's SQL never changes. */
export const SCHEMA_VERSION = 1;

/** The SQLSTATE of the notices in which a trigger tells the writer what it changed. */
export const NOTICE_CODE = 'CG001';

const TABLES = `
CREATE SCHEMA IF NOT EXISTS cache_guard;

-- The tables are unlogged. A crash or a failover empties them, and the cache then starts anew.

-- One row for each changed row. A null change stands for the whole table.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.outbox (
  xid xid8 NOT NULL,
  mark text NOT NULL,
  source text NOT NULL,
  change text
);
CREATE INDEX IF NOT EXISTS outbox_xid ON cache_guard.outbox (xid);

-- The transactions whose writer has evicted already.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.evicted (
  fleet text NOT NULL,
  marks text[] NOT NULL,
  noted_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS evicted_noted_at ON cache_guard.evicted (noted_at);

-- What "pruned" sees has left the outbox, and what "due" sees leaves it next.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.state (
  single boolean PRIMARY KEY DEFAULT true CHECK (single),
  era uuid NOT NULL DEFAULT gen_random_uuid(),
  pruned pg_snapshot,
  due pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
  due_since timestamptz NOT NULL DEFAULT now()
);`;

const AS_OWNER = 'SECURITY DEFINER SET search_path = pg_catalog, pg_temp';

const FOLLOWING = `
-- Deletes what was committed before the last pruning, if that was long enough ago. Never waits.
CREATE OR REPLACE FUNCTION cache_guard.prune(keep interval) RETURNS void
LANGUAGE plpgsql ${AS_OWNER} SET lock_timeout = '1ms' AS $body$
DECLARE
  horizon pg_snapshot;
BEGIN
  -- A serializable reader of the outbox can make other writers retry, so it is the last resort.
  IF current_setting('transaction_isolation') = 'serializable' THEN keep := keep * 20; END IF;
  IF NOT EXISTS (SELECT FROM cache_guard.state) THEN
    INSERT INTO cache_guard.state DEFAULT VALUES;
  END IF;
  SELECT due INTO horizon FROM cache_guard.state WHERE due_since < now() - keep
    FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN RETURN; END IF;
  DELETE FROM cache_guard.outbox
    WHERE xid < pg_snapshot_xmax(horizon) AND pg_visible_in_snapshot(xid, horizon);
  UPDATE cache_guard.state SET pruned = CASE WHEN FOUND THEN horizon ELSE pruned END,
    due = pg_current_snapshot(), due_since = now() WHERE single;
  DELETE FROM cache_guard.evicted WHERE noted_at < now() - keep;
EXCEPTION WHEN OTHERS THEN
  RETURN;
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.note_evicted(fleet text, marks text[]) RETURNS void
LANGUAGE sql ${AS_OWNER} AS $body$
  INSERT INTO cache_guard.evicted VALUES (fleet, marks)
$body$;

-- The changes that were committed between two snapshots. Ids commit out of order, so no single
-- id could serve as the cursor.
CREATE OR REPLACE FUNCTION cache_guard.changes(reader text, since pg_snapshot, upto pg_snapshot)
RETURNS json LANGUAGE plpgsql STABLE ${AS_OWNER} SET jit = off SET enable_seqscan = off AS $body$
DECLARE
  running xid8[] := ARRAY(SELECT pg_snapshot_xip(since));
BEGIN
  RETURN (SELECT json_build_object(
    'version', ${SCHEMA_VERSION},
    'era', concat(era, ' ', tableoid, ' ', extract(epoch FROM pg_postmaster_start_time())::numeric),
    'snapshot', pg_current_snapshot()::text,
    'isComplete', pruned IS NULL OR (pg_snapshot_xmax(pruned) <= pg_snapshot_xmax(since)
      AND NOT EXISTS (SELECT FROM unnest(running) x WHERE pg_visible_in_snapshot(x, pruned))),
    'tables', ARRAY(
      SELECT json_build_array(source,
        CASE WHEN count(DISTINCT change) <= 2000 AND every(change IS NOT NULL)
          THEN array_agg(DISTINCT change) END)
      FROM cache_guard.outbox
      WHERE (xid >= pg_snapshot_xmax(since) OR xid = ANY (running))
        AND (upto IS NULL OR pg_visible_in_snapshot(xid, upto))
        AND mark NOT IN (SELECT unnest(marks) FROM cache_guard.evicted
          WHERE fleet = reader AND noted_at > now() - interval '1 second')
      GROUP BY source)
  ) FROM cache_guard.state);
END $body$;`;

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
  IF seen = 1 AND mod(id::text::numeric, 251) = 0 THEN
    PERFORM cache_guard.prune('30 seconds');
  END IF;
  RETURN NULL;
END`;

const WATCHING = `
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
CREATE OR REPLACE FUNCTION cache_guard.family(target regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $body$
  WITH RECURSIVE member(id, depth) AS (
    SELECT coalesce(pg_partition_root(target), target)::oid, 0
    UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN member ON inhparent = id)
  SELECT id::regclass FROM member ORDER BY depth
$body$;

-- How a table's changes are named. "keys" tell rows apart. Each of "apart" (counters, times and
-- flags) is followed by itself, and the columns of "main" together.
CREATE OR REPLACE FUNCTION cache_guard.layout(target regclass) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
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

-- Creates the trigger function for a layout, and returns its name.
CREATE OR REPLACE FUNCTION cache_guard.compile(layout jsonb) RETURNS text
LANGUAGE plpgsql AS $body$
DECLARE
  id text := left(encode(sha256(convert_to(layout::text, 'UTF8')), 'hex'), 16);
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
  EXECUTE format('CREATE OR REPLACE FUNCTION cache_guard.%I() RETURNS trigger LANGUAGE plpgsql '
    '${AS_OWNER} AS %L', 'note_' || id,
    format($trigger$${TRIGGER}$trigger$, 'cache_guard.rows_' || id, layout ->> 'source', parts, keys));
  RETURN 'note_' || id;
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.unwatch(target regclass) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
  found_one record;
BEGIN
  FOR found_one IN SELECT tgname, tgrelid::regclass AS member
    FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'cache_guard'::regnamespace AND tgparentid = 0
      AND tgrelid IN (SELECT cache_guard.family(target))
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', found_one.tgname, found_one.member);
  END LOOP;
  FOR found_one IN SELECT proname FROM pg_proc p
    WHERE pronamespace = 'cache_guard'::regnamespace AND prorettype = 'trigger'::regtype
      AND pg_has_role(proowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid)
  LOOP
    EXECUTE format('DROP FUNCTION cache_guard.%I()', found_one.proname);
  END LOOP;
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.watch(target regclass) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
  member record;
  layout jsonb;
  note text;
  made record;
  -- The condition makes a trigger depend on the outbox, so that none can be left without it.
  action text := 'WHEN (''cache_guard.outbox''::regclass IS NOT NULL) '
    'EXECUTE FUNCTION cache_guard.%I(%L)';
BEGIN
  IF (SELECT relkind NOT IN ('r', 'p') OR relnamespace = 'cache_guard'::regnamespace
      FROM pg_class WHERE oid = target) THEN
    RAISE 'cache_guard cannot watch %. Name a table, and for a view the tables behind it.', target;
  END IF;
  PERFORM cache_guard.unwatch(target);
  FOR member IN SELECT DISTINCT ON (c.oid) id, relispartition,
      coalesce(pg_partition_root(id), id) AS root
    FROM cache_guard.family(target) id JOIN pg_class c ON c.oid = id WHERE relkind IN ('r', 'p')
  LOOP
    layout := cache_guard.layout(member.root);
    note := cache_guard.compile(layout);
    -- A partition gets its row trigger from its parent.
    IF NOT member.relispartition THEN
      EXECUTE format('CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
        || action, 'cache_guard_' || note, member.id, note, layout);
    END IF;
    EXECUTE format('CREATE TRIGGER cache_guard_truncate AFTER TRUNCATE ON %s ' || action,
      member.id, note, layout);
  END LOOP;
  -- ALWAYS: also under session_replication_role = replica.
  FOR made IN SELECT tgname, tgrelid::regclass AS id FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'cache_guard'::regnamespace AND tgrelid IN (SELECT cache_guard.family(target))
  LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', made.id, made.tgname);
  END LOOP;
END $body$;`;

/** Creates the schema `cache_guard`. It can be run again, and watches no table yet. */
export const SCHEMA = [TABLES, FOLLOWING, WATCHING].join('\n');
