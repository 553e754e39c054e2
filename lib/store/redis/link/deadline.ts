import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { CacheUnavailableError } from '../../../errors.js';
import { isFromServer, reasonOf } from './reasons.js';
import type { RedisClock } from './redis-clock.js';

const ATTEMPTS = 3;

/**
 * Makes a write that never lands after it has rejected, where it could undo a later eviction.
 *
 * `send` resolves to 0, or to Redis's time if the write came after its deadline and did nothing.
 * It was then only slow, and is sent again with time for the queue that it met.
 */
export async function writeInTime(
  clock: RedisClock,
  timeout: number,
  send: (deadline: number) => Promise<unknown>,
): Promise<void> {
  let [time, delay] = [clock.now(), 0];
  for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
    const allowance = timeout + 2 * delay;
    const sentAt = performance.now();
    try {
      time = Number(await send(Math.ceil(time + allowance)));
    } catch (error) {
      // The client may give up early on a command that is still on its way.
      const timeLeft = sentAt + allowance - performance.now();
      if (timeLeft > 0 && !isFromServer(reasonOf(error))) await sleep(timeLeft);
      throw error;
    }
    if (time === 0) return;
    delay = performance.now() - sentAt;
  }
  throw new CacheUnavailableError('The write kept arriving later than `redisTimeout`.');
}
