import type { Measurement } from './runs.js';

const COLUMNS = ['queries', 'peak', 'misses', 'p50', 'p99', 'refused', 'failed'];

export const LEGEND = `
peak:    the most queries open at once in the fleet, running or waiting for a connection.
misses:  requests that found no value to serve.
refused: requests that got 503, to spare the database. p50 and p99 leave them out.`;

export function printHeading(title: string): void {
  console.log(`\n${title}\n`);
  printRow('', COLUMNS);
}

/** A failure makes the demo exit with 1. So does a refusal, where none is expected. */
export function printResult(label: string, result: Measurement, { mayRefuse = false } = {}): void {
  const { queries, peak, p50, p99, refused, failed } = result;
  const time = (ms: number | null): string => (ms === null ? '-' : `${ms.toFixed()} ms`);
  const misses = label === 'unguarded' ? '-' : result.misses;
  printRow(label, [queries, peak, misses, time(p50), time(p99), refused, failed]);
  if (failed > 0 || (refused > 0 && !mayRefuse)) process.exitCode = 1;
}

function printRow(label: string, cells: (string | number)[]): void {
  const padded = cells.map((cell) => String(cell).padStart(9));
  console.log(`  ${label.padEnd(28)}${padded.join('')}`);
}
