import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { avalanche } from './parts/avalanche.js';
import { awaits } from './parts/awaits.js';
import { badDays } from './parts/bad-days.js';
import { batches } from './parts/batches.js';
import { behaviour } from './parts/behaviour.js';
import { bookkeeping } from './parts/bookkeeping.js';
import { heap } from './parts/heap.js';
import { hits } from './parts/hits.js';
import { postgresCosts } from './parts/postgres-costs.js';
import { postgres } from './parts/postgres.js';
import { sizes } from './parts/sizes.js';
import { trouble } from './parts/trouble.js';
import { chart } from './support/chart.js';
import { requireFromRoot } from './support/library.js';
import { startRedis } from './support/redis.js';

const PARTS = {
  hits,
  behaviour,
  avalanche,
  trouble,
  'bad-days': badDays,
  batches,
  bookkeeping,
  sizes,
  heap,
  awaits,
  postgres,
  'postgres-costs': postgresCosts,
};
const FLAGS = ['--quick', '--chart'];
const CHART = new URL('../docs/images/benchmark.svg', import.meta.url);
const USAGE = `Usage: npm run bench -- [part...] [--quick] [--only=text] [--chart]

  parts    ${Object.keys(PARTS).join(', ')} (default: all)
  --quick  fewer rounds and keys, for a rough look
  --only   of the hits, the workloads whose title has this text; of postgres, writes, ratios, hits or hooks
  --chart  redraw docs/images/benchmark.svg from the hits`;

const only = process.argv.find((word) => word.startsWith('--only='));
const words = process.argv.slice(2).filter((word) => word !== only);
const unknown = words.find((word) => !Object.hasOwn(PARTS, word) && !FLAGS.includes(word));
if (unknown) {
  console.error(unknown === '--help' ? USAGE : `Unknown: ${unknown}\n\n${USAGE}`);
  process.exit(unknown === '--help' ? 0 : 2);
}
const named = words.filter((word) => !FLAGS.includes(word));
const options = { quick: words.includes('--quick'), only: only?.slice('--only='.length) };

// An exit, unlike a death by signal, ends the server too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
const redis = await startRedis();
const { dependencies } = JSON.parse(readFileSync(new URL('package.json', import.meta.url)));
const peers = Object.entries(dependencies).map((pair) => pair.join(' '));
console.log(`${cpus()[0].model}, ${availableParallelism()} cores, Node ${process.versions.node}`);
console.log(`Redis ${redis.version}, ioredis ${requireFromRoot('ioredis/package.json').version}`);
console.log(`Peers: ${peers.join(', ')}`);

for (const name of named.length > 0 ? named : Object.keys(PARTS)) {
  const results = await PARTS[name](redis, options);
  if (name === 'hits' && words.includes('--chart')) writeFileSync(CHART, chart(results));
}
redis.stop();
console.log(`\nDone in ${Math.round(process.uptime())} s.`);
