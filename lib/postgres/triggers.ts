import { AS_OWNER, BY_INDEX, MARK, NOTICE_CODE, OWN_PATH, SCHEMA_VERSION } from './schema.js';

/** `OFFSET 0` keeps the planner from starting at the functions, of which there is one for each table. */
export const OUR_TRIGGERS = `pg_trigger t JOIN LATERAL (SELECT oid, xmin, prosrc FROM pg_proc
      WHERE oid = tgfoid AND pronamespace = to_regnamespace('cache_guard') OFFSET 0) p ON true`;
/** The oids of the watched tables, without their partitions. */
export const WATCHED_TABLES = `SELECT tgrelid FROM pg_catalog.pg_trigger WHERE tgname = 'cache_guard_truncate'`;
/** The values of `tgtype` for AFTER INSERT OR UPDATE OR DELETE FOR EACH ROW, and AFTER TRUNCATE. */
const [ON_ROWS, ON_TRUNCATE] = [29, 32];
export const KIND = `CASE WHEN atttypid IN (20, 21, 23) THEN 'integer' WHEN atttypid = 2950 THEN 'uuid'
      WHEN atttypid IN (25, 1043) AND (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation)
      THEN 'text' END`;

// These are row triggers: statement triggers miss a write that comes through a parent table or
// from logical replication. The insert stays outside the EXCEPTION block, where each row would
// use up a transaction id. A process that does not read the notice's DETAIL evicts the whole table.
const TRIGGER = `-- %1$s
DECLARE
  seen integer := coalesce(nullif(current_setting(%2$L, true), ''), '0');
  id xid8;
  mark text;
  change text;
BEGIN
  -- Past 100 rows in a transaction, the whole table is noted once.
  IF seen > 100 THEN RETURN NULL; END IF;
  seen := set_config(%2$L, (seen + 1)::text, true);
  IF seen <= 100 AND TG_OP <> 'TRUNCATE' THEN
    BEGIN
      IF TG_OP = 'UPDATE' THEN
        change := json_build_array(ARRAY[%4$s]::text[],
          array_remove(ARRAY[%5$s]::text[], NULL), array_remove(ARRAY[%6$s]::text[], NULL));
      ELSE
        change := json_build_array(ARRAY[%4$s]::text[], '{rows}'::text[], '{}'::text[]);
      END IF;
    EXCEPTION WHEN OTHERS THEN
      -- A column was renamed or dropped.
      change := NULL;
    END;
  END IF;
  id := pg_current_xact_id();
  mark := ${MARK};
  INSERT INTO cache_guard.outbox VALUES (id, mark, %3$L, change);
  IF current_setting('application_name') <> 'psql' THEN
    RAISE INFO USING ERRCODE = '${NOTICE_CODE}', MESSAGE = json_build_array(mark, %3$L, NULL), DETAIL = concat(change);
  END IF;
  -- This bounds the outbox while no application polls.
  IF mod(id::text::bigint + seen, 251) = 0 THEN PERFORM cache_guard.prune('30 seconds', true); END IF;
  RETURN NULL;
END`;

