// Ways to let time pass in a test.
import { afterEach, beforeEach, jest } from '@jest/globals';
import type { ModuleMetadata } from '@nestjs/common';
import { type CacheGuardOptions, type Envelope, EnvelopeSerializer } from 'nestjs-cache-guard';
import { performance } from 'node:perf_hooks';
import { onCleanUp } from './cleanup.js';
import { startCache } from './stores.js';

export const SECOND = 1_000;
export const MINUTE = 60_000;
export const HOUR = 3_600_000;

/**
 * A serializer that notes each envelope that is written, and lets a test `skip` time: entries then
 * read as that much older. They stay in the store, so it is the library that must refuse them.
 */
function timeMachine() {
  const written: Envelope[] = [];
  let skipped = 0;

  class Serializer extends EnvelopeSerializer {
    override pack(envelope: Envelope) {
      written.push(envelope);
      const { expiresAt, loadedAt } = envelope;
      return super.pack({
        ...envelope,
        expiresAt: expiresAt + skipped,
        loadedAt: loadedAt + skipped,
      });
    }
    // Getters, so that an envelope that the library has kept grows older too.
    override unpack(text: string) {
      const stored = super.unpack(text);
      return {
        ...stored,
        get expiresAt() {
          return stored.expiresAt - skipped;
        },
        get loadedAt() {
          return stored.loadedAt - skipped;
        },
      };
    }
  }
  /** From the load to the logical expiry, for each write. */
  const lives = () => written.map(({ expiresAt, loadedAt }) => expiresAt - loadedAt);
  // A second more than was asked, as the offset to Redis's clock may be corrected backwards.
  const skip = (time: number) => void (skipped += time + SECOND);
  return { Serializer, lives, skip };
}

/** An app whose entries a test can make older, on any store. */
export async function startAging(options?: Partial<CacheGuardOptions>, metadata?: ModuleMetadata) {
  const { Serializer, lives, skip } = timeMachine();
  return { ...(await startCache({ serializer: Serializer, ...options }, metadata)), lives, skip };
}

/** The clock then moves only by `advance`. */
export function useFakeClock() {
  beforeEach(
    () => void jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'queueMicrotask'] }),
  );
  afterEach(() => void jest.useRealTimers());
}

/** With the 'in-process' store, lets all happen that needs no timer. */
export async function settle(turns = 30) {
  for (let turn = 0; turn < turns; turn++) await new Promise((resolve) => setImmediate(resolve));
}

/** Moves in steps, so that leases are renewed on the way. */
export async function advance(time: number, step = 500) {
  await settle();
  for (let left = time; left > 0; left -= step) {
    jest.advanceTimersByTime(Math.min(step, left));
    await settle();
  }
}

/** Stops the monotonic clock for this test, and returns what moves it. */
export function stopClock() {
  let now = Math.ceil(performance.now());
  const spy = jest.spyOn(performance, 'now').mockImplementation(() => now);
  onCleanUp(() => spy.mockRestore());
  return (milliseconds: number) => void (now += milliseconds);
}
