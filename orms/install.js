// Installs the ORMs, which are too large for the root's `npm ci`, and generates the Prisma clients.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const here = (...names) => join(fileURLToPath(new URL('.', import.meta.url)), ...names);
const LOCK = here('package-lock.json');

/** Runs `make`, unless `folder` was made from what the files now hold. */
function update(folder, files, make) {
  const stamp = join(folder, '.made-from');
  const hash = createHash('sha256');
  for (const file of files) hash.update(readFileSync(file));
  const digest = hash.digest('hex');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === digest) return;
  make();
  writeFileSync(stamp, digest);
}

function run(command, args, env) {
  execFileSync(command, args, { cwd: here(), stdio: 'inherit', env: { ...process.env, ...env } });
}

export default function install() {
  update(here('node_modules'), [LOCK], () => {
    console.log('\nThe ORMs are needed, and were not found. Running: npm --prefix orms ci');
    run('npm', ['ci', '--prefix', here(), '--ignore-scripts', '--no-audit', '--loglevel=error']);
  });
  for (const folder of ['models', 'blogs']) {
    const schema = here(folder, 'schema.prisma');
    update(here(folder, 'generated'), [LOCK, schema], () =>
      run(here('node_modules', '.bin', 'prisma'), ['generate', '--schema', schema], {
        CHECKPOINT_DISABLE: '1',
        // Prisma downloads its migration engine unless it is given a path. `generate` needs none.
        PRISMA_SCHEMA_ENGINE_BINARY: process.execPath,
      }),
    );
  }
}
