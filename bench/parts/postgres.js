import pg from 'pg';
import { postgresMigration } from '../../dist/esm/index.js';
import { compiled } from '../../test/support/compiled.js';
import { SCHEMA, WORKLOADS } from '../support/blog.js';
import { interleave, median, quantile } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const script = new URL('../support/postgres-worker.js', import.meta.url);

const PLAIN = { name: 'No triggers' };
const TRIGGERS = { name: 'Triggers alone', isWatched: true };
const TAGS = { name: 'Tags by hand', evicts: 'tags' };
const FOLLOWED = { name: '`postgres`', evicts: 'postgres', isWatched: true };
/** The triggers tell psql nothing, so these writes are found in the outbox, as another service's. */
const OUTSIDE = { ...FOLLOWED, name: '`postgres`, outside writes', writesAs: 'psql' };

const CALLS_A_SECOND = 1_000;

/** What following PostgreSQL costs writes and hits, and how many hits it keeps. */
export async function postgres(redis, { quick, only = '' }) {
  const servers = await import(compiled('sample-app/servers/temporary-postgres.ts'));
  const server = await servers.startTemporaryPostgres();
  const [{ server_version: version }] = (await run(server.url, 'SHOW server_version')).rows;
  console.log(`PostgreSQL ${version}, with fsync off`);

  let databases = 0;
  /** Gives each contender a process, a database and a namespace of its own. */
  const withBlogs = async (contenders, work) => {
    const prepared = [];
    for (const contender of contenders) {
      const namespace = `blog_${++databases}`;
      const database = Object.assign(new URL(server.url), { pathname: namespace }).href;
      await run(server.url, `CREATE DATABASE ${namespace}`);
      await run(database, SCHEMA + (contender.isWatched ? postgresMigration() : ''));
      prepared.push({ ...contender, script, database, namespace });
    }
    return withWorkers(redis, prepared, work);
  };
  for (const [title, section] of Object.entries({ writes, ratios, hits, hooks })) {
    if (title.includes(only)) await section(withBlogs, quick);
  }
  await server.stop();
}

async function run(url, sql) {
  const client = new pg.Client(url);
  await client.connect();
  return client.query(sql).finally(() => client.end());
}

/** The median of the rounds' ratios, and their quartiles. */
function ratioOf(samples, base) {
  const ratios = samples.map((sample, round) => sample / base[round]);
  const [low, middle, high] = [0.25, 0.5, 0.75].map((share) => number(quantile(ratios, share), 2));
  return `${middle} (${low} to ${high})`;
}

async function writes(withBlogs, quick) {
  const workloads = [
    ['Update by key', ['row'], 1],
    ['Update by key', ['row'], 8],
    ['Insert', ['comment'], 8],
    ['Transaction of both', ['row', 'comment'], 8],
  ];
  const rows = [];
  await withBlogs([PLAIN, TRIGGERS, FOLLOWED, TAGS], async (workers) => {
    for (const [title, names, callers] of workloads) {
      const measure = ({ run }) => run('writes', { names, callers, duration: 200 });
      await interleave(workers, 1, measure);
      const [base, ...others] = await interleave(workers, quick ? 3 : 7, measure);
      const ratios = others.map((samples, at) => [workers[at + 1].name, ratioOf(samples, base)]);
      rows.push({
        Write: title,
        Writers: callers,
        'No triggers, a second': number(median(base)),
        ...Object.fromEntries(ratios),
      });
    }
  });
  printTable('Throughput of writes, relative to no triggers and no cache', rows);
}

async function ratios(withBlogs, quick) {
  const workloads = [
    ['By primary key', 'byKey', 100],
    ['Blog', 'blog', 100],
    ['Blog', 'blog', 20],
    ['`SELECT *` pages', 'pages', 20],
  ];
  const readsOf = (workload) => WORKLOADS[workload].reads.map(([name]) => name);
  const rows = [];
  await withBlogs([TAGS, FOLLOWED, OUTSIDE], async (workers) => {
    const all = (command, options) => Promise.all(workers.map(({ run }) => run(command, options)));
    for (const [index, [title, workload, writeEvery]] of workloads.entries()) {
      const reads = readsOf(workload);
      if (workloads[index - 1]?.[1] !== workload) await all('fill', reads);
      const seconds = quick ? 3 : 7;
      const tallies = await all('mix', { workload, writeEvery, rate: CALLS_A_SECOND, seconds });
      if (workloads[index + 1]?.[1] !== workload) await all('verify', reads);
      for (const names of reads.length > 1 ? [reads, ...reads.map((name) => [name])] : [reads]) {
        const shares = tallies.map((tally) => {
          const total = (figure) => names.reduce((sum, name) => sum + tally[name][figure], 0);
          return 1 - total('loads') / total('calls');
        });
        rows.push({
          Reads: names === reads ? title : `- ${names[0]}`,
          Writes: `${100 / writeEvery}%`,
          ...Object.fromEntries(shares.map((share, at) => [workers[at].name, number(share, 3)])),
          '`postgres` / tags': number(shares[1] / shares[0], 2),
        });
      }
    }
  });
  printTable(`Share of reads that ran no query, at ${number(CALLS_A_SECOND)} calls a second`, rows);
}

async function hooks(withBlogs, quick) {
  const states = { nothing: 'Nothing', load: 'A followed load', transaction: 'A transaction' };
  const rows = [];
  await withBlogs([PLAIN, FOLLOWED], async (workers) => {
    for (const [during, title] of Object.entries(states)) {
      const row = { 'While this runs': title };
      for (const [work, count] of Object.entries({ await: 100_000, query: 500 })) {
        const measure = ({ run }, at) =>
          run('beside', { during: at === 0 ? 'nothing' : during, work, count });
        await interleave(workers, 3, measure);
        const [bare, hooked] = await interleave(workers, quick ? 5 : 15, measure);
        row[`An uncached ${work}`] = ratioOf(hooked, bare);
      }
      rows.push(row);
    }
  });
  printTable(`Time of other code, relative to no library, on Node ${process.versions.node}`, rows);
}

async function hits(withBlogs, quick) {
  const reads = { row: 'By primary key', post: 'A post with its author' };
  const rows = [];
  await withBlogs([TAGS, FOLLOWED], async (workers) => {
    await Promise.all(workers.map(({ run }) => run('fill', Object.keys(reads))));
    const perSecond = (samples) => {
      const total = (figure) => samples.reduce((sum, sample) => sum + sample[figure], 0);
      return number((total('statements') * 1000) / total('took'));
    };
    const idle = perSecond([await workers[1].run('idle', 1_000)]);
    for (const [name, title] of Object.entries(reads)) {
      for (const callers of [1, 50]) {
        const measure = ({ run }) => run('hits', { name, callers, duration: 100 });
        await interleave(workers, 2, measure);
        const samples = await interleave(workers, quick ? 3 : 9, measure);
        const [tagged, followed] = samples.map((list) => list.map(({ rate }) => rate));
        rows.push({
          Read: title,
          Callers: callers,
          'Tags, hits a second': number(median(tagged)),
          '`postgres`': number(median(followed)),
          Ratio: ratioOf(followed, tagged),
          'SQL statements a second': perSecond(samples[1]),
          'With no calls': idle,
        });
      }
    }
  });
  printTable('Hits, and what their process sends to PostgreSQL meanwhile', rows);
}
