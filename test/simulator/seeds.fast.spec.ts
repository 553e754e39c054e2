import { describe, expect, it } from '@jest/globals';
import { KINDS, scenarioOf } from './scenario.js';
import { report, simulate } from './simulate.js';

/** These reach what few seeds do: two log lines at once, an aborted refresh, a slot after `close`. */
const RARE_SEEDS = [2_260, 9_371, 48_423];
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
