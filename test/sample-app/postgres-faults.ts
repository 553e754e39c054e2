import { readFileSync } from 'node:fs';
import { onCleanUp } from '../support/cleanup.js';
import type { PostgresServer } from '../support/postgres-server.js';

/** Stops every process of the server, with its connections left open. Returns what undoes it. */
export async function freeze(postgres: PostgresServer) {
  const sql = await postgres.client();
  const directory = (await sql.query('SHOW data_directory')).rows[0].data_directory;
  const pids = [parseInt(readFileSync(`${directory}/postmaster.pid`, 'utf8'))];
  const thaw = () => pids.splice(0).forEach((pid) => process.kill(pid, 'SIGCONT'));
  onCleanUp(thaw);
  // The parent first: it then starts no process that the list lacks, and frees no id that is in it.
  process.kill(pids[0]!, 'SIGSTOP');
  const { rows } = await sql.query('SELECT pid FROM pg_stat_activity');
  for (const { pid } of rows) process.kill(pid, 'SIGSTOP');
  pids.unshift(...rows.map(({ pid }) => pid));
  return thaw;
}

/** Holds the locks of a statement. Returns what releases them. */
export async function holdLocks(postgres: PostgresServer, statement: string) {
  const sql = await postgres.client();
  await sql.query(`BEGIN; ${statement}`);
  return () => sql.query('ROLLBACK');
}
