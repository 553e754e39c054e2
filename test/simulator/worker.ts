// Runs a share of the seeds for run.ts, and sends it what they found.

import 'reflect-metadata';
import { range, search } from './search.js';

export interface Share {
  readonly from: number;
  readonly until: number;
  readonly stride: number;
  /** It stops at this many. */
  readonly maxFailures: number;
}

const { from, until, stride, maxFailures } = JSON.parse(process.argv[2]!) as Share;
process.send!(await search(range(from, until, stride), maxFailures), () => process.disconnect());
