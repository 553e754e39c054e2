import { expect, it } from '@jest/globals';
import { readFileSync } from 'node:fs';
import { MUTATIONS } from './mutations.js';

it('has mutations that each fit one place in the source', () => {
  const misfits = MUTATIONS.filter(({ file, from }) => {
    const source = readFileSync(new URL(`../../../lib/${file}`, import.meta.url), 'utf8');
    return source.split(from).length !== 2;
  });
  expect(misfits).toEqual([]);
});
