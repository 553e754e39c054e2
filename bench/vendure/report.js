import { number, printTable } from '../support/report.js';

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const mean = (items, of) => sum(items, of) / items.length;
const statementsOf = ({ rounds }) =>
  sum(rounds, (round) => sum(round.statements, (row) => row.calls));

/** What each method's counters gained after the warm-up. */
function methodsOf({ statsBefore, stats }) {
  return Object.entries(stats?.methods ?? {}).map(([method, counts]) => {
    const gain = (name) => counts[name] - (statsBefore.methods[method]?.[name] ?? 0);
    return { method, ...Object.fromEntries(Object.keys(counts).map((name) => [name, gain(name)])) };
  });
}

export function printSummary(runs) {
  const [twin] = runs;
  const beside = (run, digits, of) =>
    number(of(run), digits) + (run === twin ? '' : ` (${number(of(run) / of(twin), 2)})`);
  const rows = runs.map((run) => {
    const [hits, misses] = ['hits', 'misses'].map((name) => sum(methodsOf(run), (m) => m[name]));
    return {
      Vendure: run.name,
      Statements: beside(run, 0, statementsOf),
      "PostgreSQL's CPU, ms": beside(run, 0, ({ rounds }) => sum(rounds, ({ cpu }) => cpu)),
      "Node's CPU, ms": beside(run, 0, ({ rounds }) => sum(rounds, ({ nodeCpu }) => nodeCpu)),
      'Mean latency, ms': beside(run, 1, ({ timed }) => mean(timed, ({ took }) => took)),
      Hits: run === twin ? '' : number(hits / (hits + misses), 2),
      'Differing answers': run === twin ? '' : run.differences.length,
    };
  });
  printTable(`${number(twin.timed.length)} requests, with ratios to no cache in brackets`, rows);
}

export function printDifferences({ name, differences }) {
  for (const { request, expected, answer } of differences.slice(0, 3)) {
    const at = expected.split('').findIndex((letter, index) => letter !== answer[index]);
    const near = (text) => text.slice(Math.max(0, at - 100), at + 200);
    console.log(`\n${name} differs on ${request.kind} ${JSON.stringify(request.variables ?? {})}:`);
    console.log(`  expected ${near(expected)}\n  got      ${near(answer)}`);
  }
}

/** What one needs to tune the cache. */
export function printDetails(runs) {
  for (const run of runs) {
    const calls = new Map();
    for (const row of run.rounds.flatMap(({ statements }) => statements)) {
      const text = shorten(row.query);
      calls.set(text, (calls.get(text) ?? 0) + row.calls);
    }
    const commonest = [...calls].sort(([, one], [, other]) => other - one).slice(0, 20);
    const rows = commonest.map(([Statement, Calls]) => ({ Calls, Statement }));
    printTable(`${run.name}: the commonest statements`, rows);
    if (run.stats) printTable(`${run.name}: stats()`, methodsOf(run));
    for (const method of run.stats?.report ?? []) console.log(JSON.stringify(method));
    if (run.log.length > 0) console.log(`\n## ${run.name}: the log\n\n${run.log.join('\n\n')}`);
  }
  const kinds = [...new Set(runs[0].timed.map(({ kind }) => kind))].sort();
  const rows = kinds.map((kind) => {
    const of = ({ timed }) => timed.filter((request) => request.kind === kind);
    const latencies = runs.map((run) => [
      run.name,
      number(
        mean(of(run), ({ took }) => took),
        1,
      ),
    ]);
    return { Request: kind, Count: of(runs[0]).length, ...Object.fromEntries(latencies) };
  });
  printTable('Mean latency by request, ms', rows);
}

function shorten(sql) {
  const text = sql
    .replace(/\s+/g, ' ')
    .replaceAll('"', '')
    .replace(/SELECT .+? FROM/g, 'SELECT … FROM');
  return text.length > 150 ? `${text.slice(0, 70)} … ${text.slice(-77)}` : text;
}
