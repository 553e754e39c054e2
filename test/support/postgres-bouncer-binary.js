import { runs, serverBinary } from '../../sample-app/servers/system-package.js';

const NAME = 'pgbouncer';

/** The path of PgBouncer. If the machine has none, it is installed as Redis is. */
export function bouncerBinary() {
  return serverBinary({
    name: 'PgBouncer',
    variable: 'PGBOUNCER',
    packages: { 'apt-get': NAME, dnf: NAME, apk: NAME, pacman: NAME, brew: NAME },
    // Debian puts it where only root's PATH looks.
    find: () => [NAME, `/usr/sbin/${NAME}`].find(runs),
  });
}
