import { Logger } from '@nestjs/common';
import { postgresMigration } from 'nestjs-cache-guard';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { SEEDED_PRODUCTS, TABLE } from '../products/product.js';
import { findOutage, isOutage, Outage } from './connection.js';

const RETRY_MS = 500;

const CREATE = `
  CREATE TABLE IF NOT EXISTS ${TABLE} (
    id          integer GENERATED ALWAYS AS IDENTITY (START ${SEEDED_PRODUCTS + 1}) PRIMARY KEY,
    name        text NOT NULL,
    category    text NOT NULL,
    price_cents integer NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now()
  );
  -- The cache tells rows apart by their indexed columns, so a write evicts only its category's list.
  CREATE INDEX IF NOT EXISTS ${TABLE}_category ON ${TABLE} (category);`;

/** Adds the products that the live page asks for, and puts back those that were deleted. */
const SEED = `
  INSERT INTO ${TABLE} (id, name, category, price_cents) OVERRIDING SYSTEM VALUE
    SELECT n, 'Product ' || n, (ARRAY['audio', 'cameras', 'games', 'phones'])[n % 4 + 1], 999 + n * 100
    FROM generate_series(1, ${SEEDED_PRODUCTS}) AS n
    WHERE NOT EXISTS (SELECT FROM ${TABLE} WHERE id = n)`;

const TRIGGERS = `SELECT FROM pg_trigger WHERE tgrelid = to_regclass('${TABLE}') AND NOT tgisinternal`;

/** An app and its database are often started together, and the app is ready first. */
export async function waitForDatabase(url: string, timeoutMs: number): Promise<void> {
  let outage = await findOutage(url, timeoutMs);
  if (!outage) return;
  const fix = 'Start it, or correct DATABASE_URL. Without it, the app starts a server of its own.';
  Logger.warn(`${outage.message} Waiting for it. ${fix}`, 'Database');
  for (; outage; outage = await findOutage(url, timeoutMs)) await sleep(RETRY_MS);
}

/** What your app's migrations do: it makes the table, and the triggers that the cache follows. */
export async function setUpDatabase(url: string, timeoutMs: number): Promise<void> {
  const client = new pg.Client({ connectionString: url, connectionTimeoutMillis: timeoutMs });
  try {
    await client.on('error', () => {}).connect();
    // The lock makes processes that start together take turns.
    await client.query(`BEGIN; SELECT pg_advisory_xact_lock(hashtext('${TABLE}'))`);
    // Once only: a change of schema evicts every entry.
    const { rowCount } = await client.query(TRIGGERS);
    if (rowCount === 0) await client.query(CREATE);
    await client.query(SEED);
    if (rowCount === 0) await client.query(postgresMigration(TABLE));
    await client.query('COMMIT');
  } catch (cause) {
    const reason = isOutage(cause)
      ? new Outage(url, cause).message
      : `${(cause as Error).message}.`;
    const fix = 'Check DATABASE_URL. Without it, the app starts a server of its own.';
    throw new Error(`Could not set up ${TABLE}: ${reason} ${fix}`, { cause });
  } finally {
    void client.end();
  }
}
