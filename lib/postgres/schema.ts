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

-- The transactions whose writer has evicted already.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.evicted (
  fleet text NOT NULL,
  marks text[] NOT NULL,
  noted_at timestamptz NOT NULL DEFAULT now()
);

-- CREATE INDEX IF NOT EXISTS would hold up every writer, even where the index exists.
DO $body$ BEGIN
  IF to_regclass('cache_guard.outbox_xid') IS NULL THEN
    CREATE INDEX outbox_xid ON cache_guard.outbox (xid);
    CREATE INDEX evicted_noted_at ON cache_guard.evicted (noted_at);
  END IF;
END $body$;

-- What "pruned" sees may have left the outbox, and what "due" sees leaves it next.
CREATE UNLOGGED TABLE IF NOT EXISTS cache_guard.state (
  single boolean PRIMARY KEY DEFAULT true CHECK (single),
  era uuid NOT NULL DEFAULT gen_random_uuid(),
  oldest xid8 NOT NULL DEFAULT '0',
  pruned pg_snapshot,
  due pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
  due_since timestamptz NOT NULL DEFAULT now()
);`;

export const OWN_PATH = 'SET search_path = pg_catalog, pg_temp';
export const AS_OWNER = `SECURITY DEFINER ${OWN_PATH}`;
const NEW_ROWS = 'cache_guard.outbox WHERE (xid >= pg_snapshot_xmax(since) OR xid = ANY (running))';

const FOLLOWING = `
-- Deletes what was committed before the last pruning, if that was long enough ago. It never waits,
-- and takes a part at a time, so that no write runs into its statement_timeout.
CREATE OR REPLACE FUNCTION cache_guard.prune(keep interval, by_writer boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql ${AS_OWNER}
SET lock_timeout = '1ms' SET jit = off SET enable_seqscan = off AS $body$
DECLARE
  most integer := CASE WHEN by_writer THEN 1000 ELSE 20000 END;
  turn record;
  deleted integer;
BEGIN
  -- A serializable reader of the outbox can make other writers retry, so it is the last resort.
  IF current_setting('transaction_isolation') = 'serializable' THEN keep := keep * 20; END IF;
  IF NOT EXISTS (SELECT FROM cache_guard.state) THEN
    INSERT INTO cache_guard.state DEFAULT VALUES;
  END IF;
  SELECT * INTO turn FROM cache_guard.state WHERE due_since < now() - keep FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN RETURN; END IF;
  -- "oldest" skips the deleted rows that a long transaction keeps from being vacuumed.
  DELETE FROM cache_guard.outbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM cache_guard.outbox WHERE xid >= turn.oldest AND xid < pg_snapshot_xmax(turn.due)
      AND pg_visible_in_snapshot(xid, turn.due) ORDER BY xid LIMIT most));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  UPDATE cache_guard.state SET pruned = due WHERE deleted > 0;
  UPDATE cache_guard.state SET oldest = pg_snapshot_xmin(due), due = pg_current_snapshot(),
    due_since = now() WHERE deleted < most;
  IF NOT by_writer THEN DELETE FROM cache_guard.evicted WHERE noted_at < now() - keep; END IF;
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
  -- Sorting a large backlog could outlast the statement's timeout, each time it is tried.
  is_large boolean := EXISTS (SELECT FROM ${NEW_ROWS} OFFSET 20000);
BEGIN
  RETURN (SELECT json_build_object(
    'version', ${SCHEMA_VERSION},
    'era', concat_ws(' ', era, tableoid, extract(epoch FROM pg_postmaster_start_time())::numeric,
      (SELECT oid FROM pg_database WHERE datname = current_database())),
    'snapshot', pg_current_snapshot()::text,
    'isComplete', pruned IS NULL OR (pg_snapshot_xmax(pruned) <= pg_snapshot_xmax(since)
      AND NOT EXISTS (SELECT FROM unnest(running) x WHERE pg_visible_in_snapshot(x, pruned))),
    'tables', CASE WHEN is_large THEN ARRAY(
      SELECT json_build_array(source, NULL) FROM ${NEW_ROWS} GROUP BY source
    ) ELSE ARRAY(
      SELECT json_build_array(source,
        CASE WHEN count(DISTINCT change) <= 2000 AND every(change IS NOT NULL)
          THEN array_agg(DISTINCT change) END)
      FROM ${NEW_ROWS}
        AND (upto IS NULL OR pg_visible_in_snapshot(xid, upto))
        AND mark NOT IN (SELECT unnest(marks) FROM cache_guard.evicted
          WHERE fleet = reader AND noted_at > now() - interval '1 second')
      GROUP BY source) END
  ) FROM cache_guard.state);
END $body$;`;

/** Creates the schema `cache_guard` with the outbox. It can be run again. */
export const SCHEMA = `${TABLES}\n${FOLLOWING}`;
