import { Inject, Injectable, Logger, ServiceUnavailableException } from '@nestjs/common';
import type { OnApplicationShutdown } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { Subject } from 'rxjs';
import { type AppSettings, SETTINGS } from '../settings.js';
import { describeOutage, findOutage, isOutage } from './reachability.js';

export const POOL_SIZE = 20;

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
  /** `1` when a query is issued, `-1` when it has ended. */
  readonly activity$ = new Subject<1 | -1>();
  /** Whether the last query or `probe` reached the server. */
  isUp = true;

  private readonly pool: pg.Pool;

  constructor(@Inject(SETTINGS) private readonly settings: AppSettings) {
    this.pool = new pg.Pool({ connectionString: settings.DATABASE_URL, max: POOL_SIZE });
    // Without a listener on both, a dropped connection ends the process. The pool makes a new one.
    this.pool.on('connect', (client) => client.on('error', () => {})).on('error', () => {});
  }

  async query<Row extends object>(sql: string, values: unknown[] = []): Promise<Row[]> {
    this.queries++;
    this.activity$.next(1);
    let client: pg.PoolClient | undefined;
    try {
      client = await this.pool.connect();
      // It holds the connection, as a slow query would.
      await sleep(this.settings.QUERY_LATENCY_MS);
      const { rows } = await client.query<Row>(sql, values);
      this.note(undefined);
      return rows;
    } catch (cause) {
      if (!isOutage(cause)) throw cause;
      this.note(cause);
      throw new ServiceUnavailableException(UNAVAILABLE, { cause });
    } finally {
      client?.release();
      this.activity$.next(-1);
    }
  }

  /** Brings `isUp` up to date. */
  async probe(): Promise<void> {
    this.note(await findOutage(this.settings.DATABASE_URL));
  }

  onApplicationShutdown(): Promise<void> {
    return this.pool.end();
  }

  /** Logs an outage once, however many queries it fails. */
  private note(outage: unknown): void {
    if (this.isUp === !outage) return;
    this.isUp = !outage;
    if (outage) Logger.error(describeOutage(this.settings.DATABASE_URL, outage), Database.name);
    else Logger.log('PostgreSQL answers again.', Database.name);
  }
}
