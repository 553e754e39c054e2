import { beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { NodeRuntime } from '../../lib/runtime/runtime.js';
import { PAUSE } from '../../lib/store/load-store.interface.js';
import { readAll } from '../../lib/store/store.interface.js';
import { sleep } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { IDS, LOADS, LOCKS, SLOTS, STAMPS, TAGS } from './operations.js';
import type { Command, Operation, Scene } from './operations.js';
import { openStore } from './stores.js';

/** `SEQUENCES=1000 npm test -- test/store/sequences` looks further. */
const numRuns = Number(process.env.SEQUENCES ?? 25);
const LAPSE = 4;

/** A step sends a new command, or the one before it again. */
type Step = Operation | 'resend';

class SteppedRuntime extends NodeRuntime {
  time = Date.now();

  override now() {
    return this.time;
  }
}

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

/** Numbers the random ids in the order in which they appear, and leaves out times. */
function normaliser() {
  const ids: string[] = [];
  const numberOf = (id: string) => `#${ids.includes(id) ? ids.indexOf(id) : ids.push(id) - 1}`;
  return (value: unknown) =>
    JSON.stringify(value, (name, field) =>
      ['retryIn', 'mark', 'evictedAgo'].includes(name) ? undefined : field,
    )
      .replace(/[0-9a-f]{32}/g, numberOf)
      .replace(/\|1\d{12}\|/g, '|now|');
}

/** For each step: its reply, its notices, and what a reader then finds. */
async function play(steps: Step[], redis: string, runtime?: SteppedRuntime) {
  const { store, notices, close } = await openStore(redis, runtime);
  const lapse = async () => void (runtime ? (runtime.time += LAPSE) : await sleep(LAPSE));
  const scene: Scene = { store, holds: [], lapse };
  const [lines, normalise, began] = [[] as string[], normaliser(), performance.now()];
  let command: Command | undefined;
  try {
    for (const step of steps) {
      if (step !== 'resend') command = await step.prepare(scene);
      const reply = await command?.();
      const [heard, texts] = await Promise.all([notices(), readAll(store, IDS, TAGS)]);
      // Redis also tells everyone of a lock that a process outside the queue may be waiting for.
      const told = heard.filter(({ type, to }) => type !== 'unlocked' || to);
      lines.push(`${step}: ${normalise({ reply, told, texts })}`);
    }
    return { lines, took: performance.now() - began };
  } finally {
    await close();
  }
}

/** Redis's clock cannot be held, so a run that was slow enough for a pause to end is made again. */
async function playOnRedis(steps: Step[]): Promise<string[]> {
  const { lines, took } = await play(steps, server.url);
  return took < PAUSE ? lines : playOnRedis(steps);
}

test.each([
  ['loads', LOADS, 3],
  ['loads and stamps', [...LOADS, ...STAMPS], 1],
  ['locks', LOCKS, 1],
  ['slots', SLOTS, 1],
  ['everything', [...LOADS, ...STAMPS, ...LOCKS, ...SLOTS], 0.5],
])(
  'both stores give the same answers to sequences of %s',
  async (_, operations, share) => {
    const resend = { weight: 2, arbitrary: fc.constant('resend' as const) };
    const sequence = fc.array(fc.oneof(resend, ...operations), { maxLength: 40, size: 'max' });
    const property = fc.asyncProperty(sequence, async (steps) => {
      const { lines } = await play(steps, 'in-process', new SteppedRuntime());
      expect(lines).toEqual(await playOnRedis(steps));
    });
    const options = { seed: 11, numRuns: Math.ceil(numRuns * share), includeErrorInReport: true };
    await fc.assert(property, options);
  },
  numRuns * 5_000,
);
