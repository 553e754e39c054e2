import * as parse from '../options/parsers.js';
import { FINGERPRINT } from './fingerprint.js';
import { SCHEMA, SCHEMA_VERSION } from './schema.js';
import { literal } from './sql-text.js';
import { OUR_TRIGGERS, WATCHING } from './triggers.js';

/** The options of `postgresMigration`. */
export interface PostgresMigrationOptions {
  /** Gives the way back: it stops watching the tables, or with none removes all of `cache_guard`. */
  down?: boolean;
}

const OWNER = 'postgresMigration';
const migrationOptions = parse.options({ down: parse.flag });

const INSTALL = `${SCHEMA}\n${WATCHING}\n${FINGERPRINT}

-- Only a role with USAGE on the schema can call them.
GRANT EXECUTE ON FUNCTION cache_guard.poll, cache_guard.use, cache_guard.fingerprint,
  cache_guard.watched, cache_guard.family, cache_guard.note_of TO PUBLIC;`;
const IF_INSTALLED = `IF to_regnamespace('cache_guard') IS NULL THEN EXIT attempts; END IF;`;

const EVERY_TABLE = `SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition
  AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())`;
const WATCHED = `SELECT tgrelid FROM ${OUR_TRIGGERS}`;
const OUTDATED = `${WATCHED} WHERE prosrc NOT LIKE '-- {%'`;

const DROP_UNUSED = `FOR step IN SELECT oid::regprocedure AS id FROM pg_proc
  WHERE pronamespace = to_regnamespace('cache_guard') AND prorettype = 'trigger'::regtype
    AND pg_has_role(proowner, 'USAGE') AND oid NOT IN (SELECT tgfoid FROM pg_trigger)
LOOP
  EXECUTE format('DROP FUNCTION %s', step.id);
END LOOP;`;

/** Runs `first`, locks the tables in the mode that `lock` gives for each `id`, and runs `last`. */
function withLocks(first: string, tables: string, lock: string, last: string): string {
  return `-- nestjs-cache-guard, schema version ${SCHEMA_VERSION}
-- Statements queue behind one that waits for a lock. So this waits for a part of deadlock_timeout
-- at most, and then gives back all its locks and tries again, with the busy table first.
DO $migration$
DECLARE
  usual text := current_setting('lock_timeout');
  deadlock integer := (SELECT least(setting::integer, 10000) FROM pg_settings WHERE name = 'deadlock_timeout');
  patience integer := least(deadlock / 10 + 1, 100);
  targets regclass[];
  busy regclass;
  step record;
  deadline timestamptz;
BEGIN
PERFORM pg_advisory_xact_lock(hashtext('cache_guard'));
<<attempts>> FOR attempt IN 1..600 LOOP BEGIN
IF busy IS NOT NULL THEN
  -- Autovacuum gives way only after deadlock_timeout. No read or write queues behind this mode.
  PERFORM set_config('lock_timeout', (2 * deadlock)::text, true);
  EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE', busy);
END IF;
PERFORM set_config('lock_timeout', patience::text, true);
${first}

targets := ARRAY(SELECT DISTINCT coalesce(pg_partition_root(id), id::regclass) FROM (${tables}) given(id));
deadline := NULL;
FOR step IN SELECT id, ${lock} AS mode FROM unnest(targets) id ORDER BY id = busy DESC, id LOOP
  CONTINUE WHEN step.mode IS NULL;
  busy := step.id;
  deadline := coalesce(deadline, clock_timestamp() + 4 * patience * interval '1 ms');
  EXECUTE format('LOCK %s IN %s MODE %s', busy, step.mode, CASE WHEN clock_timestamp() > deadline THEN 'NOWAIT' END);
END LOOP;
${last}
EXIT attempts;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
  IF attempt = 600 THEN
    RAISE lock_not_available USING MESSAGE = format('cache_guard could not lock %s. End the long '
      'transactions that use it, or name fewer tables at a time.', coalesce(busy::text, 'its own tables'));
  END IF;
  PERFORM pg_sleep(random() * least(attempt, 10) / 10);
END; END LOOP;
PERFORM set_config('lock_timeout', usual, true);
END $migration$;
`;
}

/**
 * The SQL that lets the cache follow tables, such as `['product', 'shop.Order']`. With none, it
 * watches every table that is in the current schema when it runs. It is one statement, can be run
 * again, and needs neither a superuser nor an extension.
 */
export function postgresMigration(
  tables: string | readonly string[] = [],
  options: PostgresMigrationOptions = {},
): string {
  const { down } = migrationOptions(options, { owner: OWNER, option: '' });
  const place = { owner: OWNER, option: 'tables' };
  const rows = parse.texts(tables, place).map((table) => {
    if (table.includes('\0')) throw parse.invalid(place, 'names without a NUL character', table);
    return `(cache_guard.find(${literal(table)})::oid)`;
  });
  const named = rows.length > 0 ? `VALUES ${rows.join(',\n  ')}` : undefined;
  const each = (verb: string): string => `PERFORM cache_guard.${verb}(id) FROM unnest(targets) id;`;
  if (down) {
    const last = `${each('unwatch')}\n${named ? DROP_UNUSED : 'DROP SCHEMA cache_guard CASCADE;'}`;
    return withLocks(IF_INSTALLED, named ?? WATCHED, `'ACCESS EXCLUSIVE'::text`, last);
  }
  const all = `${named ?? EVERY_TABLE}\n  UNION ${OUTDATED}`;
  return withLocks(INSTALL, all, 'cache_guard.lock_for(id)', `${each('watch')}\n${DROP_UNUSED}`);
}
