import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

/** The commit of the last release. */
const RELEASE = '23afc5a';
const SOURCES = ['lib', 'package.json', 'tsconfig.json', 'tsconfig.build.json'];

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
/** Under node_modules, so that the build finds the same Nest and ioredis as the tests. */
const CACHE = join(ROOT, 'node_modules/.cache/nestjs-cache-guard');

function git(...args: string[]) {
  if (spawnSync('git', ['cat-file', '-e', `${RELEASE}^{commit}`], { cwd: ROOT }).status !== 0) {
    throw new Error(
      `The release, commit ${RELEASE}, is not in the git history here. ` +
        'In a shallow clone, run `git fetch --unshallow`.',
    );
  }
  return execFileSync('git', args, { cwd: ROOT, maxBuffer: Infinity });
}

/** Compiles the release, unless that has been done, and returns the URL of its entry point. */
export function buildRelease() {
  const folder = join(CACHE, RELEASE);
  if (!existsSync(folder)) {
    const archive = git('archive', RELEASE, ...SOURCES);
    mkdirSync(CACHE, { recursive: true });
    // A build that is interrupted must not pass for a whole one.
    const cwd = mkdtempSync(`${folder}-`);
    try {
      execFileSync('tar', ['-x', '-f', '-'], { cwd, input: archive });
      const tsc = join(ROOT, 'node_modules/typescript/bin/tsc');
      const flags = ['-p', 'tsconfig.build.json', '--noCheck', '--declaration', 'false'];
      execFileSync(process.execPath, [tsc, ...flags], { cwd, stdio: 'inherit' });
      if (!existsSync(folder)) renameSync(cwd, folder);
    } finally {
      rmSync(cwd, { recursive: true, force: true });
    }
  }
  return pathToFileURL(join(folder, 'dist/esm/index.js')).href;
}

/** The rules of the user `shop`, as the release's manual gives them. */
export function releasedAcl() {
  const manual = String(git('show', `${RELEASE}:docs/operations.md`));
  return /^ACL SETUSER shop ([^`]+)/m.exec(manual)![1]!.trim().split(/\s+/);
}
