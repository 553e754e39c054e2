import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { interleave } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { checked, connect } from './client.js';
import { installLibrary } from './install-library.js';
import { startPostgres } from './postgres.js';
import { printDetails, printDifferences, printSummary } from './report.js';
import { trafficOf } from './traffic.js';

const TWIN = { name: 'No cache' };
const CACHED = {
  plain: { name: 'No tuning', namespace: 'plain', isCached: true },
  advised: {
    name: "After the log's advice",
    namespace: 'advised',
    isCached: true,
    isAdvised: true,
  },
};
const FLAGS = ['--quick', '--details'];
const USAGE = `Usage: npm start -- [variant...] [--quick] [--details]

  variants   ${Object.keys(CACHED).join(', ')} (default: both), each beside an uncached twin
  --quick    400 requests after 200 to warm up, in place of 1,500 after 500
  --details  also print each method's stats() and report, the log and the commonest statements`;
const REQUESTS_A_ROUND = 100;

const words = process.argv.slice(2);
const unknown = words.find((word) => !Object.hasOwn(CACHED, word) && !FLAGS.includes(word));
if (unknown) {
  console.error(unknown === '--help' ? USAGE : `Unknown: ${unknown}\n\n${USAGE}`);
  process.exit(unknown === '--help' ? 0 : 2);
}
if (parseInt(process.versions.node) < 22) {
  console.error(`This benchmark needs Node 22 or later, and this is ${process.versions.node}.`);
  process.exit(2);
}
const named = Object.keys(CACHED).filter((name) => words.includes(name));
const variants = (named.length > 0 ? named : Object.keys(CACHED)).map((name) => CACHED[name]);
const [warmUpRounds, timedRounds] = words.includes('--quick') ? [2, 4] : [5, 15];
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const vendureVersion = JSON.parse(readFileSync(here('package.json'))).dependencies['@vendure/core'];

/** The sample shop as SQL. Vendure makes it on the first run. */
async function sampleShop() {
  const file = here(`.data/vendure-${vendureVersion}.sql`);
  if (!existsSync(file)) {
    console.log('Importing the sample data, for this run and later ones.');
    const server = await startPostgres();
    execFileSync(process.execPath, [here('populate.js'), server.url], { stdio: 'inherit' });
    mkdirSync(dirname(file), { recursive: true });
    server.dump(`${file}.part`);
    renameSync(`${file}.part`, file);
    await server.stop();
  }
  return readFileSync(file, 'utf8');
}

/** Sends the next round of requests one at a time, so that every server sees them in one order. */
async function playRound(run, traffic) {
  const first = run.answers.length;
  const nodeCpu = await run.worker.run('cpu');
  const counts = await run.server.counting(async () => {
    for (const request of traffic.slice(first, first + REQUESTS_A_ROUND)) {
      const began = performance.now();
      const answer = await run.client.send(request);
      run.timed.push({ kind: request.kind, took: performance.now() - began });
      run.answers.push(run.isCached ? answer : checked(answer));
    }
  });
  run.rounds.push({ ...counts, nodeCpu: (await run.worker.run('cpu')) - nodeCpu });
}

/** The servers take turns, so that a busy moment of the machine slows them alike. */
async function measure(contenders, workers) {
  const runs = [];
  for (const [at, worker] of workers.entries()) {
    const client = await connect(await worker.run('address'));
    runs.push({ ...contenders[at], worker, client, answers: [], timed: [], rounds: [] });
  }
  const [twin] = runs;
  const count = (warmUpRounds + timedRounds) * REQUESTS_A_ROUND;
  const traffic = trafficOf(await twin.client.catalogue(), count);

  await interleave(runs, warmUpRounds, (run) => playRound(run, traffic));
  for (const run of runs) {
    Object.assign(run, { timed: [], rounds: [], statsBefore: await run.worker.run('stats') });
  }
  await interleave(runs, timedRounds, (run) => playRound(run, traffic));
  for (const run of runs) {
    run.stats = await run.worker.run('stats');
    run.log = await run.worker.run('log');
    run.differences = traffic
      .map((request, at) => ({ request, expected: twin.answers[at], answer: run.answers[at] }))
      .filter(({ expected, answer }) => answer !== expected);
  }
  return runs;
}

// An exit, unlike a death by signal, ends the servers too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
process.env.VENDURE_DISABLE_TELEMETRY = 'true';
installLibrary();
const sql = await sampleShop();
const redis = await startRedis();
const contenders = [];
for (const variant of [TWIN, ...variants]) {
  const server = await startPostgres();
  server.run(`${sql}\nVACUUM ANALYZE;`);
  contenders.push({ ...variant, server, database: server.url, script: here('shop.js') });
}
console.log(`${cpus()[0].model}, ${availableParallelism()} cores, Node ${process.versions.node}`);
console.log(`Vendure ${vendureVersion}, Redis ${redis.version}`);
console.log(`PostgreSQL ${contenders[0].server.version}, with fsync and autovacuum off`);

const runs = await withWorkers(redis, contenders, (workers) => measure(contenders, workers));
if (words.includes('--details')) printDetails(runs);
printSummary(runs);
runs.forEach(printDifferences);
if (runs.some(({ differences }) => differences.length > 0)) process.exitCode = 1;
redis.stop();
for (const { server } of contenders) await server.stop();
console.log(`\nDone in ${Math.round(process.uptime())} s.`);
