// Runs a share of the seeds for run.ts, and sends it what they found.

import 'reflect-metadata';
import { setImmediate } from 'node:timers/promises';
import { report, simulate } from './simulate.js';

export interface Share {
  readonly from: number;
  readonly until: number;
  readonly stride: number;
  /** It stops at this many. */
  readonly maxFailures: number;
}

export interface Findings {
  seeds: number;
  readonly failures: { seed: number; rule: string; text: string }[];
  /** For each rule, the number of seeds in which its conditions were met. */
  readonly applied: Record<string, number>;
}

const { from, until, stride, maxFailures } = JSON.parse(process.argv[2]!) as Share;
const findings: Findings = { seeds: 0, failures: [], applied: {} };
const unhandled: unknown[] = [];
process.on('unhandledRejection', (reason) => unhandled.push(reason));
// Most of what an error costs is its stack. A replay has them.
Error.stackTraceLimit = 0;

for (let seed = from; seed < until && findings.failures.length < maxFailures; seed += stride) {
  const world = await simulate(seed);
  // Node reports unhandled rejections only between turns of its event loop.
  await setImmediate();
  const reasons = unhandled.splice(0);
  world.check('nothing throws', reasons.length === 0, () => `Unhandled: ${String(reasons[0])}.`);

  findings.seeds++;
  for (const rule of world.applied) findings.applied[rule] = (findings.applied[rule] ?? 0) + 1;
  if (world.violation)
    findings.failures.push({ seed, rule: world.violation.rule, text: report(world) });
}
process.send!(findings, () => process.disconnect());
