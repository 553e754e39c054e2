import { setTimeout as sleep } from 'node:timers/promises';
import { NOTES_KEPT_FOR } from '../../dist/esm/store/redis/ledgers.js';
import { OURS, variant } from '../contenders/index.js';
import { range } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const CALLERS = 64;
const EVICTIONS_A_SECOND = 5_000;
const LOAD_TIME = 2_000;
/** Of each kind of key, so many are weighed. */
const SAMPLE = 200;

const mebibytes = (bytes) => number(bytes / 2 ** 20, 1);

/** What the rule of validity costs: in loads that are not stored, and in memory. */
export async function bookkeeping(redis, { quick }) {
  await slowLoads(redis);
  await growth(redis, quick ? 3_000 : 30_000, quick);
}

/** Only the ledger can show that the tags of a result were not evicted while it loaded. */
function slowLoads(redis) {
  const contender = variant(OURS, { resultTags: true });
  return withWorkers(redis, [contender, contender], async ([reader, writer]) => {
    const ids = range(100, 1);
    await reader.run('database', { delay: LOAD_TIME });
    const storm = { first: 1e6, count: 3 * EVICTIONS_A_SECOND, perSecond: EVICTIONS_A_SECOND };
    const [rate] = await Promise.all([
      writer.run('evictTags', storm),
      sleep(500).then(() => reader.run('loadsFor', ids)),
    ]);
    printTable(`Loads of ${LOAD_TIME / 1000} s with \`resultTags\`, among unrelated evictions`, [
      {
        'Evictions a second': number(rate),
        Stored: `${ids.length - (await writer.run('loadsFor', ids))} of ${ids.length}`,
      },
    ]);
  });
}

/** Each key has a tag of its own and one that all share, and the memory tier is on. */
function growth(redis, usual, quick) {
  const contender = variant(OURS, { memory: true, tagged: true });
  return withWorkers(redis, [contender], async ([{ run }]) => {
    const rows = [];
    const load = (first, keys) => run('drive', { callers: CALLERS, first, keys, calls: keys });
    const note = async (When, miss, hit) =>
      rows.push({
        When,
        'µs a miss': miss ? number(miss.micros) : '',
        'µs a hit': hit ? number(hit.micros, 1) : '',
        'Heap, MiB': mebibytes(await run('heap')),
        ...(await weigh(redis)),
      });

    await run('database', { rows: 'small' });
    await note('At boot');
    let first = 1;
    for (const keys of [usual, 10 * usual]) {
      const miss = await load(first, keys);
      const hit = await run('hits', { callers: CALLERS, first, keys, calls: keys });
      await note(`${number(keys)} keys and tags`, miss, hit);
      await run('evictTags', { first, count: keys });
      await note('Each tag evicted');
      first += keys;
      if (keys === usual) await run('clear');
    }
    if (!quick) {
      // A note that is too young for one trim goes with the next.
      const rest = 2 * NOTES_KEPT_FOR + 1_000;
      await sleep(rest);
      await note(`After ${rest / 1000} s at rest`);
    }
    printTable('Bookkeeping in the process and in Redis', rows);
  });
}

/** The number and the size of Redis's keys, by the kind that ends their names. */
async function weigh({ admin }) {
  const kinds = { Entries: [], Stamps: [], Ledger: [], 'Other keys': [] };
  const names = { entry: 'Entries', tag: 'Stamps', stamp: 'Stamps', ledger: 'Ledger' };
  for await (const keys of admin.scanStream({ count: 10_000 })) {
    for (const key of keys) kinds[names[key.split(':').at(-1)] ?? 'Other keys'].push(key);
  }
  const cells = {};
  for (const [kind, keys] of Object.entries(kinds)) {
    const sample = keys.slice(0, SAMPLE);
    const sizes = await Promise.all(sample.map((key) => admin.memory('USAGE', key, 'SAMPLES', 0)));
    const bytes = sizes.reduce((sum, size) => sum + (size * keys.length) / sample.length, 0);
    cells[kind] = `${number(keys.length)}, ${mebibytes(bytes)} MiB`;
  }
  const [, all, expiring] = /keys=(\d+),expires=(\d+)/.exec(await admin.info('keyspace')) ?? [];
  return { ...cells, 'With no expiry': number(all ? all - expiring : 0) };
}
