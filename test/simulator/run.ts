// npm run test:simulator -- [--seeds 100000] [--from 0] [--workers <cores>]
// npm run test:simulator -- --seed 123      replays one seed, and prints all that happens

import 'reflect-metadata';
import { fork } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { inspect, parseArgs } from 'node:util';
import type { Findings } from './search.js';
import type { Share } from './worker.js';

const MAX_FAILURES = 20;

const { values } = parseArgs({
  options: {
    seed: { type: 'string' },
    seeds: { type: 'string', default: '100000' },
    from: { type: 'string', default: '0' },
    workers: { type: 'string', default: String(availableParallelism()) },
  },
});

function option(name: keyof typeof values, least: number) {
  const number = Number(values[name] || NaN);
  if (Number.isInteger(number) && number >= least && number < 2 ** 31) return number;
  console.error(`--${name} must be a whole number from ${least} up, but is "${values[name]}".`);
  process.exit(2);
}

async function replay(seed: number) {
  const { report, simulate } = await import('./simulate.js');
  const trace: string[] = [];
  const world = await simulate(seed, trace);
  console.log(inspect(world.scenario, { depth: 3, breakLength: 100, compact: 2 }));
  console.log(trace.join('\n'));
  console.log(world.violation ? report(world) : `Seed ${seed} broke no rule.`);
  return !world.violation;
}

function runShare(share: Share) {
  return new Promise<Findings>((resolve, reject) => {
    fork(new URL('worker.ts', import.meta.url), [JSON.stringify(share)])
      .on('message', resolve)
      .on('close', (code) => reject(new Error(`A worker ended early, with code ${code}.`)));
  });
}

async function runAll(from: number, count: number, stride: number) {
  const began = performance.now();
  const all = await Promise.all(
    Array.from({ length: stride }, (_, index) =>
      runShare({ from: from + index, until: from + count, stride, maxFailures: MAX_FAILURES }),
    ),
  );
  const sum = (of: (findings: Findings) => number) => all.reduce((total, it) => total + of(it), 0);
  console.log('Seeds in which each rule applied:');
  for (const rule of new Set(all.flatMap(({ applied }) => Object.keys(applied)).sort())) {
    console.log(String(sum(({ applied }) => applied[rule] ?? 0)).padStart(8), rule);
  }
  const failures = all.flatMap((findings) => findings.failures).sort((a, b) => a.seed - b.seed);
  for (const { text } of failures) console.log(text);
  const seconds = ((performance.now() - began) / 1_000).toFixed(1);
  console.log(
    `${sum(({ seeds }) => seeds)} seeds with ${sum(({ operations }) => operations)} operations in ${seconds} s, of which ${failures.length} failed.`,
  );
  return failures.length === 0;
}

const hasPassed = await (values.seed === undefined
  ? runAll(option('from', 0), option('seeds', 1), option('workers', 1))
  : replay(option('seed', 0)));
process.exitCode = hasPassed ? 0 : 1;
