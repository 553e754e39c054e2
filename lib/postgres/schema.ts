/** The version of what the migration creates. Once released, a version's SQL never changes. */
export const SCHEMA_VERSION = 2;

/** The SQLSTATE of the notices in which a trigger tells the writer what it changed. */
export const NOTICE_CODE = 'CG001';

/** Past this many changed rows in a poll, or in a second, a table is evicted as a whole. */
export const MOST_ROWS = 2_000;

export const OWN_PATH = 'SET search_path = pg_catalog, pg_temp';
export const AS_OWNER = `SECURITY DEFINER ${OWN_PATH}`;
/** The library's connections are short-lived, so each statement is planned only once. */
export const BY_INDEX =
  'SET jit = off SET enable_seqscan = off SET plan_cache_mode = force_generic_plan';
/** Tells transactions apart, also where their ids repeat. */
export const MARK = `concat(pg_current_xact_id_if_assigned(), '@', date_part('epoch', now()))`;

// A serializable reader of the outbox could make the application's writes fail. On NULL, the caller
// asks again in a transaction of the right kind.
const CHECK_TRANSACTION = `IF pg_is_in_recovery() OR (current_setting('default_transaction_read_only')::boolean
    AND EXISTS (SELECT FROM pg_settings
      WHERE name = 'default_transaction_read_only' AND source = 'configuration file')) THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'The server is read-only';
  ELSIF current_setting('transaction_isolation') <> 'read committed'
    OR current_setting('transaction_read_only')::boolean THEN RETURN NULL;
  END IF;`;

/** Differs wherever transaction ids may repeat or rows may be missing: after a restart or a restore. */
const SERVER = `concat_ws(' ', encode(timestamptz_send(pg_postmaster_start_time()), 'hex'),
      pg_relation_filepath('cache_guard.outbox'), pg_relation_filenode('cache_guard.used'))`;
const HAS_STATE = `(SELECT count(*) = 1 AND every(server = ${SERVER}) FROM cache_guard.state)`;

