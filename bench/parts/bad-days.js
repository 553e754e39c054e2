import { setTimeout as sleep } from 'node:timers/promises';
import { BloomFilter, hashOf } from '../../dist/esm/extras/known-ids/bloom-filter.js';
import { BITS } from '../../dist/esm/extras/known-ids/filters.js';
import { range } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const SCRIPT = new URL('../support/bad-days-worker.js', import.meta.url);

const now = () => Number(process.hrtime.bigint()) / 1e6;
const sum = (reports, name) => reports.reduce((total, report) => total + report[name], 0);
const percent = (share, digits = 1) => `${number(share * 100, digits)}%`;
const row = (Measure, Result, Target, isMet) => ({
  Measure,
  Result,
  Target,
  Met: isMet === undefined ? '' : isMet ? 'yes' : 'NO',
});

/** Each bad day at full size, beside what the library promises for it. */
export async function badDays(redis, { only = '' }) {
  const days = {
    'Redis freezes under 10 instances': outage,
    'Ten times the capacity for 15 s, then a fifth of it': overload,
    'The database hangs, then fails': slowDatabase,
    '50,000 requests for ids that do not exist': flood,
  };
  for (const [title, day] of Object.entries(days)) {
    if (title.includes(only)) printTable(title, await day(redis));
  }
}

/** `work` gets a function that runs a command in every process, with options for each. */
function withFleet(redis, size, options, work) {
  const instances = Array(size).fill({ name: 'An instance', script: SCRIPT, options });
  return withWorkers(redis, instances, (fleet) =>
    work((name, given) =>
      Promise.all(fleet.map((worker, index) => worker.run(name, { ...given, index, size }))),
    ),
  );
}

function outage(redis) {
  const settings = { maxConcurrentLoads: 20, maxLoadsInOutage: 2 };
  return withFleet(redis, 10, { settings, policy: { outageTtl: '5m' } }, async (all) => {
    await all('read', { ids: range(500, 1) });
    await all('database', { delay: 50 });
    redis.freeze();
    const [seen, cold] = await Promise.all([
      all('traffic', { at: now() + 50, phases: [{ seconds: 3, perSecond: 5_000, among: 500 }] }),
      all('burst', { first: 1_000, count: 400 }),
    ]).finally(redis.thaw);
    const queries = (await all('queries')).flat();
    const reads = seen.flat();
    const share = queries.filter(({ id }) => id <= 500).length / sum(reads, 'calls');
    const [peak, failed] = [peakOf(queries), sum(reads, 'failed') + sum(cold, 'failed')];
    return [
      row(
        `Of ${number(sum(reads, 'calls'))} reads of keys seen before, those that were loaded`,
        percent(share),
        'under 1%',
        share < 0.01,
      ),
      row('Most loads at once, for 400 new keys', peak, '20 (10 x maxLoadsInOutage)', peak <= 20),
      row('Calls that failed', failed, '0', failed === 0),
    ];
  });
}

function overload(redis) {
  const [slots, delay] = [20, 100];
  const capacity = (slots * 1_000) / delay;
  const options = { settings: { maxConcurrentLoads: slots }, hasSignals: true };
  return withFleet(redis, 4, options, async (all) => {
    await all('database', { delay });
    const answered = 800 - sum(await all('burst', { first: 1e6, count: 800 }), 'failed');

    await all('database', { delay });
    const surge = { seconds: 15, perSecond: capacity * 10 };
    const phases = [{ ...surge, seconds: 5, first: 2e6 }];
    await all('traffic', { at: now() + 50, phases, patience: 2_500 });
    const queries = (await all('queries')).flat();
    const wasted = queries.filter(({ isForNobody }) => isForNobody).length;

    const calm = [1, 2].map((seconds) => ({ seconds, perSecond: capacity / 5 }));
    const reports = await all('traffic', {
      at: now() + 50,
      phases: [surge, ...calm],
      linger: 1_000,
    });
    const inTime = (phase, when) => {
      const ofPhase = reports.map((report) => report[phase]);
      const share = sum(ofPhase, 'withinSecond') / sum(ofPhase, 'calls');
      return row(`Misses of ${when}, answered within 1 s`, percent(share), '90%', share >= 0.9);
    };
    return [
      inTime(1, 'the first second after it'),
      inTime(2, 'the next two seconds'),
      row(
        'With signalOf, over 5 s of it: loads begun for a caller who had gone',
        `${wasted} of ${number(queries.length)}`,
        'under 1%',
        wasted < queries.length / 100,
      ),
      row(
        'An avalanche of 800 keys, 4 s of work: calls answered',
        answered,
        'all',
        answered === 800,
      ),
    ];
  });
}

