import { execFileSync } from 'node:child_process';
import { chownSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

export const INITDB_FLAGS = ['--username=postgres', '--auth=trust', '--encoding=UTF8', '--no-sync'];

/**
 * The directory of an empty server, for tests to copy. It is removed when this process ends.
 *
 * @param {string} binary
 * @param {{ uid: number, gid: number } | undefined} owner
 */
export function postgresTemplate(binary, owner) {
  const directory = mkdtempSync(join(tmpdir(), 'cache-guard-template-'));
  process.on('exit', () => rmSync(directory, { recursive: true, force: true }));
  if (owner) chownSync(directory, owner.uid, owner.gid);
  const initdb = join(dirname(realpathSync(binary)), 'initdb');
  const options = { ...owner, cwd: directory, env: { LC_ALL: 'C' } };
  execFileSync(initdb, [...INITDB_FLAGS, directory], options);
  return directory;
}
