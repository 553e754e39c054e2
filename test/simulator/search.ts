import { setImmediate } from 'node:timers/promises';
import { report, simulate } from './simulate.js';

export interface Findings {
  seeds: number;
  /** Calls, writes and uses of a lock. */
  operations: number;
  readonly failures: { seed: number; rule: string; text: string }[];
  /** For each rule, the number of seeds in which its conditions were met. */
  readonly applied: Record<string, number>;
}

/** Runs seeds until `maxFailures` of them have broken a rule. */
export async function search(seeds: Iterable<number>, maxFailures: number) {
  const findings: Findings = { seeds: 0, operations: 0, failures: [], applied: {} };
  const unhandled: unknown[] = [];
  const hear = (reason: unknown) => unhandled.push(reason);
  const { stackTraceLimit } = Error;
  process.on('unhandledRejection', hear);
  // Most of what an error costs is its stack. A replay has them.
  Error.stackTraceLimit = 0;

  for (const seed of seeds) {
    const world = await simulate(seed);
    // Node reports unhandled rejections only between turns of its event loop.
    await setImmediate();
    const reasons = unhandled.splice(0);
    world.check('nothing throws', reasons.length === 0, () => `Unhandled: ${String(reasons[0])}.`);

    const { calls, writes, locks } = world.history;
    findings.seeds++;
    findings.operations += calls.length + writes.length + locks.length;
    for (const rule of world.applied) findings.applied[rule] = (findings.applied[rule] ?? 0) + 1;
    if (!world.violation) continue;
    const failure = { seed, rule: world.violation.rule, text: report(world) };
    if (findings.failures.push(failure) === maxFailures) break;
  }
  process.off('unhandledRejection', hear);
  Error.stackTraceLimit = stackTraceLimit;
  return findings;
}

export function* range(from: number, until: number, stride = 1) {
  for (let seed = from; seed < until; seed += stride) yield seed;
}
