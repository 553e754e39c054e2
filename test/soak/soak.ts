// Mixes faults at random under steady calls: npm run test:soak -- [--seconds 300] [--seed 1]

import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { sleep, times, until } from '../support/async.js';
import { cleanUp } from '../support/cleanup.js';
import { startWorker } from '../support/fleet.js';
import { redisBinary } from '../../sample-app/servers/redis-binary.js';
import { type Faults, startServers } from './faults.js';
import { seeded } from './random.js';
import type { Commands } from './worker.js';

const PROCESSES = 3;
const MIB = 1024 * 1024;
/** Compiled code and the bounded caches still grow a little after the first third. */
const HEAP_ALLOWANCE = 3 * MIB;

function readOptions() {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({ options: { seconds: text, seed: text } });
  const [seconds, seed] = [Number(values.seconds ?? 300), Number(values.seed ?? randomInt(1e6))];
  if (!(seconds > 0 && seconds < Infinity)) throw new Error('--seconds must be a positive number.');
  if (!Number.isInteger(seed)) throw new Error('--seed must be a whole number.');
  return { seconds, seed };
}

async function soak({ seconds, seed }: ReturnType<typeof readOptions>) {
  console.log(`${seconds} s of faults, seed ${seed}, ${PROCESSES} processes`);
  process.env.REDIS_SERVER = redisBinary();
  const { servers, faults, settled } = await startServers();
  const file = new URL('./worker.ts', import.meta.url);
  const workers = await times(PROCESSES, () => startWorker<Commands>(file));
  const each = <T>(ask: (worker: (typeof workers)[number], index: number) => Promise<T>) =>
    Promise.all(workers.map(ask));
  await each(({ call }, index) => call.start(servers, seed + index));

  const tally: Record<string, number> = {};
  const inflict = async (topology: string, choices: Faults, end: number, phase: string) => {
    const random = seeded(`${seed} ${topology} ${phase}`);
    while (performance.now() < end) {
      const [name, fault] = random.pick(Object.entries(choices));
      tally[`${topology}: ${name}`] = (tally[`${topology}: ${name}`] ?? 0) + 1;
      const duration = 100 + random.below(4_000);
      await fault(() => sleep(duration), random);
      await sleep(500 + random.below(5_000));
    }
  };
  /** Returns each process's heap once all is well and quiet again. */
  const run = async (phase: string, duration: number) => {
    await each(({ call }) => call.resume());
    const end = performance.now() + duration * 1_000;
    await Promise.all(Object.entries(faults).map((entry) => inflict(...entry, end, phase)));
    await settled();
    await each(({ call }) => call.pause());
    await until(async () => !(await each(({ call }) => call.isWell())).includes(false), 60_000);
    return each(({ call }) => call.heap());
  };

  const before = await run('warm-up', seconds / 3);
  const after = await run('rest', (seconds * 2) / 3);
  const stampedes = await each(({ call }) => call.stampede('cold'));
  const reports = await each(({ call }) => call.close());
  const exits = await each(({ letGo }) =>
    Promise.race([letGo(), sleep(15_000, 'still running', { ref: false })]),
  );

  const sum = (name: Exclude<keyof (typeof reports)[number], 'errors'>) =>
    reports.reduce((total, report) => total + report[name], 0);
  const growth = Math.max(...after.map((heap, index) => heap - before[index]!));
  const loads = stampedes.reduce((total, own) => total.map((count, index) => count + own[index]!));
  const checks: [name: string, result: unknown, passed: boolean][] = [
    ['failed reads', `${sum('failedReads')} of ${sum('reads')}`, sum('failedReads') === 0],
    ['writes with an unexpected error', sum('failedWrites'), sum('failedWrites') === 0],
    ['unhandled rejections', sum('unhandled'), sum('unhandled') === 0],
    ['largest heap growth', `${(growth / MIB).toFixed(2)} MiB`, growth <= HEAP_ALLOWANCE],
    ['outages that the processes met', sum('outages'), sum('outages') > 0],
    ['loads of a cold key afterwards', loads.join(', '), loads.every((count) => count === 1)],
    ['exit codes', exits.join(', '), exits.every((code) => code === 0)],
  ];
  for (const [name, count] of Object.entries(tally).sort()) console.log(`  ${count} x ${name}`);
  for (const [name, result, passed] of checks) {
    console.log(`${passed ? 'ok    ' : 'FAILED'} ${name}: ${result}`);
  }
  for (const error of reports.flatMap(({ errors }) => errors)) console.error(error);
  return checks.every(([, , passed]) => passed);
}

// A frozen server would outlive an interrupt.
process.once('SIGINT', () => void cleanUp().finally(() => process.exit(130)));
const passed = await soak(readOptions()).catch((error) => console.error(error));
await cleanUp();
process.exit(passed ? 0 : 1);