/** The functions that put triggers on tables, describe them, and take them off. */
export const WATCHING = `
-- A table by its exact name, with or without its schema, or else as SQL would read the name.
CREATE OR REPLACE FUNCTION cache_guard.find(given text) RETURNS regclass LANGUAGE plpgsql STABLE AS $body$
BEGIN
  RETURN coalesce(to_regclass(quote_ident(given)),
    (SELECT min(c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE concat(n.nspname, '.', c.relname) = given), given::regclass);
END $body$;

-- A table with its partitions and the tables that inherit from it.
CREATE OR REPLACE FUNCTION cache_guard.family(target regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE ${OWN_PATH} AS $body$
BEGIN
  RETURN ARRAY(WITH RECURSIVE member(id) AS (SELECT target::oid
    UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = id)) FROM member) TABLE member);
END $body$;

-- The function that notes a table's changes, if both its triggers are there. A partition has its root's.
CREATE OR REPLACE FUNCTION cache_guard.note_of(target regclass, OUT id oid, OUT body text)
LANGUAGE plpgsql STABLE ${OWN_PATH} AS $body$
BEGIN
  SELECT p.oid, prosrc INTO id, body FROM ${OUR_TRIGGERS}
    WHERE tgrelid = coalesce(pg_partition_root(target), target) AND prosrc LIKE '-- {%'
    GROUP BY p.oid, prosrc HAVING array_agg(tgtype) @> '{${ON_ROWS},${ON_TRUNCATE}}';
END $body$;

-- How a table's changes are named. "keys" tell rows apart, and "small" are numbers, times and flags.
CREATE OR REPLACE FUNCTION cache_guard.layout(target regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE ${OWN_PATH} AS $body$
BEGIN
  RETURN (WITH col AS (
    SELECT attname, (SELECT typcategory IN ('N', 'D', 'B') FROM pg_type WHERE oid = atttypid) AS is_small,
      CASE WHEN attnum IN (SELECT indkey[0] FROM pg_index WHERE indrelid = target
        UNION SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = target AND contype = 'f') THEN ${KIND} END AS kind
    -- A trigger cannot read a virtual column.
    FROM pg_attribute WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' ORDER BY attnum)
  SELECT jsonb_build_object('source', concat(nspname, '.', relname),
    'keys', ARRAY(SELECT ARRAY[attname::text, kind] FROM col WHERE kind IS NOT NULL),
    'small', ARRAY(SELECT attname FROM col WHERE kind IS NULL AND is_small),
    'large', ARRAY(SELECT attname FROM col WHERE kind IS NULL AND NOT is_small))
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = target);
END $body$;

-- The body of a table's trigger function. Its first line holds the layout.
CREATE OR REPLACE FUNCTION cache_guard.body_of(layout jsonb) RETURNS text
LANGUAGE plpgsql STABLE ${OWN_PATH} AS $body$
DECLARE
  changed text := 'CASE WHEN NOT record_image_eq(ROW(OLD.%1$I), ROW(NEW.%1$I)) THEN %2$L END';
BEGIN
  RETURN format($trigger$${TRIGGER}$trigger$, layout,
    'cache_guard.rows_' || to_hex(hashtextextended(layout ->> 'source', 0)), layout ->> 'source',
    -- Text and UUIDs are hashed, as they may be long or secret.
    (SELECT string_agg(format(CASE k ->> 1 WHEN 'integer' THEN '%1$L || %2$s.%3$I::text'
        ELSE '%1$L || left(encode(sha256(convert_to(%2$s.%3$I::text, ''UTF8'')), ''hex''), 16)' END,
      (k ->> 0) || '=', side, k ->> 0), ', ') FROM jsonb_array_elements(layout -> 'keys') k, unnest('{OLD,NEW}'::text[]) side),
    (SELECT string_agg(format(changed, col, part), ', ') FROM (
      SELECT k ->> 0, 'rows' FROM jsonb_array_elements(layout -> 'keys') k
      UNION ALL SELECT col, col FROM jsonb_array_elements_text(layout -> 'small') col) parts(col, part)),
    (SELECT string_agg(format(changed, col, col), ', ') FROM jsonb_array_elements_text(layout -> 'large') col));
END $body$;

-- What the triggers note of a table, as far as that still fits its columns, or why they may miss a change.
CREATE OR REPLACE FUNCTION cache_guard.watched(target regclass) RETURNS json
LANGUAGE plpgsql STABLE ${OWN_PATH} ${BY_INDEX} AS $body$
DECLARE
  fault text;
  sources text[];
  layout jsonb := substring((cache_guard.note_of(target)).body FROM '^-- ([^\\n]*)');
BEGIN
  SELECT CASE WHEN bool_or(note.id IS NULL AND EXISTS (SELECT FROM ${OUR_TRIGGERS}
        WHERE tgrelid = c.oid AND prosrc NOT LIKE '-- {%')) THEN 'outdated'
      WHEN bool_or(states IS NULL OR relkind NOT IN ('r', 'p')) IS NOT FALSE THEN 'unwatched'
      WHEN bool_or(states ~ '[DR]') THEN 'disabled' WHEN bool_or(states ~ 'O') THEN 'not always' END,
    array_agg(DISTINCT substring(note.body FROM '^-- ([^\\n]*)')::json ->> 'source') INTO fault, sources
  FROM pg_class c, cache_guard.note_of(c.oid) note, LATERAL (SELECT string_agg(tgenabled::text, '') AS states
    FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = note.id) made
  WHERE c.oid = ANY ((SELECT cache_guard.family(target))::oid[]);
  IF fault IS NOT NULL THEN RETURN json_build_object('fault', fault); END IF;
  RETURN (WITH col AS (SELECT attname::text AS name, ${KIND} AS kind FROM pg_attribute
    WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' ORDER BY attnum)
  SELECT json_build_object('source', layout ->> 'source', 'others', array_remove(sources, layout ->> 'source'),
    'keys', ARRAY(SELECT ARRAY[name, kind] FROM col
      WHERE jsonb_build_array(name, kind) IN (SELECT jsonb_array_elements(layout -> 'keys'))),
    'small', ARRAY(SELECT name FROM col WHERE jsonb_exists(layout -> 'small', name)),
    'large', ARRAY(SELECT name FROM col WHERE jsonb_exists(layout -> 'large', name))));
END $body$;

-- The lock that "watch" needs, if any. A function is replaced only while nobody writes to its table:
-- what the old one noted could otherwise commit after an entry has relied on the new layout.
CREATE OR REPLACE FUNCTION cache_guard.lock_for(target regclass) RETURNS text
LANGUAGE plpgsql STABLE ${OWN_PATH} ${BY_INDEX} AS $body$
BEGIN
  IF (SELECT relkind NOT IN ('r', 'p') OR relnamespace = to_regnamespace('cache_guard') FROM pg_class WHERE oid = target) THEN
    RAISE 'cache_guard cannot watch %. Name a table, and for a view the tables behind it.', target;
  END IF;
  RETURN (SELECT min(CASE WHEN tgfoid IS DISTINCT FROM note.id AND tgfoid IS NOT NULL THEN 'ACCESS EXCLUSIVE'
      WHEN tgenabled IS DISTINCT FROM 'A' OR (NOT relispartition
        AND note.body <> cache_guard.body_of(cache_guard.layout(c.oid))) THEN 'SHARE ROW EXCLUSIVE' END)
    FROM pg_class c CROSS JOIN cache_guard.note_of(c.oid) note
      LEFT JOIN LATERAL (SELECT t.* FROM ${OUR_TRIGGERS} WHERE tgrelid = c.oid OFFSET 0) made ON true
    WHERE c.oid = ANY ((SELECT cache_guard.family(target))::oid[]) AND relkind IN ('r', 'p'));
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.unwatch(target regclass, if_outdated boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql ${OWN_PATH} ${BY_INDEX} AS $body$
DECLARE
  made record;
BEGIN
  FOR made IN SELECT tgname, tgrelid::regclass AS id FROM ${OUR_TRIGGERS}
    WHERE tgrelid = ANY ((SELECT cache_guard.family(coalesce(pg_partition_root(target), target)))::oid[]) AND tgparentid = 0
      AND (NOT if_outdated OR tgfoid IS DISTINCT FROM (cache_guard.note_of(tgrelid)).id)
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', made.tgname, made.id);
  END LOOP;
END $body$;

-- Leaves what is right as it is, so it locks and evicts nothing without need.
CREATE OR REPLACE FUNCTION cache_guard.watch(target regclass) RETURNS void
LANGUAGE plpgsql ${OWN_PATH} ${BY_INDEX} AS $body$
DECLARE
  root regclass := coalesce(pg_partition_root(target), target);
  mode text := cache_guard.lock_for(root);
  made record;
  note text;
  -- The condition makes a trigger depend on the outbox, so that none can be left without it.
  action text := 'WHEN (''cache_guard.outbox''::regclass IS NOT NULL) EXECUTE FUNCTION cache_guard.%3$I(''{"version":${SCHEMA_VERSION}}'')';
BEGIN
  IF mode IS NULL THEN RETURN; END IF;
  EXECUTE format('LOCK %s IN %s MODE', root, mode);
  PERFORM cache_guard.unwatch(root, if_outdated => true);
  -- A partition gets its row trigger from its parent, also when it is added later.
  FOR made IN SELECT c.oid::regclass AS target, old.*, cache_guard.body_of(cache_guard.layout(c.oid)) AS wanted
    FROM pg_class c, cache_guard.note_of(c.oid) old
    WHERE c.oid = ANY ((SELECT cache_guard.family(root))::oid[]) AND relkind IN ('r', 'p') AND NOT relispartition
  LOOP
    CONTINUE WHEN made.body = made.wanted;
    note := coalesce((SELECT proname FROM pg_proc WHERE oid = made.id), 'note_' || right(gen_random_uuid()::text, 12));
    EXECUTE format('CREATE OR REPLACE FUNCTION cache_guard.%1$I() RETURNS trigger LANGUAGE plpgsql '
      '${AS_OWNER} AS %2$L; GRANT EXECUTE ON FUNCTION cache_guard.%1$I TO PUBLIC', note, made.wanted);
    CONTINUE WHEN made.id IS NOT NULL;
    EXECUTE format('CREATE TRIGGER %2$I AFTER INSERT OR UPDATE OR DELETE ON %1$s FOR EACH ROW ' || action
      || '; CREATE TRIGGER cache_guard_truncate AFTER TRUNCATE ON %1$s ' || action, made.target, 'cache_guard_' || note, note);
  END LOOP;
  -- ALWAYS: also under session_replication_role = replica.
  FOR made IN SELECT tgname, tgrelid::regclass AS id FROM ${OUR_TRIGGERS}
    WHERE tgenabled <> 'A' AND tgrelid = ANY ((SELECT cache_guard.family(root))::oid[])
  LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', made.id, made.tgname);
  END LOOP;
END $body$;`;
