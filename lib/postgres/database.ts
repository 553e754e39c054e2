import { createHash } from 'node:crypto';
import type { Socket } from 'node:net';
import { CacheConfigError } from '../errors.js';
import type { PostgresSettings } from '../options/postgres.js';
import { describe } from '../telemetry/quiet-logger.js';
import { plainQuery, type Result } from './driver.js';

type Config = Record<string, unknown>;

interface Driver {
  Client: new (config: object) => {
    connectionParameters: Config;
    connection: { stream: Socket };
    end(...args: unknown[]): unknown;
  };
  Pool: new (config: object) => {
    on(event: 'error', listener: () => void): void;
    query(config: object): Promise<Result | Result[]>;
    end(): Promise<void>;
  };
}

/** Behind PgBouncer a setting lasts for one transaction, so each one is told. */
const READ_COMMITTED = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED';

/** `pg` would let a URL override the options beside it, even with the password that it lacks. */
function configOf(driver: Driver, { url, connection = {} }: PostgresSettings): Config {
  const { connectionString = url, password, ...given } = connection as Config;
  try {
    const parsed = new driver.Client({ connectionString }).connectionParameters;
    const config = connectionString ? { ...parsed, password: parsed.password } : {};
    const defined = Object.entries({ ...given, password }).filter(([, it]) => it !== undefined);
    return { ...config, ...Object.fromEntries(defined) };
  } catch (error) {
    throw new CacheConfigError(
      `pg cannot use \`postgres.url\` (${describe(error)}). Write it as ` +
        'postgres://user:password@host:5432/database, with special characters percent-encoded.',
    );
  }
}

/** The library's own connections. */
export class Database {
  /** Stands for the host, the port and the database's name. */
  readonly id: string;
  /** How many statements they have sent. */
  statements = 0;
  private readonly pool: InstanceType<Driver['Pool']>;
  private readonly timeout: number;
  private callPreamble: string[] = [];

  /** `aside` runs work outside the caller's load, transaction and trace. */
  constructor(
    settings: PostgresSettings,
    readonly aside: <T>(work: () => T) => T,
  ) {
    const driver = settings.driver[0] as unknown as Driver;
    const config = configOf(driver, settings);
    const { host, port, database } = new driver.Client(config).connectionParameters;
    this.id = createHash('sha256')
      .update([host, port, database].join(' '))
      .digest('hex')
      .slice(0, 16);
    this.timeout = Math.min(Math.max(settings.maxLag, 2_000), 5_000);
    this.pool = new driver.Pool({
      ...config,
      fallback_application_name: 'nestjs-cache-guard',
      min: 0,
      max: 2,
      idleTimeoutMillis: 5_000,
      // The host's name may move to a new primary, while the old one goes on answering.
      maxLifetimeSeconds: (Math.min(settings.maxLag, 3_600_000) - 500) / 1_000,
      connectionTimeoutMillis: this.timeout,
      query_timeout: this.timeout,
      Client: class extends driver.Client {
        query(...args: unknown[]): unknown {
          return plainQuery(this).apply(this, args);
        }

        /** A frozen server never closes its side, and the socket would keep the process alive. */
        override end(...args: unknown[]): unknown {
          const { stream } = this.connection;
          stream.once('finish', () => stream.destroy());
          return super.end(...args);
        }
      },
    });
    // An idle connection that breaks is replaced by the next query.
    this.pool.on('error', () => {});
  }

  /** Runs a query that gives one JSON value, or nothing. It waits for no lock for long. */
  json<T>(sql: string): Promise<T> {
    const settings = {
      search_path: 'pg_catalog',
      jit: 'off',
      lock_timeout: 100,
      statement_timeout: this.timeout,
    };
    const calls = Object.entries(settings).map(
      ([name, to]) => `pg_catalog.set_config('${name}', '${to}', true)`,
    );
    return this.send([READ_COMMITTED, `SELECT ${calls.join()}`, sql]);
  }

  /** Calls a function of `cache_guard`, which gives null if the role's default transaction does not suit it. */
  async call<T>(call: string): Promise<T> {
    const sql = `SELECT cache_guard.${call}`;
    const reply = await this.send<T | null>([...this.callPreamble, sql]);
    return reply ?? this.send([...(this.callPreamble = [`${READ_COMMITTED}, READ WRITE`]), sql]);
  }

  close(): Promise<void> {
    return this.pool.end();
  }

  private async send<T>(statements: string[]): Promise<T> {
    this.statements += statements.length;
    const config = {
      text: statements.join('; '),
      types: { getTypeParser: () => String },
      rowMode: 'array',
    };
    const results = [await this.aside(() => this.pool.query(config))].flat();
    return JSON.parse((results.at(-1)?.rows[0]?.[0] as string | null) || 'null') as T;
  }
}
