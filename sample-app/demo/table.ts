import type { Served } from './changed-row.js';
import type { Measurement } from './runs.js';

const COLUMNS = ['queries', 'peak', 'misses', 'p50', 'p99', 'refused', 'failed'];

export const LEGEND = `
peak:    the most queries open at once in the fleet, running or waiting for a connection.
misses:  requests that found no value to serve.
refused: requests that got 503, to spare the database. p50 and p99 leave them out.
stale:   requests that were sent after the write's commit, and got the old price.
fresh:   the time from that commit until every process served the new price.`;

export function printHeading(title: string, columns = COLUMNS): void {
  console.log(`\n${title}\n`);
  printRow('', columns);
}

/** A failure makes the demo exit with 1. So does a refusal, where none is expected. */
export function printResult(label: string, result: Measurement, { mayRefuse = false } = {}): void {
  const { queries, peak, p50, p99, refused, failed } = result;
  const misses = label === 'unguarded' ? '-' : result.misses;
  printRow(label, [queries, peak, misses, time(p50), time(p99), refused, failed]);
  if (failed > 0 || (refused > 0 && !mayRefuse)) process.exitCode = 1;
}

export function printPrices(title: string, variants: readonly Served[]): void {
  printHeading(title, ['before', 'after', 'requests', 'stale', 'fresh']);
  for (const { name, before, after, asked, stale, freshAfter } of variants) {
    printRow(name, [before, after, asked, stale, time(freshAfter)]);
  }
}

function time(ms: number | null): string {
  return ms === null ? '-' : `${ms.toFixed()} ms`;
}

function printRow(label: string, cells: (string | number)[]): void {
  const padded = cells.map((cell) => String(cell).padStart(9));
  console.log(`  ${label.padEnd(28)}${padded.join('')}`);
}
