import { beforeAll, describe, expect, it } from '@jest/globals';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { range, sorted } from '../support/database.js';
import { type Worker, startWorker } from '../support/fleet.js';
import { server, useRedis } from '../support/stores.js';
import type { Commands } from './worker.js';

useRedis();
let fleet: Worker<Commands>[];

beforeAll(async () => {
  const worker = () => startWorker<Commands>(new URL('worker.ts', import.meta.url));
  fleet = await times(4, worker);
});

const each = <T>(work: (call: Worker<Commands>['call'], index: number) => Promise<T>) =>
  Promise.all(fleet.map(({ call }, index) => work(call, index)));

function start(maxConcurrentLoads: number | undefined) {
  const options = {
    ...PATIENT,
    redis: server.url,
    namespace: uniqueNamespace(),
    maxConcurrentLoads,
    lock: { lease: '30s' },
    defaults: { ttl: '1h' },
  };
  return each((call) => call.start(options));
}

const allQueries = async () => (await each((call) => call.queries())).flat();
const allMissed = (count: number) =>
  until(async () => (await each((call) => call.stats())).every(({ misses }) => misses >= count));

/** A different order of 1 to `length` for each process. */
const shuffled = (length: number, index: number) =>
  range(1, length).map((id) => ((id * [1, 7, 13, length - 1][index]!) % length) + 1);

describe('Four processes', () => {
  it.each([
    [10, 'the same order', () => range(1, 2_000)],
    // At worst, each of a process's four runs wins some ids.
    [16, 'different orders', (index: number) => shuffled(2_000, index)],
  ])(
    'load 2,000 cold ids once each in %i queries at most, asked in %s',
    async (most, _name, idsOf) => {
      await start(2);
      const answers = each((call, index) => call.oneCallEach(idsOf(index)));
      await allMissed(2_000);
      await until(async () => (await allQueries()).length >= 2);
      expect(await allQueries()).toHaveLength(2);
      await each((call) => call.open());

      expect(await answers).toEqual([0, 1, 2, 3].map(idsOf));
      const queries = await allQueries();
      expect(sorted(queries.flatMap(({ ids }) => ids))).toEqual(range(1, 2_000));
      expect(queries.length).toBeLessThanOrEqual(most);
    },
  );

  it.each([1, 2, undefined])(
    'do not deadlock on overlapping lists with nested calls, under a limit of %p',
    async (limit) => {
      await start(limit);
      const idsOf = (index: number) => shuffled(40, index).slice(0, 30);
      const answers = each((call, index) => call.bundles(idsOf(index)));
      // No run makes its nested calls until every process has asked for all of its ids.
      await allMissed(30);
      await until(async () => (await allQueries()).length >= (limit ?? 4));
      await each((call) => call.open());

      expect(await answers).toEqual([0, 1, 2, 3].map(idsOf));
      const before = await allQueries();
      expect(await each((call, index) => call.bundles(idsOf(index)))).toEqual(await answers);
      expect(await allQueries()).toEqual(before);
    },
  );
});
