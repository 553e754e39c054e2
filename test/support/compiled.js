import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join, relative, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compile } from './transform.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const FOLDERS = ['lib', 'sample-app', 'test'];
const MANIFEST = { name: 'nestjs-cache-guard', type: 'module', exports: './lib/index.js' };

/**
 * Most of a test's code ends before optimising it would pay, and each file or process compiles it
 * anew. Later versions of V8 have no such flag.
 */
export const V8_FLAGS = process.version.startsWith('v20.') ? ['--interrupt-budget=2000000'] : [];

/**
 * The path of a source file as JavaScript, for a child process. The project is compiled once for a
 * run: with a loader, each child would take four times as long to start.
 *
 * @param {string | URL} file A URL, or a path from the project's root.
 */
export function compiled(file) {
  const path = typeof file === 'string' ? resolve(ROOT, file) : fileURLToPath(file);
  process.env.COMPILED_PROJECT ??= compileProject();
  return join(process.env.COMPILED_PROJECT, relative(ROOT, path).replace(/\.ts$/, '.js'));
}

function compileProject() {
  mkdirSync(join(ROOT, '.compiled'), { recursive: true });
  const target = mkdtempSync(join(ROOT, '.compiled', 'run-'));
  process.on('exit', () => rmSync(target, { recursive: true, force: true }));
  writeFileSync(join(target, 'package.json'), JSON.stringify(MANIFEST));
  const filter = (path) => !/(\.spec\.ts|\/dist)$/.test(path);
  for (const folder of FOLDERS) {
    cpSync(join(ROOT, folder), join(target, folder), { recursive: true, filter });
  }
  for (const name of readdirSync(target, { recursive: true })) {
    if (!name.endsWith('.ts')) continue;
    const path = join(target, name);
    writeFileSync(path.replace(/\.ts$/, '.js'), compile(readFileSync(path, 'utf8'), path).code);
  }
  return target;
}
