import { describe, expect, test } from '@jest/globals';
import { MAX_NOTES, type Notice, readAll, type Store } from '../../lib/store/store.interface.js';
import { until } from '../support/async.js';
import { STORES, useStore } from './each-store.js';
import { claimRequest, stamp as stampIn } from './stores.js';

describe.each(STORES)('the %s store', (name) => {
  let store: Store;
  let notices: () => Promise<Notice[]>;

  useStore(name, (opened) => ({ store, notices } = opened));

  const stamp = (name: string, keepFor?: number) => stampIn(store, name, keepFor);
  async function mark() {
    const [claim] = await store.loads.claim([claimRequest({ mode: 'uncounted' })]);
    if (claim?.status !== 'won') throw new Error('The claim was not won.');
    return claim.hold.mark!;
  }

  test('a name keeps its stamp until it is evicted, and never gets it back', async () => {
    const [x, y] = [(await stamp('x')).stamp, (await stamp('y')).stamp];
    expect((await stamp('x')).stamp).toBe(x);
    expect(await readAll(store, ['x'], ['y', 'z'])).toEqual([y, null, null]);

    await store.evict(['x']);
    expect(await notices()).toEqual([{ type: 'evicted', name: 'x' }]);
    expect(await readAll(store, [], ['x', 'y'])).toEqual([null, y]);
    expect((await stamp('x')).stamp).not.toBe(x);
  });

  test('a stamp is never kept for less than it was promised', async () => {
    const first = await stamp('x');
    await Promise.all([stamp('x', 20), stamp('brief', 20)]);
    await until(async () => (await readAll(store, [], ['brief']))[0] === null);
    expect(await readAll(store, [], ['x'])).toEqual([first.stamp]);
  });

  test('the ledger tells the evictions before a claim from those after it', async () => {
    await store.evict(['before']);
    const { epoch, position } = await mark();
    await store.evict(['after']);

    const replies = await Promise.all(['before', 'after', 'never'].map((each) => stamp(each)));
    expect(replies.map(({ since }) => since.epoch)).toEqual([epoch, epoch, epoch]);
    expect(replies.map(({ since }) => since.position > position)).toEqual([false, true, false]);
    expect(replies.map(({ evictedAgo }) => evictedAgo < Infinity)).toEqual([true, true, false]);
  });

  test('past its cap the ledger speaks for no earlier load, and any name may be evicted', async () => {
    const evictMany = (stem: string, length: number) =>
      store.evict(Array.from({ length }, (_, index) => `${stem}:${index}`));
    const early = await mark();
    await evictMany('within', MAX_NOTES);
    const within = await stamp('x');
    expect([within.since.position > early.position, within.evictedAgo]).toEqual([false, Infinity]);

    await evictMany('past', 1_500);
    const [late, { since, evictedAgo }] = [await mark(), await stamp('x')];
    expect(since.position).toBeGreaterThan(early.position);
    expect(since.position).toBeLessThan(late.position);
    expect(evictedAgo).toBeLessThan(Infinity);
  });

  test('clear begins a new ledger, which knows of no eviction', async () => {
    await store.evict(['x']);
    const { epoch } = await mark();
    await store.clear();
    const { since, evictedAgo } = await stamp('x');
    expect([since.epoch === epoch, evictedAgo]).toEqual([false, Infinity]);
  });
});
