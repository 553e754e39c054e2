import { createHash } from 'node:crypto';
import { CacheConfigError } from '../errors.js';
import type { PostgresSettings } from '../options/postgres.js';
import { describe } from '../telemetry/quiet-logger.js';
import { plainQuery, type Result } from './driver.js';

interface Address {
  readonly host: string;
  readonly port: number;
  readonly database: string;
}

interface Pool {
  on(event: 'error', listener: () => void): void;
  query(config: object): Promise<Result[]>;
  end(): Promise<void>;
}

// Behind PgBouncer a setting lasts for one transaction. Were the transaction serializable, as a
// database's default may say, reading the outbox could make the application's writes fail.
const PREAMBLE =
  'SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog; ' +
  'SET LOCAL jit = off; SET LOCAL statement_timeout = ';

function idOf(readUrl: () => Address): string {
  try {
    const { host, port, database } = readUrl();
    return createHash('sha256').update(`${host} ${port} ${database}`).digest('hex').slice(0, 16);
  } catch (error) {
    throw new CacheConfigError(
      `pg cannot use \`postgres.url\` (${describe(error)}). Write it as ` +
        'postgres://user:password@host:5432/database, with special characters percent-encoded.',
    );
  }
}

/** The library's own connections. */
export class Database {
  /** Stands for the host, the port and the name in `url`. */
  readonly id: string;
  private readonly pool: Pool;
  private readonly preamble: string;

  constructor({ url, drivers, maxLag }: PostgresSettings) {
    const driver = drivers[0] as unknown as {
      Client: new (config: object) => Address;
      Pool: new (config: object) => Pool;
    };
    this.id = idOf(() => new driver.Client({ connectionString: url }));
    const timeout = Math.min(Math.max(maxLag, 2_000), 5_000);
    this.preamble = `${PREAMBLE}${timeout};`;
    this.pool = new driver.Pool({
      connectionString: url,
      fallback_application_name: 'nestjs-cache-guard',
      max: 2,
      connectionTimeoutMillis: timeout,
      query_timeout: timeout,
      Client: class extends driver.Client {
        query(...args: unknown[]): unknown {
          return plainQuery(this).apply(this, args);
        }
      },
    });
    // An idle connection that breaks is replaced by the next query.
    this.pool.on('error', () => {});
  }

  /** Runs statements in one transaction. The last gives one JSON value, or nothing. */
  async json<T>(sql: string): Promise<T> {
    const types = { getTypeParser: () => String };
    const results = await this.pool.query({ text: this.preamble + sql, types, rowMode: 'array' });
    return JSON.parse((results.at(-1)?.rows[0]?.[0] as string | null) || 'null') as T;
  }

  close(): Promise<void> {
    return this.pool.end();
  }
}