/** Creates the schema `cache_guard` with the outbox. It can be run again. */
export const SCHEMA = `
-- IF NOT EXISTS would need the right to create it, even if it is there.
IF to_regnamespace('cache_guard') IS NULL THEN CREATE SCHEMA cache_guard; END IF;
IF to_regclass('cache_guard.evicted') IS NOT NULL THEN
  -- These belong to version 1. Without them, a process that needs that version serves no entries.
  DROP TABLE cache_guard.evicted, cache_guard.state;
  DROP FUNCTION cache_guard.changes, cache_guard.note_evicted, cache_guard.function_of, cache_guard.compile;
END IF;

-- A crash or a failover empties unlogged tables, and the cache then starts anew. They have no
-- unique constraints, so that the rows of a dump never collide.
IF to_regclass('cache_guard.outbox') IS NULL THEN
  -- One row for each changed row. A null change stands for the whole table.
  CREATE UNLOGGED TABLE cache_guard.outbox (
    xid xid8 NOT NULL, mark text NOT NULL, source text NOT NULL, change text);
  CREATE INDEX outbox_xid ON cache_guard.outbox (xid);
END IF;
IF to_regclass('cache_guard.used') IS NULL THEN
  -- The definitions that entries rely on, and the source to evict when one changes.
  CREATE UNLOGGED TABLE cache_guard.used (kind text, schema text, name text, fingerprint text, evicts text);
  CREATE INDEX used_name ON cache_guard.used (name, schema);
END IF;
-- What "pruned" sees may have left the outbox, and what "due" sees leaves it next. "lost" has, for
-- each source, an id above all that have left. "prepared" may have lost their rows before the era.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.state (
  server text, prepared xid[], era uuid DEFAULT gen_random_uuid(),
  oldest xid8 DEFAULT '0', pruned pg_snapshot, lost jsonb DEFAULT '{}',
  due pg_snapshot DEFAULT pg_current_snapshot(), due_since timestamptz DEFAULT now());

-- Deletes what was committed before the last pruning, if that was long enough ago. It never waits,
-- and takes a part at a time, so that no write runs into its statement_timeout.
CREATE OR REPLACE FUNCTION cache_guard.prune(keep interval, by_writer boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql ${AS_OWNER} SET lock_timeout = '1ms' ${BY_INDEX} AS $body$
DECLARE
  most integer := CASE WHEN by_writer THEN 1000 ELSE 20000 END;
  turn record;
  deleted integer;
  sources jsonb;
BEGIN
  -- What a serializable transaction reads here could make it, or another one, fail.
  IF current_setting('transaction_isolation') = 'serializable' THEN RETURN; END IF;
  -- With no state, the next poll begins an era, and needs none of these rows.
  DELETE FROM cache_guard.outbox WHERE NOT ${HAS_STATE} AND ctid = ANY (ARRAY(SELECT ctid
    FROM cache_guard.outbox WHERE xid < pg_snapshot_xmin(pg_current_snapshot()) LIMIT most));
  SELECT * INTO turn FROM cache_guard.state
    WHERE due_since < now() - keep AND ${HAS_STATE} FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN RETURN; END IF;
  -- "oldest" skips the deleted rows that a long transaction keeps from being vacuumed.
  WITH gone AS (DELETE FROM cache_guard.outbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM cache_guard.outbox WHERE xid >= turn.oldest AND xid < pg_snapshot_xmax(turn.due)
      AND pg_visible_in_snapshot(xid, turn.due) ORDER BY xid LIMIT most)) RETURNING source)
  SELECT count(*), jsonb_object_agg(source, pg_snapshot_xmax(turn.due)) INTO deleted, sources FROM gone;
  UPDATE cache_guard.state SET pruned = due, lost = lost || sources WHERE deleted > 0;
  UPDATE cache_guard.state SET oldest = pg_snapshot_xmin(due), due = pg_current_snapshot(),
    due_since = now() WHERE deleted < most;
EXCEPTION WHEN OTHERS THEN
  RETURN;
END $body$;

CREATE OR REPLACE FUNCTION cache_guard.use(uses json) RETURNS json
LANGUAGE plpgsql ${AS_OWNER} SET lock_timeout = '500ms' ${BY_INDEX} AS $body$
BEGIN
  ${CHECK_TRANSACTION}
  INSERT INTO cache_guard.used SELECT DISTINCT * FROM json_populate_recordset(NULL::cache_guard.used, uses) n
    WHERE NOT EXISTS (SELECT FROM cache_guard.used u WHERE u.name = n.name AND u.schema = n.schema AND u = n);
  RETURN 'true';
END $body$;

-- The changes that were committed since a snapshot. Ids commit out of order, so no single id could
-- be the cursor. With a "turn" it first compares one of at most "most_parts" of the definitions.
CREATE OR REPLACE FUNCTION cache_guard.poll(since pg_snapshot, turn bigint, most_parts integer DEFAULT 1) RETURNS json
LANGUAGE plpgsql ${AS_OWNER} SET lock_timeout = '500ms' ${BY_INDEX} AS $body$
DECLARE
  running xid8[] := ARRAY(SELECT pg_snapshot_xip(since));
  wal pg_lsn;
BEGIN
  ${CHECK_TRANSACTION}
  IF to_regclass('cache_guard.evicted') IS NOT NULL THEN
    RAISE undefined_function USING MESSAGE = 'The SQL of version 1 has run after that of version 2';
  END IF;
  IF NOT ${HAS_STATE} THEN
    PERFORM pg_advisory_xact_lock(hashtext('cache_guard.state'));
    IF NOT ${HAS_STATE} THEN
      DELETE FROM cache_guard.state;
      DELETE FROM cache_guard.used;
      -- Only a dump can have brought rows from the future.
      DELETE FROM cache_guard.outbox WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
      INSERT INTO cache_guard.state VALUES (${SERVER},
        ARRAY(SELECT transaction FROM pg_prepared_xacts WHERE database = current_database()));
    END IF;
  END IF;
  IF turn IS NOT NULL THEN
    PERFORM cache_guard.prune('20 seconds');
    WITH size AS (SELECT least(count(*) / 32 + 1, most_parts) AS parts FROM cache_guard.used),
    changed AS (DELETE FROM cache_guard.used USING size
      WHERE CASE WHEN (hashtext(schema || name) + turn) % parts = 0
        THEN fingerprint IS DISTINCT FROM cache_guard.fingerprint(kind, schema, name) END RETURNING evicts)
    INSERT INTO cache_guard.outbox SELECT DISTINCT pg_current_xact_id(), ${MARK}, source
      FROM changed, unnest(ARRAY['catalog', evicts]) source;
  END IF;
  wal := pg_current_wal_insert_lsn();
  RETURN (
    WITH fresh AS NOT MATERIALIZED (SELECT * FROM cache_guard.outbox
      WHERE xid >= pg_snapshot_xmax(since) OR xid = ANY (running)),
    whole AS (SELECT source FROM fresh GROUP BY source HAVING count(*) > ${MOST_ROWS}
      UNION SELECT key FROM cache_guard.state, jsonb_each_text(CASE
        WHEN pg_snapshot_xmax(pruned) > pg_snapshot_xmax(since)
          OR EXISTS (SELECT FROM unnest(running) x WHERE pg_visible_in_snapshot(x, pruned)) THEN lost END)
      WHERE value::xid8 > pg_snapshot_xmin(since))
    SELECT json_build_object('version', ${SCHEMA_VERSION}, 'snapshot', pg_current_snapshot()::text, 'mark', ${MARK},
      'era', concat(era, ' ', (SELECT count(*) FROM pg_prepared_xact() p WHERE p.transaction = ANY (s.prepared))),
      -- An idle standby stops before the header of a new page or segment.
      'wal', (wal - '0/0' - CASE WHEN (pg_walfile_name_offset(wal)).file_offset = 40 THEN 40
        WHEN (wal - '0/0') % current_setting('wal_block_size')::integer = 24 THEN 24 ELSE 0 END)::text,
      'notes', ARRAY(SELECT json_build_array('', source, NULL) FROM whole UNION ALL
        SELECT json_build_array(mark, source, change) FROM fresh WHERE source NOT IN (TABLE whole)))
    FROM cache_guard.state s);
END $body$;`;
