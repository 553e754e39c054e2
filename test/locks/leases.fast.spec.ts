import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { LockTimeoutError } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { rejection } from '../support/async.js';

const DAY = 86_400_000;
const start = () => startApp({ redis: 'in-process' });

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

describe('a lease, on virtual time', () => {
  it('is renewed for as long as the work takes', async () => {
    const { locks } = await start();
    const lock = await locks.acquire('job', { lease: '2s' });
    const rival = rejection(locks.acquire('job', { waitTimeout: '1m' }));

    await jest.advanceTimersByTimeAsync(61_000);

    expect(await rival).toBeInstanceOf(LockTimeoutError);
    expect(lock.signal.aborted).toBe(false);
    expect(await lock.release()).toBe(true);
  });

  it('raises no alarm when it would have ended, after a release', async () => {
    const { locks, eventsOf } = await start();
    const lock = await locks.acquire('job', { lease: '1s' });
    await Promise.all([lock.isHeld(), lock.release(), lock.isHeld()]);

    await jest.advanceTimersByTimeAsync(5_000);

    expect([lock.signal.aborted, eventsOf('error'), jest.getTimerCount()]).toEqual([false, [], 0]);
  });

  it('of 40 days, which is more than one timer can hold, ends on time', async () => {
    const { locks } = await start();
    const lock = await locks.acquire('job', { lease: '40d', autoRenew: false });

    await jest.advanceTimersByTimeAsync(39 * DAY);
    expect(await lock.isHeld()).toBe(true);
    await jest.advanceTimersByTimeAsync(DAY);
    expect(lock.signal.aborted).toBe(true);
  });
});
