import { CacheUnavailableError, LockLostError, LockTimeoutError } from '../../../lib/errors.js';
import { type LockRecord, NEVER } from '../history.js';
import type { World } from '../world.js';
import { wakeUp } from './waits.js';

/** Judges a caller that has just got the lock. */
export function checkLock(world: World, use: LockRecord) {
  const others = world.history.locks.filter((other) => other !== use && other.began !== NEVER);
  // A holder that is stalled cannot hear of its loss, nor can one whose server has lost its data.
  const rival = others.find(
    ({ process, asked, ended, signal }) =>
      ended === NEVER && !signal!.aborted && !process.isPaused && asked.time > world.restartedAt,
  );
  const detail = () => `${use.process.name} got the lock that ${rival!.process.name} holds.`;
  world.check('locks exclude', !rival, detail);
  if (world.isFaulty) return;

  const freeSince = Math.max(use.asked.time, ...others.map(({ ended }) => ended.time));
  const isPrompt = world.now - freeSince <= wakeUp(world);
  world.check('a free lock is taken', isPrompt, () => `The lock was free since ${freeSince}.`);
}

export function checkLockEnd(world: World, use: LockRecord, result: PromiseSettledResult<void>) {
  const { process, asked, signal } = use;
  if (world.isSoundSince(process, asked.time)) {
    const isKept = result.status === 'fulfilled' && !signal!.aborted;
    world.check('a lock is kept', isKept, () => `${process.name} lost the lock, or never got it.`);
  } else if (result.status === 'rejected') {
    const causes = [CacheUnavailableError, LockLostError, LockTimeoutError];
    const hasCause = causes.some((type) => result.reason instanceof type);
    world.check('an error has a cause', hasCause, () => `withLock gave ${String(result.reason)}.`);
  }
  if (!signal?.aborted) return;
  const isLogged = process.logs.some((line) => line.includes('A lock is in trouble'));
  const isEmitted = world.history.events.some(
    ({ event }) => event.type === 'error' && event.error === signal.reason,
  );
  world.check(
    'never silent',
    isLogged && isEmitted,
    () => `${process.name} lost the lock in silence.`,
  );
}
