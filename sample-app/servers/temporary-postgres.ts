import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { freePort, HOST } from './address.js';
import { postgresBinary } from './postgres-binary.js';

/**
 * Runs a server in a new directory until its input closes, and then removes both. The input
 * closes however this process ends, so not even SIGKILL leaves a server behind.
 */
const SCRIPT = `
  directory=$(mktemp -d "$TMPDIR/cache-guard-sample-XXXXXX") && cd "$directory" || exit
  trap 'rm -rf "$directory"' EXIT
  echo "$PASSWORD" > password
  "$BIN/initdb" --username=postgres --pwfile=password --auth=scram-sha-256 \\
    --encoding=UTF8 --no-sync data > /dev/null || exit
  "$BIN/postgres" -D data "$@" & server=$!
  exec 3<&0
  (read -r _ <&3; kill -QUIT $server) 2> /dev/null &
  wait $server`;

const SETTINGS = [
  `listen_addresses=${HOST}`,
  'unix_socket_directories=',
  'fsync=off',
  // Some systems send the log to a file, and the start is read from it.
  'logging_collector=off',
];

export interface TemporaryPostgres {
  url: string;
  stop(): Promise<void>;
}

/** An empty PostgreSQL server that ends with this process. A machine that has none installs it. */
export async function startTemporaryPostgres(): Promise<TemporaryPostgres> {
  const BIN = dirname(realpathSync(postgresBinary()));
  const PASSWORD = randomBytes(12).toString('hex');
  const port = await freePort();
  const settings = [...SETTINGS, `port=${port}`].flatMap((setting) => ['-c', setting]);
  const shell = spawn('/bin/sh', ['-c', SCRIPT, 'sh', ...settings], {
    ...account(),
    cwd: '/',
    env: { BIN, PASSWORD, PATH: process.env.PATH, TMPDIR: tmpdir(), LC_ALL: 'C' },
    stdio: ['pipe', 'ignore', 'pipe'],
    // Out of Ctrl-C's reach: requests that are under way still need it.
    detached: true,
  });
  const closed = once(shell, 'close');
  let log = '';
  await new Promise<void>((resolve, reject) => {
    shell.stderr.on('data', (chunk) => {
      log = (log + String(chunk)).slice(-4_000);
      if (log.includes('ready to accept connections')) resolve();
    });
    const fix = 'To use a server of your own, set DATABASE_URL.';
    closed.then(() => reject(new Error(`PostgreSQL did not start. ${fix}\n${log}`)), reject);
  });
  return {
    url: `postgres://postgres:${PASSWORD}@${HOST}:${port}/postgres?sslmode=disable`,
    stop: async () => void (shell.stdin.destroy(), await closed),
  };
}

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
export function account(): { uid: number; gid: number } | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody']));
  return { uid: id('-u'), gid: id('-g') };
}
