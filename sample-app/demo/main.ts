import { randomUUID } from 'node:crypto';
import { parseArgs } from 'node:util';
import { POOL_SIZE } from '../database/connection.js';
import { AVALANCHE, CART, FLOOD, LOOKUP, STAMPEDE } from '../live/scenarios.js';
import { startTemporaryPostgres } from '../servers/temporary-postgres.js';
import { type AppSettings, readSettings } from '../settings.js';
import { changedRow } from './changed-row.js';
import { exit, stop, stopChildrenOnExit } from './children.js';
import { Fleet } from './fleet.js';
import { findRedis } from './redis.js';
import { avalanche, flood, outage, stampede } from './runs.js';
import { LEGEND, printHeading, printPrices, printResult } from './table.js';

/** Their pools must fit in the 100 connections that PostgreSQL allows by default. */
const MAX_PROCESSES = 4;

interface Arguments {
  requests: number;
  processes: number;
}

stopChildrenOnExit();
try {
  await demo(readArguments());
} catch (error) {
  await exit(1, error instanceof Error ? error.message : error);
}

async function demo({ requests, processes }: Arguments): Promise<void> {
  const given = readSettings(process.env);
  const { DATABASE_URL, QUERY_LATENCY_MS, MAX_CONCURRENT_LOADS } = given;
  if (MAX_CONCURRENT_LOADS === 'off') {
    throw new Error('The demo compares a limit with none: give MAX_CONCURRENT_LOADS a number.');
  }
  const redis = await findRedis();
  const size = redis ? processes : 1;
  const store = redis ? `on ${redis.origin}` : 'with the in-process store';
  console.log(`Fleet:    ${size} app ${size === 1 ? 'process' : 'processes'} ${store}`);
  console.log(
    `Database: ${DATABASE_URL ? 'the one at DATABASE_URL' : 'a PostgreSQL started for this run'}`,
  );
  console.log(
    `          ${QUERY_LATENCY_MS} ms added to each query, ${POOL_SIZE} connections a process`,
  );

  const [fleet, database] = await Promise.all([
    Fleet.fork(size),
    DATABASE_URL ? { url: DATABASE_URL, stop: undefined } : startTemporaryPostgres(),
  ]);
  const settings = {
    ...given,
    DATABASE_URL: database.url,
    REDIS_URL: redis?.url ?? 'in-process',
    // Never the user's: the demo clears it.
    CACHE_NAMESPACE: `flash-sale-demo-${randomUUID()}`,
  };

  await showFailures(fleet, settings, requests);
  printPrices(
    'Changed row: another program adds a dollar to a cached price, and no code evicts it',
    await changedRow(fleet, settings),
  );
  if (redis?.kill) await showOutage(fleet, settings, requests, redis.kill);
  else await fleet.cache('clear');

  await stop();
  await database.stop?.();
  console.log(LEGEND);
  console.log('\nTo watch these on live charts: npm start');
}

async function showFailures(fleet: Fleet, settings: AppSettings, requests: number): Promise<void> {
  await fleet.serve({ ...settings, MAX_CONCURRENT_LOADS: 'off' });
  printHeading(`Stampede: ${requests} requests at once for one product whose entry has expired`);
  for (const variant of STAMPEDE.variants) {
    printResult(variant.name, await stampede(fleet, variant, requests));
  }

  const products = Math.min(requests, AVALANCHE.requests.max);
  const limit = `maxConcurrentLoads: ${settings.MAX_CONCURRENT_LOADS}`;
  printHeading(`Avalanche: ${products} requests at once, each for a different uncached product`);
  printResult('no limit', await avalanche(fleet, LOOKUP, products));
  await fleet.serve(settings);
  printResult(limit, await avalanche(fleet, LOOKUP, products));
  printResult('the same, @HotCacheMany', await avalanche(fleet, CART, products));

  await fleet.muteWarnings();
  printHeading(`Unknown ids: ${requests} requests at once, each for an id that does not exist`);
  for (const variant of FLOOD.variants) {
    printResult(variant.name, await flood(fleet, variant, requests), { mayRefuse: true });
  }
}

async function showOutage(
  fleet: Fleet,
  { MAX_LOADS_IN_OUTAGE }: AppSettings,
  requests: number,
  killRedis: () => Promise<void>,
): Promise<void> {
  const products = Math.min(requests, AVALANCHE.requests.max / 2);
  printHeading(`Redis is killed: ${products} requests at once, each for a different product`);
  const { seen, unseen } = await outage(fleet, products, killRedis);
  printResult('seen before: outageTtl', seen);
  printResult(`new: maxLoadsInOutage: ${MAX_LOADS_IN_OUTAGE}`, unseen);
}

function readArguments(): Arguments {
  const { values } = parseArgs({
    options: {
      requests: { type: 'string', default: '1000' },
      processes: { type: 'string', default: '3' },
    },
  });
  const whole = (name: keyof Arguments, max: number): number => {
    const value = Number(values[name]);
    if (Number.isInteger(value) && value >= 1 && value <= max) return value;
    throw new Error(`--${name} takes a whole number from 1 to ${max}.`);
  };
  return {
    requests: whole('requests', STAMPEDE.requests.max),
    processes: whole('processes', MAX_PROCESSES),
  };
}
