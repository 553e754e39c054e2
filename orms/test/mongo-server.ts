import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onCleanUp } from '../../test/support/cleanup.js';
import { freePort, HOST } from '../../test/support/redis-server.js';

const MISSING = 'Install MongoDB (conda-forge has `mongodb`), or set MONGO_SERVER to a mongod.';

/** The URL of a real, empty server on a free loopback port. It is killed when the file ends. */
export async function startMongo(attempt = 1): Promise<string> {
  const directory = mkdtempSync(join(tmpdir(), 'cache-guard-mongo-'));
  const port = await freePort();
  const args = ['--dbpath', directory, '--bind_ip', HOST, '--port', `${port}`, '--nounixsocket'];
  const child = spawn(process.env.MONGO_SERVER || 'mongod', args);
  onCleanUp(async () => {
    if (child.pid && child.kill('SIGKILL')) await once(child, 'exit');
    rmSync(directory, { recursive: true, force: true });
  });
  let log = '';
  const isReady = await new Promise<boolean>((resolve, reject) => {
    child.stdout.on('data', (chunk) => {
      log = log.slice(-20_000) + String(chunk);
      if (log.includes('Waiting for connections')) resolve(true);
    });
    child.on('error', (cause) => reject(new Error(MISSING, { cause })));
    child.on('close', () => resolve(false));
  });
  if (isReady) return `mongodb://${HOST}:${port}/shop`;
  // Another process may take a free port before the server binds it.
  if (attempt < 5 && log.includes('already in use')) return startMongo(attempt + 1);
  throw new Error(`MongoDB exited:\n${log}`);
}
