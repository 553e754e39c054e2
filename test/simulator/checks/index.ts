// What a rule is about changes only when a run, a call, a write or a lock begins or ends. To check
// at those points is to check after each step.

import type { Answer, CallRecord, Load, RunRecord } from '../history.js';
import type { World } from '../world.js';
import { checkError, checkRow } from './answers.js';
import { checkSource } from './evict-wins.js';
import { checkLoad } from './one-load.js';
import { checkLimits } from './origin.js';
import { checkWait } from './waits.js';

export { checkWrite } from './answers.js';
export { checkAtRest } from './leaks.js';
export { checkLock, checkLockEnd } from './locks.js';
export { checkFences } from './one-load.js';
export { checkRunEnd } from './waits.js';

export function checkRun(world: World, run: RunRecord, loads: Load[]) {
  for (const load of loads) checkLoad(world, load);
  checkLimits(world, run);
}

/** `together` are the calls of its batch, which end as one and share an error. */
export function checkAnswer(
  world: World,
  call: CallRecord,
  answer: Answer,
  together: CallRecord[],
) {
  if (answer.type === 'row') checkRow(world, call, answer.row);
  if ('error' in answer) checkError(world, call, answer, together);
  else checkSource(world, call, answer);
  checkWait(world, call, answer, together);
}
