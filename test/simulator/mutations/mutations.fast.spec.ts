import { expect, it } from '@jest/globals';
import { readFileSync } from 'node:fs';
import { MUTATIONS } from './mutations.js';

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
