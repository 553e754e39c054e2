import { Socket } from 'node:net';
import pg from 'pg';
import type { AppSettings } from '../settings.js';

export const POOL_SIZE = 20;

/** With no `lock_timeout`, one forgotten transaction would take every connection of the pool. */
export function connectionOptions(settings: AppSettings): pg.ClientConfig {
  return { connectionString: settings.DATABASE_URL, lock_timeout: settings.DATABASE_TIMEOUT_MS };
}

/** Whether a query failed for want of a server. One that the server turned down has an SQLSTATE. */
export function isOutage(error: unknown): boolean {
  // 57P01 to 57P03: it is shutting down, has crashed, or is starting.
  return !(error instanceof pg.DatabaseError) || /^57P0[123]$/.test(error.code ?? '');
}

/** Its message names the server, but not the password. */
export class Outage extends Error {
  constructor(url: string, cause: unknown) {
    const { host, port } = new pg.Client(url);
    const { message, code } = cause as NodeJS.ErrnoException;
    super(`PostgreSQL at ${host}:${port} does not answer (${message || code}).`, { cause });
  }
}

/** Tries a new connection, which waits behind no query. */
export async function findOutage(url: string, timeoutMs: number): Promise<Outage | undefined> {
  // The limit is on silence, not on the whole login, whose round trips a busy app makes slow.
  const socket = new Socket().setTimeout(timeoutMs);
  socket.on('timeout', () => socket.destroy(new Error(`silent for ${timeoutMs} ms`)));
  const client = new pg.Client({ connectionString: url, stream: () => socket });
  try {
    await client.on('error', () => {}).connect();
    return undefined;
  } catch (error) {
    return isOutage(error) ? new Outage(url, error) : undefined;
  } finally {
    void client.end();
  }
}