function slowDatabase(redis) {
  const breaker = { failures: 5, openFor: '1s' };
  const policy = { softTimeout: '200ms', loadTimeout: '2s', breaker };
  return withFleet(redis, 1, { policy }, async (all) => {
    await all('read', { ids: range(200, 1), thenExpire: true });
    await all('database', { delay: 60_000 });
    const [hung] = await all('burst', { first: 1, count: 200 });
    await all('until', { type: 'breaker' });

    await all('database', { delay: 0, fails: true });
    const phases = [{ seconds: 3.5, perSecond: 1_000, among: 200 }];
    const [[failing]] = await all('traffic', { at: now(), phases });
    const [{ length: trials }] = await all('queries');
    const failed = hung.failed + failing.failed;
    return [
      row(
        'Slowest of 200 stale answers',
        `${number(hung.slowest)} ms`,
        'softTimeout, 200 ms',
        hung.slowest < 300,
      ),
      row(
        `Loads for ${number(failing.calls)} calls in 3.5 s`,
        trials,
        '3 (one for each openFor of 1 s)',
        trials <= 3,
      ),
      row('Calls that got no stale value', failed, '0', failed === 0),
    ];
  });
}

function flood(redis) {
  const [ids, unknown] = [1_000_000, 50_000];
  const options = { settings: { maxConcurrentLoads: 20 }, ids };
  return withFleet(redis, 2, options, async (all) => {
    const builds = await all('awaitFilter');
    const stall = Math.max(...builds.map((build) => build.stall));
    await all('database', { delay: 10 });
    const real = (first) => ({ seconds: 5, perSecond: 100, first });
    const calm = (
      await all('traffic', { at: now() + 50, phases: [{ ...real(1_000), seconds: 1 }] })
    ).flat();
    await all('database', { delay: 10 });

    const at = now() + 50;
    const [, during] = await Promise.all([
      all('traffic', { at, phases: [{ seconds: 5, perSecond: unknown / 5, first: ids + 1 }] }),
      all('traffic', { at, phases: [real(2_000)] }),
    ]);
    const queries = (await all('queries')).flat().filter(({ id }) => id > ids).length;
    const slowest = (reports) => number(Math.max(...reports.map((report) => report.slowest)));
    const reports = during.flat();

    await sleep(1_000);
    await all('database', { delay: 10, rows: 3 * ids });
    const inserted = await all('burst', { first: 2 * ids, count: 200 });
    const [found, missing] = [
      200 - sum(inserted, 'failed') - sum(inserted, 'missing'),
      sum(inserted, 'missing'),
    ];
    return [
      row('Queries for them, over 5 s and 2 instances', queries, '250 at most', queries <= 250),
      row(
        'Slowest real miss meanwhile',
        `${slowest(reports)} ms (${slowest(calm)} ms before)`,
        'not held up: under 250 ms',
        sum(reports, 'failed') === 0 && reports.every((report) => report.slowest < 250),
      ),
      row(
        'Of 200 rows inserted unannounced, called missing',
        `${missing} (${found} found, the rest refused)`,
        '0',
        missing === 0 && found > 0,
      ),
      row(
        `Runs of \`all\`, for ${number(ids)} ids`,
        sum(builds, 'listings'),
        '1',
        sum(builds, 'listings') === 1,
      ),
      row(
        'Longest stall of an event loop during the build',
        `${number(stall)} ms`,
        'under 50 ms',
        stall < 50,
      ),
      row(
        'Time to build it',
        `${number(Math.max(...builds.map(({ took }) => took)) / 1000, 1)} s`,
        '',
      ),
      row('Its size in Redis', `${number(builds[0].bytes / 1e6, 2)} MB`, ''),
      falsePositives(ids),
    ];
  });
}

/** Measured on a filter alone: in a fleet, what it passes cannot be told from the ration. */
function falsePositives(ids) {
  const filter = BloomFilter.withBits(ids * BITS.perId);
  for (const id of range(ids, 1)) filter.add(hashOf(`product:${id}`));
  const strangers = range(200_000, ids + 1);
  const share =
    strangers.filter((id) => filter.has(hashOf(`product:${id}`))).length / strangers.length;
  return row(
    'Of 200,000 unknown ids, those that it passes',
    percent(share, 3),
    'about 0.1%',
    share < 0.0015,
  );
}

function peakOf(queries) {
  const runningAt = (time) => queries.filter(({ began, ended }) => began <= time && time < ended);
  return Math.max(...queries.map(({ began }) => runningAt(began).length));
}
