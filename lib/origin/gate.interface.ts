import type { CacheLoadRefusedError } from '../errors.js';
import type { Call } from '../read/call.js';
import type { Applicant, LoadResult } from './run.js';

export type Reason = CacheLoadRefusedError['reason'];

/** `rationed`: the key may be loaded, behind all others. */
export type Admission = 'admitted' | 'rationed';

/** Is told how a load ended: one result for each of its calls. */
export type Report = (results: readonly LoadResult[]) => void;

/** Something that may keep a load from the origin, such as a breaker. */
export interface Gate {
  /** Asked when a key queues, and again when it has a slot. */
  admit(applicant: Applicant): Admission | Reason;
  /** Asked when the method is about to run. */
  begin(calls: readonly Call[]): Report | Reason | undefined;
}
