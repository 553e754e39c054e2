import { expect, it } from '@jest/globals';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { MUTATIONS, QUICK_MUTATIONS } from './mutations.js';

const TIMEOUT = 240_000;

const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');

it('has mutations that each fit one place in the source', () => {
  const misfits = MUTATIONS.filter(
    ({ file, from }) => read(`../../../lib/${file}`).split(from).length !== 2,
  );
  expect(misfits).toEqual([]);
});

it('has known seeds for each mutation, and for nothing else', () => {
  const known = Object.keys(JSON.parse(read('known-seeds.json')));
  expect(known.sort()).toEqual(MUTATIONS.map(({ name }) => name).sort());
});

it(
  'notices the removal of each mechanism of the rule of validity',
  () => {
    const script = fileURLToPath(new URL('run.ts', import.meta.url));
    const { stdout, stderr } = spawnSync(
      process.execPath,
      ['--import', '@swc-node/register/esm-register', script, '--quick', '--seeds', '2000'],
      { encoding: 'utf8', timeout: TIMEOUT },
    );
    const { length } = QUICK_MUTATIONS;
    expect(stdout + stderr).toContain(`Found ${length} of ${length} removals.`);
  },
  TIMEOUT,
);
