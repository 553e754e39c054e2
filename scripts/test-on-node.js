// Runs tests on another major version of Node, their child processes too.
// Usage: node scripts/test-on-node.js 24 path/to/a.spec.ts ...
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { nodeBinary } from './node-binary.js';
import { ROOT, scratchFolder } from './shell.js';

const [major, ...files] = process.argv.slice(2);
// Jest would pass over a file that has been renamed.
const missing = files.find((file) => !existsSync(join(ROOT, file)));
if (missing) throw new Error(`There is no ${missing}.`);

const binary = await nodeBinary(major, scratchFolder());
const env = { ...process.env, PATH: dirname(binary) + delimiter + process.env.PATH };
const jest = ['node_modules/jest/bin/jest.js', '--runTestsByPath', ...files];
const flags = ['--experimental-vm-modules', '--disable-warning=ExperimentalWarning'];
console.log(`On Node ${major}: ${binary}`);
process.exitCode =
  spawnSync(binary, [...flags, ...jest], { cwd: ROOT, env, stdio: 'inherit' }).status ?? 1;
