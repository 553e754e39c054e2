import { describe, expect, it } from '@jest/globals';
import { KINDS, scenarioOf } from './scenario.js';
import { report, simulate } from './simulate.js';

/** These reach what few seeds do. */
const RARE_SEEDS = [
  2_260, // two log lines at once
  9_371, // an aborted refresh
  48_423, // a slot after `close`
  50_381, // a slot kept for a process that was cut off
  78_925, // a result that expires before its commit fails
];
const SEEDS = [...Array.from({ length: 300 }, (_, seed) => seed), ...RARE_SEEDS];

describe.each(KINDS)('%s scenarios', (kind) => {
  const seeds = SEEDS.filter((seed) => scenarioOf(seed).kind === kind);

  it('break no rule', async () => {
    const failures = [];
    for (const seed of seeds) {
      const world = await simulate(seed);
      if (world.violation) failures.push(report(world));
    }
    expect(seeds.length).toBeGreaterThan(5);
    expect(failures).toEqual([]);
  });

  it('replay exactly, whatever ran before', async () => {
    const traceOf = async (seed: number) => {
      const trace: string[] = [];
      await simulate(seed, trace);
      return trace;
    };
    const [first, other, again] = [
      await traceOf(seeds[0]!),
      await traceOf(seeds[1]!),
      await traceOf(seeds[0]!),
    ];
    expect(again).toEqual(first);
    expect(other).not.toEqual(first);
  });
});
