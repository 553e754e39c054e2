import { randomUUID } from 'node:crypto';
import { parseArgs } from 'node:util';
import { POOL_SIZE } from '../database/database.js';
import { startEmbeddedPostgres } from '../database/embedded-postgres.js';
import { AVALANCHE, STAMPEDE } from '../live/scenarios.js';
import { readSettings } from '../settings.js';
import { exit, stop, stopChildrenOnExit } from './children.js';
import { Fleet } from './fleet.js';
import { findRedis } from './redis.js';
import { avalanche, type Measurement, stampede } from './runs.js';

const MAX_REQUESTS = STAMPEDE.requests.max;
const COLUMNS = ['queries', 'peak', 'misses', 'p50', 'p99', 'failed'];

stopChildrenOnExit();
try {
  await demo(readRequests());
} catch (error) {
  await exit(1, error instanceof Error ? error.message : error);
}

async function demo(requests: number): Promise<void> {
  const given = readSettings(process.env);
  const { DATABASE_URL, QUERY_LATENCY_MS, MAX_CONCURRENT_LOADS } = given;
  if (MAX_CONCURRENT_LOADS === 'off') {
    throw new Error('The demo compares a limit with none: give MAX_CONCURRENT_LOADS a number.');
  }
  const redis = await findRedis();
  console.log(
    redis
      ? `Fleet:    3 app processes on ${redis.origin}`
      : 'Fleet:    1 app process with the in-process store (with a Redis at hand, it is 3)',
  );
  console.log(
    `Database: ${DATABASE_URL ? 'the one at DATABASE_URL' : 'embedded PostgreSQL (PGlite)'}`,
  );
  console.log(
    `          ${QUERY_LATENCY_MS} ms added to each query, ${POOL_SIZE} connections a process`,
  );

  const [fleet, embedded] = await Promise.all([
    Fleet.fork(redis ? 3 : 1),
    DATABASE_URL ? undefined : startEmbeddedPostgres(),
  ]);
  const settings = {
    ...given,
    DATABASE_URL: DATABASE_URL ?? embedded?.url,
    REDIS_URL: redis?.url ?? 'in-process',
    // Never the user's: the demo clears it.
    CACHE_NAMESPACE: `flash-sale-demo-${randomUUID()}`,
  };

  await fleet.serve({ ...settings, MAX_CONCURRENT_LOADS: 'off' });
  printHeading(`Stampede: ${requests} requests at once for one product whose entry has expired`);
  for (const variant of STAMPEDE.variants) {
    printResult(variant.name, await stampede(fleet, variant, requests));
  }

  const products = Math.min(requests, AVALANCHE.requests.max);
  printHeading(`Avalanche: ${products} requests at once, each for a different uncached product`);
  printResult('no limit', await avalanche(fleet, products));
  await fleet.serve(settings);
  printResult(`maxConcurrentLoads: ${MAX_CONCURRENT_LOADS}`, await avalanche(fleet, products));

  await fleet.cache('clear');
  await stop();
  await embedded?.stop();
  console.log(
    '\npeak:   the most queries open at once in the fleet, running or waiting for a connection.',
  );
  console.log('misses: requests that found no value to serve, and waited for a load.');
  console.log('\nTo watch these on live charts: npm start');
}

function readRequests(): number {
  const { values } = parseArgs({ options: { requests: { type: 'string', default: '1000' } } });
  const requests = Number(values.requests);
  if (Number.isInteger(requests) && requests >= 1 && requests <= MAX_REQUESTS) return requests;
  throw new Error(`--requests takes a whole number from 1 to ${MAX_REQUESTS}.`);
}

function printHeading(title: string): void {
  console.log(`\n${title}\n`);
  printRow('', COLUMNS);
}

function printResult(label: string, result: Measurement): void {
  const { queries, peak, p50, p99 } = result;
  // Every product that the demo asks for exists, so a refusal is a failure too.
  const failed = result.failed + result.refused;
  const time = (ms: number | null): string => (ms === null ? '-' : `${ms.toFixed()} ms`);
  const misses = label === 'unguarded' ? '-' : result.misses;
  printRow(label, [queries, peak, misses, time(p50), time(p99), failed]);
  if (failed > 0) process.exitCode = 1;
}

function printRow(label: string, cells: (string | number)[]): void {
  const padded = cells.map((cell) => String(cell).padStart(9));
  console.log(`  ${label.padEnd(24)}${padded.join('')}`);
}
