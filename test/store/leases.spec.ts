import { describe, expect, test } from '@jest/globals';
import type { Notice, SlotDemand, Store } from '../../lib/store/store.interface.js';
import { sleep, until } from '../support/async.js';
import { STORES, useStore } from './each-store.js';
import { claimRequest, evict, LONG } from './stores.js';

const JOB = 'a';

describe.each(STORES)('the %s store', (name) => {
  let store: Store;
  let notices: () => Promise<Notice[]>;

  useStore(name, (opened) => ({ store, notices } = opened));

  describe("a user's lock", () => {
    test('is extended and freed only by its owner', async () => {
      await store.lock(JOB, 'one', LONG);
      expect(await store.lock(JOB, 'one', LONG)).toEqual({ status: 'won' });
      expect(await store.lock(JOB, 'two', LONG)).toMatchObject({ status: 'busy' });
      expect(await store.extend(JOB, 'two', LONG)).toBe(false);
      expect(await store.unlock(JOB, 'two')).toBe(false);
      expect(await store.unlock(JOB, 'one')).toBe(true);
      expect(await notices()).toEqual([]);
    });

    test('is offered to one process at a time, in the order in which they came', async () => {
      await store.lock(JOB, 'one', LONG);
      for (const process of ['q', 'r', 'q']) await store.lock(JOB, 'two', LONG, process);
      await store.unlock(JOB, 'one');
      expect(await notices()).toEqual([{ type: 'unlocked', name: 'a', to: 'q' }]);
      // This is how a process that no longer wants the lock passes its turn on.
      expect(await store.unlock(JOB, 'none')).toBe(false);
      expect(await notices()).toEqual([{ type: 'unlocked', name: 'a', to: 'r' }]);
    });

    test('is not re-created by a renewal', async () => {
      await store.lock(JOB, 'one', 20);
      await until(async () => !(await store.extend(JOB, 'one', 0)));
      expect(await store.extend(JOB, 'one', LONG)).toBe(false);
      expect(await store.lock(JOB, 'two', LONG)).toEqual({ status: 'won' });
    });

    test('is apart from the entry of its name, and survives clear', async () => {
      await store.lock(JOB, 'one', LONG);
      expect(await store.loads.claim([claimRequest({})])).toMatchObject([{ status: 'won' }]);
      await evict(store, ['a']);
      await store.clear();
      expect(await store.extend(JOB, 'one', 0)).toBe(true);
    });
  });

  describe('slots', () => {
    const IDLE = { limit: 3, lease: LONG, using: 0, urgent: 0, lazy: 0 };
    const sync = async (process: string, demand: Partial<SlotDemand>) =>
      (await store.syncSlots({ ...IDLE, process, ...demand })).granted;

    test('are granted up to the limit', async () => {
      expect(await sync('p', { urgent: 1, lazy: 1 })).toBe(2);
      expect(await sync('p', { using: 2, urgent: 5 })).toBe(1);
      expect(await sync('p', { using: 3, urgent: 4 })).toBe(0);
    });

    test('that are freed are kept for one process, callers first, which is told once', async () => {
      await sync('p', { urgent: 3 });
      await sync('q', { lazy: 1 });
      await sync('r', { urgent: 1 });
      await sync('p', { using: 2 });
      expect(await sync('q', { lazy: 1 })).toBe(0);
      expect(await sync('r', { urgent: 1 })).toBe(1);
      expect(await notices()).toEqual([{ type: 'slots', name: 'r' }]);
    });

    test('go first to those who stayed, when a process comes back after its lease', async () => {
      await sync('holder', { urgent: 3 });
      await sync('p', { urgent: 1 });
      await sync('q', { urgent: 1 });
      await sync('p', { urgent: 1, lease: 1 });
      // Only time can tell here: to ask the store would remove the record.
      await sleep(5);
      await sync('p', { urgent: 1 });
      await sync('holder', { using: 2 });
      expect(await notices()).toEqual([{ type: 'slots', name: 'q' }]);
    });

    test('of a dead process come back after its lease', async () => {
      await sync('p', { urgent: 3, lease: 20 });
      expect(await until(() => sync('q', { urgent: 5 }))).toBe(3);
    });
  });
});
