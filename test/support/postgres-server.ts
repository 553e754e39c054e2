import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { account } from '../../sample-app/servers/temporary-postgres.js';
import { onCleanUp } from './cleanup.js';
import { INITDB_FLAGS } from './postgres-template.js';
import { freePort, HOST } from './redis-server.js';

const SETTINGS = [
  `listen_addresses=${HOST}`,
  'unix_socket_directories=',
  'max_connections=200',
  'shared_buffers=16MB',
  'max_prepared_transactions=5',
  'fsync=off',
  // Some systems send the log to a file, and the start is read from it.
  'logging_collector=off',
];

let started = 0;

/** A real, empty server on a free loopback port. It is stopped when the test or the file ends. */
export class PostgresServer {
  port = 0;
  private readonly binary = realpathSync(postgresBinary());
  readonly directory = mkdtempSync(join(tmpdir(), 'cache-guard-postgres-'));
  private readonly spawnOptions;
  private child: ChildProcess | undefined;

  private constructor(private readonly settings: string[]) {
    const owner = account();
    if (owner) chownSync(this.directory, owner.uid, owner.gid);
    this.spawnOptions = { ...owner, cwd: this.directory, env: { LC_ALL: 'C' } };
    onCleanUp(async () => {
      await this.kill();
      rmSync(this.directory, { recursive: true, force: true });
    });
  }

  static async start(settings: string[] = []) {
    const server = new PostgresServer(settings);
    // A copy is ten times cheaper than initdb. Only a file's first server is one, as all copies
    // have the same system identifier.
    const template = started++ === 0 && process.env.POSTGRES_TEMPLATE;
    if (template) await promisify(execFile)('cp', ['-Rp', `${template}/.`, server.directory]);
    else await server.tool('initdb', ...INITDB_FLAGS, server.directory);
    return server.listen();
  }

  /** A streaming standby, with all that this server has now. See `delayReplay` and `promote`. */
  async startStandby(applyDelay = 0) {
    const standby = new PostgresServer([]);
    const flags = ['--write-recovery-conf', '--checkpoint=fast', '--no-sync', '--no-manifest'];
    await standby.tool('pg_basebackup', ...flags, '-d', this.url, '-D', standby.directory);
    await standby.listen();
    if (applyDelay > 0) await standby.delayReplay(applyDelay);
    return standby;
  }

  /** On a standby: applies each commit this many milliseconds after the primary made it. */
  delayReplay(delay: number) {
    const set = `ALTER SYSTEM SET recovery_min_apply_delay = ${delay}`;
    return this.psql('postgres', `${set}; SELECT pg_reload_conf()`);
  }

  promote() {
    return this.psql('postgres', 'SELECT pg_promote()');
  }

  /** Runs one of PostgreSQL's programs, such as pg_dump, and gives its output. */
  async tool(name: string, ...args: string[]) {
    const path = join(dirname(this.binary), name);
    return (await promisify(execFile)(path, args, this.spawnOptions)).stdout;
  }

  private async listen() {
    // Another process may take a free port before the server binds it.
    for (let attempt = 1; ; attempt++) {
      this.port = await freePort();
      try {
        await this.restart();
        return this;
      } catch (error) {
        if (attempt === 5 || !/already in use/.test(String(error))) throw error;
      }
    }
  }

  get url() {
    return this.urlOf('postgres');
  }

  urlOf(database: string, user = 'postgres') {
    return `postgres://${user}@${HOST}:${this.port}/${database}?sslmode=disable`;
  }

  /** Runs a script in psql, which no hook in this process sees. Gives the rows, one a line. */
  async psql(database: string, script: string, user = 'postgres') {
    const args = ['-XqAt', '-v', 'ON_ERROR_STOP=1', this.urlOf(database, user)];
    const running = promisify(execFile)(join(dirname(this.binary), 'psql'), args);
    running.child.stdin!.on('error', () => {}).end(script);
    return (await running).stdout.trim();
  }

  /** A connection for the test's own queries. It is closed when the test or the file ends. */
  async client() {
    const client = new pg.Client(this.url).on('error', () => {});
    await client.connect();
    onCleanUp(() => client.end());
    return client;
  }

  /** Starts it again on the same port, after `kill`. What was committed is there. */
  async restart() {
    const settings = [...SETTINGS, ...this.settings, `port=${this.port}`].flatMap((setting) => [
      '-c',
      setting,
    ]);
    const args = ['-D', this.directory, ...settings];
    const child = (this.child = spawn(this.binary, args, this.spawnOptions));
    let log = '';
    await new Promise<void>((resolve, reject) => {
      child.stderr.on('data', (chunk) => {
        log = (log + String(chunk)).slice(-4_000);
        if (/ready to accept (read.only )?connections/.test(log)) resolve();
      });
      child.on('error', reject).on('close', () => reject(new Error(`PostgreSQL exited:\n${log}`)));
    });
  }

  /** Ends it at once, with its connections. SIGKILL would leave its other processes behind. */
  async kill() {
    const { child } = this;
    if (!child?.pid || child.exitCode !== null || child.signalCode !== null) return;
    child.kill('SIGQUIT');
    await once(child, 'exit');
  }
}
