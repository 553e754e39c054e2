// Checks the packed tarball: its manifest, its types, its contents and its public API.
// Usage: node scripts/check-package.js [--update]
import assert from 'node:assert/strict';
import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import ts from 'typescript';
import { publicApi } from './public-api.js';
import { pack, ROOT, run, scratchFolder } from './shell.js';

const SNAPSHOT = 'test/public-api.txt';
const REQUIRED = ['package.json', 'LICENSE', 'README.md', 'CHANGELOG.md', 'dist/cjs/package.json'];

const { values: flags } = parseArgs({ options: { update: { type: 'boolean' } } });
const folder = scratchFolder();
const tarball = await pack(folder);
const unpacked = join(folder, 'package');
await run('tar', ['-xzf', tarball, '-C', folder]);
symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'), 'junction');
const files = (await run('tar', ['-tzf', tarball]))
  .trim()
  .split(/\r?\n/)
  .map((file) => file.replace('package/', ''));
const read = (file) => readFileSync(join(unpacked, file), 'utf8');

function isNeeded(file) {
  const [, source] = /^dist\/(?:esm|cjs)\/(.+)\.(?:js|d\.ts)$/.exec(file) ?? [];
  if (source) return existsSync(join(ROOT, 'lib', `${source}.ts`));
  return REQUIRED.includes(file) || /^README\..+\.md$/.test(file);
}

const checks = {
  publint: () => run('npx', ['publint', 'run', tarball, '--strict']),

  attw: () => run('npx', ['attw', tarball, '--no-definitely-typed']),

  contents() {
    const extra = files.filter((file) => !isNeeded(file));
    const missing = REQUIRED.filter((file) => !files.includes(file));
    assert.deepEqual({ extra, missing }, { extra: [], missing: [] });
  },

  // In the checkout, a development package hides an import that users could not resolve.
  imports() {
    const { dependencies, peerDependencies } = JSON.parse(read('package.json'));
    const imported = files
      .filter((file) => /\.(js|ts)$/.test(file))
      .flatMap((file) => ts.preProcessFile(read(file), true, true).importedFiles)
      .filter(({ fileName }) => !fileName.startsWith('.') && !isBuiltin(fileName))
      .map(({ fileName }) => /^(@[^/]+\/)?[^/]+/.exec(fileName)[0]);
    const declared = { ...dependencies, ...peerDependencies };
    const undeclared = [...new Set(imported)].filter((name) => !(name in declared));
    const unused = Object.keys(dependencies).filter((name) => !imported.includes(name));
    assert.deepEqual({ undeclared, unused }, { undeclared: [], unused: [] });
  },

  // As a shell runs it, by its first line and its mode.
  async bin() {
    const { bin } = JSON.parse(read('package.json'));
    assert.match(await run(join(unpacked, bin['cache-guard']), ['--help']), /Usage: cache-guard/);
  },

  async 'public API'() {
    const actual = flags.update ? join(ROOT, SNAPSHOT) : join(folder, 'public-api.txt');
    writeFileSync(actual, publicApi(join(unpacked, 'dist/esm/index.d.ts')));
    await run('git', ['diff', '--no-index', SNAPSHOT, actual]).catch(({ stdout, stderr }) => {
      const fix = 'If the change is meant, run: npm run check:package -- --update';
      throw new Error(`${stdout}${stderr}\n${fix}`);
    });
  },
};

for (const [name, check] of Object.entries(checks)) {
  try {
    await check();
    console.log(`${name}: ok`);
  } catch (error) {
    console.error(`${name}: failed\n${error.message}`);
    process.exitCode = 1;
  }
}
