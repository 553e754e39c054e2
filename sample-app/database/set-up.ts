import { postgresMigration } from 'nestjs-cache-guard';
import { connectionTo, describeOutage, isOutage } from './reachability.js';

export const SEEDED_PRODUCTS = 500;

/** The only table that the app touches, named so that it meets none of yours. */
export const TABLE = 'cache_guard_sample_products';

const CREATE = `
  CREATE TABLE IF NOT EXISTS ${TABLE} (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text NOT NULL,
    category    text NOT NULL,
    price_cents integer NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now()
  );
  -- The cache tells rows apart by their indexed columns, so a write evicts only its category's list.
  CREATE INDEX IF NOT EXISTS ${TABLE}_category ON ${TABLE} (category);
  INSERT INTO ${TABLE} (name, category, price_cents)
    SELECT 'Product ' || n, (ARRAY['audio', 'cameras', 'games', 'phones'])[n % 4 + 1], 999 + n * 100
    FROM generate_series(1, ${SEEDED_PRODUCTS}) AS n
    WHERE NOT EXISTS (SELECT FROM ${TABLE});`;

const TRIGGERS = `SELECT FROM pg_trigger
  WHERE tgrelid = to_regclass('${TABLE}') AND starts_with(tgname, 'cache_guard')`;

/** What your app's migrations do: it makes the table, and the triggers that the cache follows. */
export async function setUpDatabase(url: string): Promise<void> {
  const client = connectionTo(url);
  try {
    await client.connect();
    // The lock makes processes that start together take turns.
    await client.query(`BEGIN; SELECT pg_advisory_xact_lock(hashtext('${TABLE}'))`);
    // Once only: a change of schema evicts every entry.
    const { rowCount } = await client.query(TRIGGERS);
    if (rowCount === 0) await client.query(CREATE + postgresMigration(TABLE));
    await client.query('COMMIT');
  } catch (cause) {
    const reason = isOutage(cause) ? describeOutage(url, cause) : `${(cause as Error).message}.`;
    const fix = 'Check DATABASE_URL. Without it, the app starts a server of its own.';
    throw new Error(`Could not set up ${TABLE}: ${reason} ${fix}`, { cause });
  } finally {
    void client.end();
  }
}
