import { describe, expect, it } from '@jest/globals';
import { KINDS, scenarioOf } from './scenario.js';
import { report, simulate } from './simulate.js';

const SEEDS = Array.from({ length: 300 }, (_, seed) => seed);

describe.each(KINDS)('%s scenarios', (kind) => {
  const seeds = SEEDS.filter((seed) => scenarioOf(seed).kind === kind);

  it('break no rule', async () => {
    const failures = [];
    for (const seed of seeds) {
      const world = await simulate(seed);
      if (world.violation) failures.push(report(world));
    }
    expect(seeds.length).toBeGreaterThan(1);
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
