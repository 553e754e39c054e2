import { Inject, Injectable, Logger, ServiceUnavailableException } from '@nestjs/common';
import type { OnApplicationShutdown } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { Subject } from 'rxjs';
import { type AppSettings, SETTINGS } from '../settings.js';
import { connectionOptions, findOutage, isOutage, Outage, POOL_SIZE } from './connection.js';

const UNAVAILABLE = {
  statusCode: 503,
  message: 'The database does not answer.',
  code: 'DATABASE_UNAVAILABLE',
};

/** A connection pool that counts its queries and makes them as slow as the settings ask. */
@Injectable()
export class Database implements OnApplicationShutdown {
  /** Queries since the start. */
  queries = 0;
  /** For each query that is issued, a promise that resolves when it has ended. */
  readonly started$ = new Subject<Promise<unknown>>();
  /** The error of each query that fails. */
  readonly failures$ = new Subject<unknown>();

  /** Whether the last query or `probe` reached the server. */
  private isUp = true;
  private readonly pool: pg.Pool;

  constructor(@Inject(SETTINGS) private readonly settings: AppSettings) {
    this.pool = new pg.Pool({ ...connectionOptions(settings), max: POOL_SIZE });
    // Without a listener on both, a dropped connection ends the process. The pool makes a new one.
    this.pool.on('connect', (client) => client.on('error', () => {})).on('error', () => {});
  }

  /** A query whose `signal` aborts while it waits for a connection is not run. */
  query<Row extends object>(
    sql: string,
    values: unknown[] = [],
    signal?: AbortSignal,
  ): Promise<Row[]> {
    this.queries++;
    const rows = this.run<Row>(sql, values, signal);
    this.started$.next(rows.catch(() => {}));
    return rows;
  }

  /** Asks whether the server answers. */
  async probe(): Promise<Outage | undefined> {
    const outage = await findOutage(this.settings.DATABASE_URL, this.settings.DATABASE_TIMEOUT_MS);
    this.note(outage);
    return outage;
  }

  onApplicationShutdown(): Promise<void> {
    return this.pool.end();
  }

  private async run<Row extends object>(
    sql: string,
    values: unknown[],
    signal?: AbortSignal,
  ): Promise<Row[]> {
    let client: pg.PoolClient | undefined;
    try {
      client = await this.pool.connect();
      signal?.throwIfAborted();
      // It holds the connection, as a slow query would.
      await sleep(this.settings.QUERY_LATENCY_MS);
      const { rows } = await client.query<Row>(sql, values);
      this.note(undefined);
      return rows;
    } catch (cause) {
      signal?.throwIfAborted();
      const outage = isOutage(cause) ? new Outage(this.settings.DATABASE_URL, cause) : undefined;
      this.note(outage);
      this.failures$.next(outage ?? cause);
      throw outage ? new ServiceUnavailableException(UNAVAILABLE, { cause }) : cause;
    } finally {
      client?.release();
    }
  }

  /** Logs an outage once, however many queries it fails. */
  private note(outage: Outage | undefined): void {
    if (this.isUp === !outage) return;
    this.isUp = !outage;
    if (outage) Logger.error(outage.message, Database.name);
    else Logger.log('PostgreSQL answers again.', Database.name);
  }
}
