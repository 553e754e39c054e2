// The history check at length: `npm run test:history [-- reads [first seed]]`.
import 'reflect-metadata';
import { cleanUp } from '../support/cleanup.js';
import { startHistory } from './history.js';

const PROCESSES = 4;
const [wanted = 1_000_000, firstSeed = 1] = process.argv.slice(2).map(Number);
if (![wanted, firstSeed].every((number) => Number.isSafeInteger(number) && number > 0)) {
  console.error('The number of reads and the first seed must be whole numbers from 1 up.');
  process.exit(2);
}

const totals = { reads: 0, hits: 0, invalidations: 0, loads: 0, fenced: 0, stale: 0 };
const began = performance.now();
try {
  const play = await startHistory(PROCESSES);
  for (let seed = firstSeed; totals.reads < wanted; seed++) {
    const strategy = seed % 2 ? 'mutex' : 'logical-expire';
    const pubSub = Math.ceil(seed / 2) % 2 === 1;
    const { stale, counts } = await play({ seed, strategy, pubSub, writesEach: 200 });

    for (const [name, count] of Object.entries({ ...counts, stale: stale.length })) {
      totals[name as keyof typeof totals] += count;
    }
    const round = `seed ${seed}, ${strategy}, pub/sub ${pubSub ? 'on' : 'denied'}`;
    console.log(`${round}: ${counts.reads} reads, ${stale.length} stale`);
    if (stale.length > 0) console.table(stale.slice(0, 5));
  }
} finally {
  await cleanUp();
}

console.log(`${PROCESSES} processes, ${Math.round((performance.now() - began) / 1_000)} s`);
console.table(totals);
process.exitCode = totals.stale === 0 ? 0 : 1;
