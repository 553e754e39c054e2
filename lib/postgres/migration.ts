import * as parse from '../options/parsers.js';
import { SCHEMA, SCHEMA_VERSION } from './schema.js';
import { literal } from './sql-text.js';
import { WATCHING } from './triggers.js';

/** The options of `postgresMigration`. */
export interface PostgresMigrationOptions {
  /** Gives the way back: it stops watching the tables, or with none removes all of `cache_guard`. */
  down?: boolean;
}

const OWNER = 'postgresMigration';
const migrationOptions = parse.options({ down: parse.flag });

const EVERY_TABLE = `SELECT cache_guard.watch(oid) FROM pg_class
  WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    AND relkind IN ('r', 'p') AND NOT relispartition;`;

// Writers lock their table and then the outbox. In the other order, this would deadlock with them.
const REMOVE_ALL = `DO $body$ BEGIN
  IF to_regnamespace('cache_guard') IS NULL THEN RETURN; END IF;
  PERFORM cache_guard.unwatch(id) FROM unnest(ARRAY(
    SELECT DISTINCT tgrelid FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = to_regnamespace('cache_guard'))) id;
  DROP SCHEMA cache_guard CASCADE;
END $body$;`;

/**
 * The SQL that lets the cache follow tables, such as `['product', 'shop.Order']`. With none, it
 * watches every table that is in the current schema when it runs. It can be run again, and needs
 * neither a superuser nor an extension.
 */
export function postgresMigration(
  tables: string | readonly string[] = [],
  options: PostgresMigrationOptions = {},
): string {
  const { down } = migrationOptions(options, { owner: OWNER, option: '' });
  const place = { owner: OWNER, option: 'tables' };
  const calls = parse.texts(tables, place).map((table) => {
    if (table.includes('\0')) throw parse.invalid(place, 'names without a NUL character', table);
    return `SELECT cache_guard.${down ? 'unwatch' : 'watch'}(cache_guard.find(${literal(table)}));`;
  });
  if (down) return `${calls.join('\n') || REMOVE_ALL}\n`;
  const title = `-- nestjs-cache-guard, schema version ${SCHEMA_VERSION}`;
  return `${title}\n${SCHEMA}\n${WATCHING}\n\n${calls.join('\n') || EVERY_TABLE}\n`;
}
