import { runs, serverBinary } from './system-package.js';

/** A Redis or Valkey server. If the machine has none, its package manager is asked for one. */
export function redisBinary() {
  return serverBinary({
    name: 'Redis',
    variable: 'REDIS_SERVER',
    packages: {
      'apt-get': 'redis-server',
      dnf: 'redis',
      apk: 'redis',
      pacman: 'valkey',
      brew: 'redis',
    },
    find: () => ['redis-server', 'valkey-server'].find(runs),
  });
}
