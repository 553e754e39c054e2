import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { serverBinary } from '../../sample-app/servers/system-package.js';

/** The path of Chromium or Chrome. If the machine has none, it is installed as Redis is. */
export function chromiumBinary() {
  const directories = (process.env.PATH ?? '').split(delimiter);
  return serverBinary({
    name: 'Chromium',
    variable: 'CHROMIUM',
    packages: { 'apt-get': 'chromium', dnf: 'chromium', apk: 'chromium', pacman: 'chromium' },
    find: () =>
      ['chromium', 'chromium-browser', 'google-chrome']
        .flatMap((name) => directories.map((directory) => join(directory, name)))
        .find((path) => existsSync(path)),
  });
}
