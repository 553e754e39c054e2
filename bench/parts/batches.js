import { OURS, variant } from '../contenders/index.js';
import { median, range } from '../support/measure.js';
import { withFleet, withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const COLD_IDS = 2_000;
const LIMIT = 2;

/** `@HotCacheMany`: how one call grows with its ids, and how few queries a fleet needs. */
export async function batches(redis, { quick }) {
  await growth(redis, quick ? 1 : 3);
  await avalanche(redis, quick ? 1 : 3);
}

/** Each call has a new process, so that the most memory it ever held is that of the call. */
async function growth(redis, rounds) {
  const rows = [];
  for (const ids of [10_000, 100_000]) {
    const samples = { cold: [], warm: [] };
    for (let round = 0; round < rounds; round++) {
      await withWorkers(redis, [OURS, OURS], async (workers) => {
        for (const [index, list] of Object.values(samples).entries()) {
          const { run } = workers[index];
          await run('database', { rows: 'small' });
          await run('misses', { callers: 1, calls: 20, batch: 100 });
          list.push(await run('oneCall', { ids }));
        }
      });
    }
    for (const [entries, list] of Object.entries(samples)) {
      const middle = (figure) => median(list.map((sample) => sample[figure]));
      rows.push({
        Ids: number(ids),
        Entries: entries,
        Queries: number(middle('queries')),
        Milliseconds: number(middle('took')),
        'µs an id': number((middle('took') * 1000) / ids, 1),
        'Memory, MiB': number(middle('bytes') / 2 ** 20),
        'KiB an id': number(middle('bytes') / 1024 / ids, 1),
      });
    }
  }
  printTable('One call for many ids', rows);
}

async function avalanche(redis, rounds) {
  const limited = variant(OURS, { settings: { maxConcurrentLoads: LIMIT } });
  const orders = { 'the same': [1, 1, 1, 1], different: [1, 7, 13, COLD_IDS - 1] };
  const rows = [];
  for (const [order, strides] of Object.entries(orders)) {
    const samples = [];
    for (let round = 0; round < rounds; round++) {
      const reports = await withFleet(redis, limited, async (fleet) => {
        await Promise.all(fleet.map(({ run }) => run('database', { delay: 50 })));
        const idsOf = (stride) => range(COLD_IDS).map((id) => ((id * stride) % COLD_IDS) + 1);
        return Promise.all(fleet.map(({ run }, at) => run('oneCallEach', idsOf(strides[at]))));
      });
      const total = (figure) => reports.reduce((sum, report) => sum + report[figure], 0);
      const took = Math.max(...reports.map((report) => report.took));
      samples.push({ queries: total('queries'), loaded: total('loaded'), took });
    }
    const most = (figure) => number(Math.max(...samples.map((sample) => sample[figure])));
    rows.push({
      'Order of the ids': order,
      'Most queries': most('queries'),
      'Most ids loaded': most('loaded'),
      Seconds: number(median(samples.map(({ took }) => took)) / 1000, 2),
    });
  }
  const title = `4 processes ask for the same ${number(COLD_IDS)} cold ids`;
  printTable(`${title}, one call an id, with 50 ms queries and a limit of ${LIMIT}`, rows);
}
