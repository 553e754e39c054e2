// Builds lib/ twice: Nest 10 and 11 apps test under CommonJS, Nest 12 apps under ESM.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const compile = (...flags) =>
  execFileSync(process.execPath, [tsc, '-p', 'tsconfig.build.json', ...flags], {
    stdio: 'inherit',
  });

rmSync('dist', { recursive: true, force: true });
compile();
// The first build has checked the types.
compile(
  '--noCheck',
  '--outDir',
  'dist/cjs',
  '--module',
  'commonjs',
  '--moduleResolution',
  'bundler',
);
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');

// The command is run, never imported, so one build of it is enough.
rmSync('dist/cjs/cli', { recursive: true });
chmodSync('dist/esm/cli/main.js', 0o755);

// tsc puts this `require` in a callback, where bundlers no longer see the `try` that makes it optional.
const optional = 'dist/cjs/telemetry/open-telemetry.js';
const inCallback = /await Promise\.resolve\(\)\.then\(\(\) => __importStar\((require\(.+?\))\)\)/;
const compiled = readFileSync(optional, 'utf8');
assert.match(compiled, inCallback);
writeFileSync(optional, compiled.replace(inCallback, '$1'));
