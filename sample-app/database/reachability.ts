import { Logger } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';

const CONNECT_TIMEOUT_MS = 3_000;
const RETRY_MS = 1_000;

/** Whether a query failed for want of a server. One that the server turned down has an SQLSTATE. */
export function isOutage(error: unknown): boolean {
  // 57P01 to 57P03: it is shutting down, has crashed, or is starting.
  return !(error instanceof pg.DatabaseError) || /^57P0[123]$/.test(error.code ?? '');
}

/** Names the server, but not its password. */
export function describeOutage(url: string, error: unknown): string {
  const { host, port } = new pg.Client(url);
  const { message, code } = error as NodeJS.ErrnoException;
  return `PostgreSQL at ${host}:${port} does not answer (${message || code}).`;
}

/** A connection apart from the pool, which gives up on a server that is silent. */
export function connectionTo(url: string): pg.Client {
  const options = { connectionString: url, connectionTimeoutMillis: CONNECT_TIMEOUT_MS };
  return new pg.Client(options).on('error', () => {});
}

/** Tries a new connection, which waits behind no query. Returns the error of an outage. */
export async function findOutage(url: string): Promise<unknown> {
  const client = connectionTo(url);
  try {
    await client.connect();
    return undefined;
  } catch (error) {
    return isOutage(error) ? error : undefined;
  } finally {
    void client.end();
  }
}

/** An app and its database are often started together, and the app is ready first. */
export async function waitForDatabase(url: string): Promise<void> {
  let outage = await findOutage(url);
  if (!outage) return;
  const fix = 'Start it, or correct DATABASE_URL. Without it, the app starts a server of its own.';
  Logger.warn(`${describeOutage(url, outage)} Waiting for it. ${fix}`, 'Database');
  for (; outage; outage = await findOutage(url)) await sleep(RETRY_MS);
}
