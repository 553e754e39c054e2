import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { runs, serverBinary } from './system-package.js';

/** Debian and Homebrew keep each version in a directory of its own, which is not on PATH. */
const VERSIONS = [
  ['/usr/lib/postgresql', /^\d/],
  ['/opt/homebrew/opt', /^postgresql/],
  ['/usr/local/opt', /^postgresql/],
];

/** The path of `postgres`, beside `initdb`. If the machine has none, it is installed as Redis is. */
export function postgresBinary() {
  return serverBinary({
    name: 'PostgreSQL',
    variable: 'POSTGRES_SERVER',
    packages: {
      'apt-get': 'postgresql',
      dnf: 'postgresql-server',
      apk: 'postgresql',
      pacman: 'postgresql',
      brew: 'postgresql@17',
    },
    find: () =>
      [...(process.env.PATH ?? '').split(delimiter), ...VERSIONS.flatMap(newestFirst)]
        .map((directory) => join(directory, 'postgres'))
        .find((path) => existsSync(path) && runs(path)),
  });
}

function newestFirst([parent, pattern]) {
  return (existsSync(parent) ? readdirSync(parent) : [])
    .filter((name) => pattern.test(name))
    .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
    .map((name) => join(parent, name, 'bin'));
}
