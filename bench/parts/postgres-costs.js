import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import { compiled } from '../../test/support/compiled.js';
import { median, range } from '../support/measure.js';
import { withWorkers } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const script = new URL('../support/postgres-costs-worker.js', import.meta.url);
const HERE = fileURLToPath(new URL('../..', import.meta.url));
/** Another checkout of the library, built, to compare with. */
const { BASELINE } = process.env;

const ITEM = `
  CREATE TABLE item (id int PRIMARY KEY, shop_id int, sku text UNIQUE, token uuid UNIQUE, title text, views int);
  CREATE INDEX ON item (shop_id);
  INSERT INTO item SELECT n, n % 97, 'sku-' || n, gen_random_uuid(), 'Item ' || n, 0 FROM generate_series(1, 1000) n`;
const TABLES = 5_000;

/** The CPU that following costs writes, and what it costs a database of many tables. */
export async function postgresCosts(redis, { quick, only = '' }) {
  if (!existsSync('/proc/self/stat'))
    return console.log('postgres-costs needs the /proc of Linux.');
  const servers = await import(compiled('sample-app/servers/temporary-postgres.ts'));
  const server = await servers.startTemporaryPostgres();
  const admin = new pg.Client(server.url);
  await admin.connect();
  await admin.query('ALTER SYSTEM SET autovacuum = off');
  await admin.query('SELECT pg_reload_conf()');
  const postmaster = statOf(admin.processID)[1];

  let databases = 0;
  /** One at a time, so that all the server's CPU is this contender's. */
  const withApp = async (contender, schema, work) => {
    const namespace = `costs_${++databases}`;
    const database = Object.assign(new URL(server.url), { pathname: namespace }).href;
    await admin.query(`CREATE DATABASE ${namespace}`);
    const client = new pg.Client(database);
    await client.connect();
    for (const sql of schema) await client.query(sql);
    await client.end();
    const app = { checkout: HERE, ...contender, script, database, namespace };
    return withWorkers(redis, [app], ([{ run }]) => {
      const cpu = async () => [cpuOf(postmaster), await run('cpu'), (await redis.cpu()) / 1_000];
      // The leader's work on a write comes a little later.
      const measure = async (...command) => {
        const [before, value] = [await cpu(), await run(...command), await sleep(400)];
        const [database, ...others] = (await cpu()).map((now, at) => now - before[at]);
        return { value, database, all: database + others[0] + others[1] };
      };
      return work(run, measure);
    });
  };
  for (const [title, section] of Object.entries({ writes, tables })) {
    if (title.includes(only)) await section(withApp, quick);
  }
  await admin.end();
  await server.stop();
}

/** The fields of /proc/pid/stat after the name. */
const statOf = (pid) => readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');

/** The milliseconds of a process and of its children, also of those that have ended. */
function cpuOf(pid) {
  const ended = () =>
    statOf(pid)
      .slice(13, 15)
      .reduce((sum, ticks) => sum + 10 * ticks, 0);
  const own = (id) => readFileSync(`/proc/${id}/schedstat`, 'utf8').split(' ')[0] / 1e6;
  for (;;) {
    try {
      const before = ended();
      const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim().split(' ');
      const total = [pid, ...children].reduce((sum, id) => sum + own(id), before);
      if (ended() === before) return total;
    } catch (error) {
      // A child has just ended.
      if (!existsSync(`/proc/${pid}/task/${pid}/children`)) throw error;
    }
  }
}

async function writes(withApp, quick) {
  const watched = { tables: [['item']] };
  const contenders = [
    { name: 'Unwatched' },
    { name: 'No readers', ...watched },
    { name: 'With readers', ...watched, isRead: true },
    ...(BASELINE
      ? [{ name: 'BASELINE', ...watched, isRead: true, checkout: resolve(BASELINE) }]
      : []),
  ];
  const workloads = [
    ['2,000 updates of a counter', 'update', { count: 2_000, column: 'views' }],
    ['2,000 updates of a text', 'update', { count: 2_000, column: 'title' }],
    ['20,000 rows, 500 at a time', 'import', { batches: 40, size: 500 }],
  ];
  const costs = contenders.map(() => workloads.map(() => []));
  for (const round of range(quick ? 1 : 3)) {
    for (const turn of range(contenders.length)) {
      const at = (round + turn) % contenders.length;
      await withApp(contenders[at], [ITEM], async (run, measure) => {
        if (contenders[at].isRead) await run('read', ['SELECT title FROM item WHERE id = 1']);
        await run('update', { count: 2_000, column: 'views' });
        for (const [index, [, ...command]] of workloads.entries()) {
          costs[at][index].push((await measure(...command)).all);
        }
      });
    }
  }
  const rows = workloads.map(([title], index) => {
    const [base, ...others] = costs.map((each) => median(each[index]));
    const ratios = others.map((cost, at) => [contenders[at + 1].name, number(cost / base, 2)]);
    return { Write: title, 'Unwatched, ms': number(base), ...Object.fromEntries(ratios) };
  });
  printTable('CPU of PostgreSQL, Node and Redis together, relative to an unwatched table', rows);
}

async function tables(withApp, quick) {
  const parts = range(TABLES / 250).map((part) => range(250, part * 250).map((n) => `t${n}`));
  const create = (name) => `CREATE TABLE ${name} (id int PRIMARY KEY, views int, seen date);`;
  const schema = parts.map((part) => part.map(create).join(''));
  const texts = parts.flat().map((name) => `SELECT views FROM ${name} WHERE id = 1`);
  const seconds = quick ? 8 : 20;
  const rows = [];
  await withApp({ name: 'Many tables', tables: parts }, schema, async (run, measure) => {
    const row = async (title, text) => {
      const began = performance.now();
      const { value, database } = await measure('pass', { seconds, text });
      const perSecond = (total) => number((total * 1_000) / (performance.now() - began), 1);
      rows.push({
        Application: title,
        'Statements a second': perSecond(value),
        'CPU, ms a second': perSecond(database),
      });
    };
    for (const count of quick ? [50] : [50, 500, TABLES]) {
      await run('read', texts.slice(0, count));
      await run('read', texts.slice(0, 1));
      const { loads } = await run('stats');
      await row(`In use, with entries of ${number(count)} tables`, texts[0]);
      assert.equal((await run('stats')).loads, loads, 'A call that was to be a hit ran a load.');
    }
    await run('pass', { seconds: 22 });
    await row('At rest');
  });
  printTable(`What following costs a database with ${number(TABLES)} watched tables`, rows);
}
