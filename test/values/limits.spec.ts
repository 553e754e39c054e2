import { expect, test } from '@jest/globals';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { compiled } from '../support/compiled.js';
import { RedisServer } from '../support/redis-server.js';

const WORKER = compiled(new URL('small-heap.ts', import.meta.url));
const FLAGS = ['--max-old-space-size=512', '--expose-gc'];

test('in a heap of 512 MB, large values are stored or refused, and slices are let go', async () => {
  const { url } = await RedisServer.start();
  const { stdout } = await promisify(execFile)(process.execPath, [...FLAGS, WORKER, url]);
  const { outcomes, heldMiB } = JSON.parse(stdout);

  const tooLarge = expect.stringContaining('over 16 MiB');
  expect(outcomes).toEqual({
    byId: 'stored',
    undefineds: tooLarge,
    fractions: tooLarge,
    bytes: tooLarge,
    emptyObjects: expect.stringContaining('over 1000000 objects'),
    doubling: expect.stringContaining('over 1000000 objects'),
  });
  // Each way of calling, on Redis and in the process, sliced 25 MiB of text.
  expect(Object.entries<number>(heldMiB).filter(([, held]) => held > 8)).toEqual([]);
  expect(Object.keys(heldMiB)).toHaveLength(10);
}, 120_000);
