import * as the from '../contenders/index.js';
import { variant } from '../contenders/index.js';
import { calibrate, interleave, median, quantile } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const IMMUTABLE = variant(the.OURS, { immutable: true }, 'immutable');
const OWN_KEYS = variant(the.OURS, { ownKeys: true }, 'key function');
const SHARING_BENTOCACHE = variant(the.BENTOCACHE, { shared: true }, 'serialize: false');

const withOptions = (options, contenders) => contenders.map((one) => variant(one, options));
/** With many callers, whoever takes an ioredis client also runs with its auto-pipelining on. */
const pipelined = (contender) => variant(contender, { pipelined: true }, 'pipelined');

const PEERS = [the.CACHE_MANAGER, the.BENTOCACHE, the.DEDUPE, the.LAYERED];
const ALL_PEERS = [...PEERS, ...PEERS.slice(1).map(pipelined)];
/** The other two take twice as long for a hit. */
const FAST_PEERS = [the.DEDUPE, the.LAYERED].flatMap((peer) => [peer, pipelined(peer)]);
const BARE_BOTH = [the.BARE, pipelined(the.BARE)];

/** A target sets one of ours `against` the fastest of some others. */
const WORKLOADS = [
  {
    title: 'Redis, 1 caller',
    load: { callers: 1, keys: 1_000 },
    contenders: [the.OURS, OWN_KEYS, the.BARE, ...PEERS],
    targets: [the.OURS, OWN_KEYS].map((ours) => ({ ours, against: [the.BARE], atLeast: 0.9 })),
  },
  {
    title: 'Redis, 64 callers, 1,000 keys',
    load: { callers: 64, keys: 1_000 },
    contenders: [the.OURS, OWN_KEYS, ...BARE_BOTH, ...ALL_PEERS],
    targets: [
      ...[the.OURS, OWN_KEYS].map((ours) => ({ ours, against: ALL_PEERS, atLeast: 1.5 })),
      { against: BARE_BOTH },
    ],
  },
  {
    // More keys than ours keeps the decoding of.
    title: 'Redis, 64 callers, 30,000 keys',
    load: { callers: 64, keys: 30_000 },
    contenders: [the.OURS, ...BARE_BOTH, ...FAST_PEERS],
    targets: [{ against: FAST_PEERS, atLeast: 1.2 }, { against: BARE_BOTH }],
  },
  {
    title: 'Redis, 64 callers, entities',
    load: { callers: 64, keys: 1_000 },
    contenders: withOptions({ entities: true }, [the.OURS, ...BARE_BOTH]),
    targets: [{ against: BARE_BOTH, atLeast: 1.5 }],
  },
  {
    title: 'Redis, 64 callers, one key',
    load: { callers: 64, keys: 1 },
    contenders: [IMMUTABLE, the.OURS, the.BARE, ...PEERS],
    targets: [
      { against: [the.BARE], atLeast: 7 },
      { ours: IMMUTABLE, against: PEERS, atLeast: 0.6 },
    ],
  },
  {
    title: 'Memory, 64 callers, 1,000 keys',
    load: { callers: 64, keys: 1_000 },
    contenders: withOptions({ memory: true }, [the.OURS, IMMUTABLE, ...PEERS, SHARING_BENTOCACHE]),
    targets: [
      { against: [the.BENTOCACHE], atLeast: 8 },
      { ours: IMMUTABLE, against: [the.LAYERED], atLeast: 0.9 },
    ],
  },
  {
    // bentocache is not made to revive what it returns, so it does less than ours.
    title: 'Memory, 64 callers, entities',
    load: { callers: 64, keys: 1_000, isJsonOnly: true },
    contenders: withOptions({ memory: true, entities: true }, [the.OURS, the.BENTOCACHE]),
    targets: [{ against: [the.BENTOCACHE], atLeast: 4 }],
  },
  {
    title: 'Misses, 64 callers',
    command: 'misses',
    load: { callers: 64 },
    contenders: [the.OURS, OWN_KEYS, the.BARE, the.BENTOCACHE, the.LAYERED],
    targets: [the.OURS, OWN_KEYS].map((ours) => ({ ours, against: [the.BARE], atLeast: 0.5 })),
  },
  ...['hits', 'misses'].map((command) => ({
    title: `Batches of 100, ${command === 'hits' ? 'warm' : 'cold'}, 4 callers`,
    command,
    load: { callers: 4, keys: 10, batch: 100 },
    contenders: [the.OURS, the.BARE, the.LAYERED],
    targets: [{ against: [the.BARE] }, { against: [the.LAYERED] }],
  })),
];

/** Returns each workload's rates, for the chart. */
export async function hits(redis, { quick, only = '' }) {
  const effort = quick
    ? { rounds: 5, slice: 40, warmUp: 10_000 }
    : { rounds: 21, slice: 80, warmUp: 30_000 };
  const results = [];
  const verdicts = [];
  for (const workload of WORKLOADS.filter(({ title }) => title.includes(only))) {
    const { title, contenders, targets } = workload;
    const rows = await withWorkers(redis, contenders, (all) => race(redis, all, workload, effort));
    if (!workload.command) results.push({ title, rows });
    verdicts.push(...targets.map((target) => ({ Workload: title, ...judge(target, rows) })));
    printTable(
      title,
      rows.map(({ name, rate, cpuMicros, redisMicros }) => ({
        Contender: name,
        'Calls a second': number(rate),
        'CPU µs a call': number(cpuMicros, 2),
        "Redis's CPU µs": number(redisMicros, 2),
      })),
    );
  }
  printTable('Targets', verdicts);
  return results;
}

/** Fastest first. */
async function race(redis, workers, { load, command = 'hits' }, { rounds, slice, warmUp }) {
  const workloads = [];
  if (command === 'hits') for (const worker of workers) await worker.run('fill', load);
  for (const worker of workers)
    workloads.push(await calibrate(worker, load, slice, command, warmUp));
  const samples = await interleave(workers, rounds, async (worker, index) => {
    // Untimed: while the others ran, the CPU's caches have lost this contender's code and heap.
    await worker.run(command, {
      ...workloads[index],
      calls: Math.ceil(workloads[index].calls / 2),
    });
    const before = await redis.cpu();
    const timing = await worker.run(command, workloads[index]);
    return { ...timing, redisMicros: ((await redis.cpu()) - before) / workloads[index].calls };
  });
  const rows = samples.map((timings, index) => {
    const rates = timings.map(({ micros }) => 1e6 / micros);
    const [cpuMicros, redisMicros] = ['cpuMicros', 'redisMicros'].map((name) =>
      median(timings.map((timing) => timing[name])),
    );
    return { name: workers[index].name, rates, rate: median(rates), cpuMicros, redisMicros };
  });
  return rows.sort((one, other) => other.rate - one.rate);
}

/** A ratio is taken within each round, where both met the same noise. */
function judge({ ours = the.OURS, against, atLeast }, rows) {
  const own = rows.find((row) => row.name === ours.name);
  const rival = rows.find((row) => against.some(({ name }) => name === row.name));
  const ratios = own.rates.map((rate, round) => rate / rival.rates[round]);
  return {
    Ours: ours.name.split(', ')[1] ?? 'defaults',
    Against: rival.name,
    Ratio: number(median(ratios), 2),
    Quartiles: [0.25, 0.75].map((share) => number(quantile(ratios, share), 2)).join(' to '),
    Target: atLeast ? `${atLeast}, ${median(ratios) >= atLeast ? 'met' : 'missed'}` : 'none',
  };
}
