import { Redis, type RedisOptions } from 'ioredis';
import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, HOST } from '../../sample-app/servers/address.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { onCleanUp } from './cleanup.js';

export { freePort, HOST };

const binary = () => process.env.REDIS_SERVER || redisBinary();

/** The lines of redis.conf that allow DEBUG. Redis 6 allows it anyway, and has no such setting. */
export const allowDebug = () =>
  execFileSync(binary(), ['--version']).includes(' v=6.') ? [] : ['enable-debug-command yes'];

interface ServerOptions {
  /** Lines of redis.conf. A function is asked again if a port turns out to be taken. */
  config?: string[] | ((port: number) => string[] | Promise<string[]>);
  sentinel?: boolean;
}

/** A real server on a free loopback port. It is killed when the test or the file ends. */
export class RedisServer {
  port = 0;
  private readonly directory = mkdtempSync(join(tmpdir(), 'cache-guard-'));
  private child: ChildProcess | undefined;
  private adminClient: Redis | undefined;
  private readonly clients: Redis[] = [];

  private constructor(private readonly options: ServerOptions) {
    onCleanUp(async () => {
      for (const client of this.clients) client.disconnect();
      await this.kill();
      rmSync(this.directory, { recursive: true, force: true });
    });
  }

  static async start(options: ServerOptions = {}) {
    const server = new RedisServer(options);
    // Another process may take a free port before the server binds it.
    for (let attempt = 1; ; attempt++) {
      await server.configure(await freePort());
      try {
        await server.restart();
        return server;
      } catch (error) {
        if (attempt === 5 || !/already in use/.test(String(error))) throw error;
      }
    }
  }

  get url() {
    return `redis://${HOST}:${this.port}`;
  }

  /** A connection for the test's own commands. */
  get admin() {
    return (this.adminClient ??= this.client());
  }

  client(options: RedisOptions = {}) {
    const defaults = {
      host: HOST,
      port: this.port,
      retryStrategy: () => 20,
      maxRetriesPerRequest: null,
    };
    const client = new Redis({ ...defaults, disconnectTimeout: 50, ...options } as object);
    this.clients.push(client.on('error', () => {}));
    return client;
  }

  /** Starts it again on the same port, after `kill`. Only what was SAVEd is there. */
  async restart() {
    const args = [
      join(this.directory, 'redis.conf'),
      ...(this.options.sentinel ? ['--sentinel'] : []),
    ];
    const child = (this.child = spawn(binary(), args, { stdio: ['ignore', 'pipe', 'pipe'] }));
    let log = '';
    await new Promise<void>((resolve, reject) => {
      const read = (chunk: Buffer) => {
        log = (log + String(chunk)).slice(-4_000);
        if (/Ready to accept connections|Sentinel ID is/i.test(log)) resolve();
      };
      child.stdout.on('data', read);
      child.stderr.on('data', read);
      child.on('error', reject).on('close', () => reject(new Error(`Redis exited:\n${log}`)));
    });
  }

  async kill() {
    const { child } = this;
    if (!child || child.exitCode !== null || child.signalCode !== null) return;
    child.kill('SIGKILL');
    await once(child, 'exit');
  }

  async runId() {
    return /run_id:(\w+)/.exec(await this.admin.info('server'))![1]!;
  }

  freeze() {
    this.child?.kill('SIGSTOP');
  }

  thaw() {
    this.child?.kill('SIGCONT');
  }

  /** The commands that the server ran during `work`, by name. Those inside scripts count too. */
  async commandsDuring(work: () => Promise<unknown>) {
    await this.admin.config('RESETSTAT');
    await work();
    const stats = await this.admin.info('commandstats');
    const rows = [...stats.matchAll(/^cmdstat_(?!config|info)([\w|]+):calls=(\d+)/gm)];
    const byName = Object.fromEntries(rows.map(([, name, calls]) => [name!, Number(calls)]));
    return { byName, total: Object.values(byName).reduce((sum, calls) => sum + calls, 0) };
  }

  private async configure(port: number) {
    this.port = port;
    const { config = [], sentinel } = this.options;
    const own = typeof config === 'function' ? await config(port) : config;
    const base = [`port ${port}`, `bind ${HOST}`, `dir "${this.directory}"`];
    const lines = [...base, ...(sentinel ? [] : ['save ""']), ...own];
    writeFileSync(join(this.directory, 'redis.conf'), lines.join('\n'));
  }
}
