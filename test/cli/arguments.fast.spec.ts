import { expect, it } from '@jest/globals';
import { parseInvocation } from '../../lib/cli/arguments.js';

const REDIS_URL = 'redis://:hunter2@redis.invalid';

function refusalOf(line: string, env: NodeJS.ProcessEnv = { REDIS_URL }): any {
  try {
    return parseInvocation(line.split(' '), env, false);
  } catch (error) {
    return error;
  }
}

it.each([
  ['hunter2', 'Give one of the commands'],
  ['toString', 'Give one of the commands'],
  ['evict', 'takes one key or more'],
  ['evict ', 'empty argument'],
  ['keys a b', 'one prefix at most'],
  ['clear product --yes', 'takes no keys'],
  ['clear --scope acme --yes', 'takes no --scope'],
  ['evict-tag a --scope acme', 'takes no --scope'],
  ['clear', 'Add --yes'],
  ['keys --password=hunter2', 'no option --password.'],
  [`keys --redis:${REDIS_URL}`, 'no option of that name'],
  [`evict ${REDIS_URL}`, 'Put --redis before'],
  ['keys --redis', 'argument missing'],
  ['keys --redis=', 'Give the URL'],
  ['keys --redis redis://:hunter2#@redis.invalid', 'not a valid URL'],
  ['keys --redis in-process', 'cannot be reached'],
  ['keys --namespace {a}', 'without { or }'],
  ['report Shop.find', 'takes no arguments'],
  ['report --scope acme', 'takes no --scope'],
  ['report --wait soon', '`--wait` must be a duration'],
  ['keys --wait 1s', 'Only report takes --wait'],
  ['keys --timeout soon', 'must be a duration'],
  ['keys --ca nothing.pem', 'cannot be read: ENOENT'],
  ['keys --ca package.json', 'not in PEM format'],
])('refuses "%s", and shows no password', (line, message) => {
  const error = refusalOf(line);
  expect(error).toMatchObject({ exitCode: 2, message: expect.stringContaining(message) });
  expect(error.message).not.toMatch(/hunter2|\n/);
});

it('has no default address', () => {
  expect(refusalOf('keys', {}).message).toContain('with --redis or in REDIS_URL');
});

it('takes a key that looks like an option after --', () => {
  const invocation = parseInvocation(['evict', '--', '--yes'], { REDIS_URL }, false);
  expect(invocation).toMatchObject({ names: ['--yes'], yes: false, namespace: 'cg' });
});
