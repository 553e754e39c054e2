import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { account } from '../../sample-app/servers/temporary-postgres.js';
import { onCleanUp } from './cleanup.js';
import { bouncerBinary } from './postgres-bouncer-binary.js';
import type { PostgresServer } from './postgres-server.js';
import { freePort, HOST } from './redis-server.js';

/** A real PgBouncer in transaction mode, before a server. It ends with the test or the file. */
export async function startBouncer(server: PostgresServer) {
  const directory = mkdtempSync(join(tmpdir(), 'cache-guard-bouncer-'));
  onCleanUp(() => rmSync(directory, { recursive: true, force: true }));
  chmodSync(directory, 0o755);
  writeFileSync(join(directory, 'users'), '"postgres" ""\n');
  // Another process may take a free port before it is bound.
  for (let attempt = 1; ; attempt++) {
    const port = await freePort();
    try {
      await listen(directory, port, server);
      const urlOf = (database: string) =>
        `postgres://postgres@${HOST}:${port}/${database}?sslmode=disable`;
      return { port, url: urlOf('postgres'), urlOf };
    } catch (error) {
      if (attempt === 5 || !/in use/.test(String(error))) throw error;
    }
  }
}

function listen(directory: string, port: number, server: PostgresServer) {
  const settings = [
    '[databases]',
    `* = host=${HOST} port=${server.port}`,
    '[pgbouncer]',
    `listen_addr = ${HOST}`,
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = trust',
    'auth_file = users',
    'pool_mode = transaction',
    'default_pool_size = 5',
    // So that a client's next query runs on another server connection.
    'server_round_robin = 1',
  ];
  writeFileSync(join(directory, 'bouncer.ini'), settings.join('\n'));
  const child = spawn(bouncerBinary(), ['bouncer.ini'], { ...account(), cwd: directory });
  const closed = once(child, 'close');
  onCleanUp(() => (child.kill('SIGKILL'), closed));
  let log = '';
  return new Promise<void>((resolve, reject) => {
    child.stderr.on('data', (chunk) => {
      log = (log + String(chunk)).slice(-4_000);
      if (log.includes('process up')) resolve();
    });
    closed.then(() => reject(new Error(`PgBouncer exited:\n${log}`)), reject);
  });
}
