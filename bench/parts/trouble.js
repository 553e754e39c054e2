import { now, withInstances } from '../support/instances.js';
import { peakOf, range } from '../support/measure.js';
import { number, printTable } from '../support/report.js';

const LOAD_TIME = 300;

/** The conditions that the library exists for. Every option that is not named has its default. */
export async function trouble(redis) {
  const cases = [
    () => evictionStorm(redis, 'evict', 'A key'),
    () => evictionStorm(redis, 'evictTags', "A key's tag"),
    failingLoad,
    burstOfMisses,
    largeFleet,
    crowdedLock,
    longQueue,
  ];
  const rows = [];
  for (const measure of cases) {
    await redis.flush();
    const [name, measured, target] = await measure(redis);
    rows.push({ Case: name, Measured: measured, Target: target });
  }
  printTable('Trouble', rows);
}

/** When a command that is sent now will have reached every process. */
const soon = () => now() + 100;
const longest = (calls) => Math.max(...calls.map(({ began, ended }) => ended - began));
const failed = (calls) => calls.filter(({ status }) => status).length;

/** The number after a name in the reply to INFO, or 0. */
async function info({ admin }, name) {
  return Number(new RegExp(`^${name}\\D*(\\d+)`, 'm').exec(await admin.info('all'))?.[1] ?? 0);
}

function evictionStorm({ url }, operation, subject) {
  return withInstances(30, { redis: url }, async ({ hosts, all }) => {
    const at = soon();
    const [calls, evictions] = await Promise.all([
      all('calls', { at, times: 60, every: 50, loadTime: LOAD_TIME, policy: { tags: ['hot'] } }),
      hosts[0].run('evict', { at, times: 120, every: 1000 / 30, operation, names: 'hot' }),
    ]);
    const stale = calls.filter(({ row, began }) =>
      evictions.some((eviction) => row < eviction.began && eviction.ended < began),
    );
    return [
      `${subject} evicted 30 times a second, ${LOAD_TIME} ms loads, 30 instances`,
      `${peakOf(await all('loads'))} loads at once, ${stale.length} stale and ${failed(calls)} ` +
        `failed of ${number(calls.length)}, longest ${number(longest(calls) / LOAD_TIME, 1)} load times`,
      '2 at most, 0 stale, no call over 4 load times',
    ];
  });
}

function failingLoad({ url }) {
  return withInstances(30, { redis: url }, async ({ hosts: [first], all }) => {
    /** The most loads that failed one after another before a call had its answer. */
    async function inARow(request) {
      const calls = await all('calls', {
        at: soon(),
        loadTime: LOAD_TIME,
        fails: true,
        ...request,
      });
      const lastAnswer = Math.max(...calls.map(({ ended }) => ended));
      let [count, free] = [0, 0];
      for (const [began, ended] of (await all('loads')).sort((one, other) => one[1] - other[1])) {
        if (began >= free && ended <= lastAnswer) [count, free] = [count + 1, ended];
      }
      return {
        answered: calls.length - failed(calls),
        text: `${count} (${number(longest(calls))} ms)`,
      };
    }
    const errors = await inARow({ key: 'cold' });
    const policy = { staleIfError: true };
    await first.run('call', { policy });
    await first.run('evict', { operation: 'expire', names: 'hot' });
    await all('loads');
    const stale = await inARow({ policy });
    return [
      `A load that fails after ${LOAD_TIME} ms, 30 instances: failures in a row`,
      `${stale.answered} stale values after ${stale.text}; ${30 - errors.answered} errors after ${errors.text}`,
      'A stale value after 1; an error after 3',
    ];
  });
}

function burstOfMisses({ url }) {
  const keys = 20_000;
  return withInstances(1, { redis: url }, async ({ hosts: [host] }) => {
    const at = now();
    const { ended } = await host.run('burst', { keys, tagged: true });
    await host.run('connected');
    return [
      `${number(keys)} misses with 3 tags in one tick`,
      `${number(await host.run('stored', { keys }))} stored, in ${number((ended - at) / 1000, 1)} s`,
      'All stored',
    ];
  });
}

function largeFleet(redis) {
  const [keys, loadTime, limit, fleet] = [2_000, 50, 20, 200];
  const options = { redis: redis.url, maxConcurrentLoads: limit };
  return withInstances(fleet, options, async ({ all }) => {
    await redis.admin.config('RESETSTAT');
    const at = soon();
    const reports = await all('burst', { at, keys, fleet, loadTime });
    const took = Math.max(...reports.map(({ ended }) => ended)) - at;
    const [bytes, loads] = [await info(redis, 'total_net_output_bytes'), await all('loads')];
    return [
      `${number(keys)} cold keys, ${loadTime} ms loads, limit ${limit}, ${fleet} instances`,
      `${number(took / ((keys * loadTime) / limit), 2)} x the ideal time; Redis sends ` +
        `${number(bytes / loads.length / 1000, 1)} kB a load; ${peakOf(loads)} loads at once`,
      '1.5 x; 3 kB',
    ];
  });
}

function crowdedLock(redis) {
  return withInstances(200, { redis: redis.url }, async ({ all }) => {
    const counts = [];
    for (const fleet of [50, 100, 200]) {
      await redis.admin.config('RESETSTAT');
      const calls = await all('lock', { at: soon(), fleet, loadTime: 1 });
      const sent = (await info(redis, 'cmdstat_evalsha:')) + (await info(redis, 'cmdstat_eval:'));
      const run = await info(redis, 'total_commands_processed');
      counts.push(`${calls.length - failed(calls)}: ${number(sent)} (${number(run)})`);
    }
    return [
      'Instances that want one lock: commands (with those inside scripts)',
      counts.join(', '),
      'Linear',
    ];
  });
}

async function longQueue({ url }) {
  const tags = range(1_000).map((id) => `product:${id}`);
  const results = [];
  for (const keys of [1, 50_000]) {
    await withInstances(
      1,
      { redis: url, maxConcurrentLoads: 1, namespace: `queue-${keys}` },
      async ({ hosts: [host] }) => {
        await host.run('queue', { keys });
        const { stall, cpu } = await host.run('evictTags', { tags });
        results.push(`stall ${number(stall)} ms, CPU ${number(cpu)} ms`);
      },
    );
  }
  return [
    '1,000 tag evictions while 50,000 keys queue',
    `${results[1]}; with no queue: ${results[0]}`,
    'No dependence on the queue',
  ];
}
