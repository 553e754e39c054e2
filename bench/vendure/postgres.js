import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { postgresBinary } from '../../sample-app/servers/postgres-binary.js';
import { freePort } from '../support/redis.js';

const HOST = '127.0.0.1';
const SETTINGS = [
  `listen_addresses=${HOST}`,
  'unix_socket_directories=',
  'logging_collector=off',
  'fsync=off',
  // New statistics change plans, and so the order of rows where Vendure asks for none.
  'autovacuum=off',
  'shared_preload_libraries=pg_stat_statements',
  'pg_stat_statements.track=top',
  'pg_stat_statements.max=50000',
];
const STATEMENTS = `
  SELECT query, calls::int FROM pg_stat_statements
  WHERE dbid = (SELECT oid FROM pg_database WHERE datname = 'shop')`;
const MILLISECONDS_A_TICK = 10;

/** A server with the empty database `shop`. Each contender has one, so its CPU time is its own. */
export async function startPostgres() {
  const bin = dirname(realpathSync(postgresBinary()));
  const directory = mkdtempSync(join(tmpdir(), 'cache-guard-vendure-'));
  const owner = account();
  if (owner) chownSync(directory, owner.uid, owner.gid);
  const asOwner = { ...owner, cwd: directory, env: { LC_ALL: 'C' } };
  const flags = ['--username=postgres', '--auth=trust', '--encoding=UTF8', '--no-sync'];
  execFileSync(join(bin, 'initdb'), [...flags, 'data'], asOwner);

  const port = await freePort();
  const settings = [...SETTINGS, `port=${port}`].flatMap((setting) => ['-c', setting]);
  const child = spawn(join(bin, 'postgres'), ['-D', 'data', ...settings], asOwner);
  const closed = once(child, 'close');
  process.on('exit', () => {
    child.kill('SIGQUIT');
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  });
  await new Promise((resolve, reject) => {
    let log = '';
    child.stderr.on('data', (text) => {
      log = (log + text).slice(-4_000);
      if (log.includes('ready to accept')) resolve();
    });
    closed.then(() => reject(new Error(`PostgreSQL exited:\n${log}`)), reject);
  });

  const address = `postgres://postgres@${HOST}:${port}`;
  const url = `${address}/shop`;
  const admin = new pg.Client(`${address}/postgres`);
  await admin.connect();
  await admin.query('CREATE EXTENSION pg_stat_statements');
  await admin.query('CREATE DATABASE shop');
  const tool = (name, args, input) => execFileSync(join(bin, name), [...args, url], { input });

  return {
    url,
    version: (await admin.query('SHOW server_version')).rows[0].server_version,
    dump: (file) => tool('pg_dump', ['--file', file]),
    run: (sql) => tool('psql', ['--no-psqlrc', '--quiet', '--set=ON_ERROR_STOP=1'], sql),
    /** The statements that `shop` got while `work` ran, and the server's CPU time in milliseconds. */
    async counting(work) {
      await admin.query('SELECT pg_stat_statements_reset()');
      const before = cpuOf(child.pid);
      await work();
      const cpu = cpuOf(child.pid) - before;
      return { cpu, statements: (await admin.query(STATEMENTS)).rows };
    },
    async stop() {
      await admin.end();
      child.kill('SIGQUIT');
      await closed;
    },
  };
}

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
function account() {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody']));
  return { uid: id('-u'), gid: id('-g') };
}

/** The CPU time of a process and its children, living or ended. Only Linux tells it. */
function cpuOf(pid) {
  if (!existsSync('/proc/self/stat')) return NaN;
  const ticksOf = (id) => {
    const fields = readFileSync(`/proc/${id}/stat`, 'utf8').split(') ').at(-1).split(' ');
    return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0);
  };
  try {
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g);
    return [pid, ...children].reduce((sum, id) => sum + ticksOf(id), 0) * MILLISECONDS_A_TICK;
  } catch (error) {
    // A child ended meanwhile, and its time has moved to its parent.
    if (error.code === 'ESRCH' || /^\/proc\/\d+\/stat$/.test(error.path)) return cpuOf(pid);
    throw error;
  }
}
