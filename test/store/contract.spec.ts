import { describe, expect, test } from '@jest/globals';
import { parseEnvelope, writeIdOf } from '../../lib/values/envelope.serializer.js';
import { ANSWERED, FAILED, TOKEN_PREFIX_LENGTH } from '../../lib/store/load-store.interface.js';
import type { ClaimRequest, Step, Hold } from '../../lib/store/load-store.interface.js';
import { nameOfKey } from '../../lib/runtime/store-name.js';
import { readAll } from '../../lib/store/store.interface.js';
import type { Notice, Store } from '../../lib/store/store.interface.js';
import { until } from '../support/async.js';
import { STORES, useStore } from './each-store.js';
import { claimRequest, envelope, evict, LONG, renew, YEAR_2100 } from './stores.js';

describe.each(STORES)('the %s store', (name) => {
  let store: Store;
  let notices: () => Promise<Notice[]>;

  useStore(name, (opened) => ({ store, notices } = opened));

  const read = async (id = 'a') => (await readAll(store, [id]))[0];
  const set = (id = 'a', keepFor = LONG) => store.set(id, { text: envelope(), keepFor });
  const claim = async (request: Partial<ClaimRequest> = {}) =>
    (await store.loads.claim([claimRequest(request)]))[0]!;
  /** Another process says that it waits. */
  const watch = (awaited: ClaimRequest['awaited'] = []) =>
    claim({ mode: 'watch', process: 'q', awaited });
  const commit = async (hold: Hold, step: Step) =>
    (await store.loads.commit([{ hold, process: 'p', step }]))[0];
  const write = (hold: Hold) =>
    commit(hold, { action: 'write', text: envelope(hold.token), keepFor: LONG });

  async function win(request: Partial<ClaimRequest> = {}) {
    const reply = await claim({ seen: writeIdOf(await read(request.id)), ...request });
    if (reply.status !== 'won') throw new Error(`The claim was ${reply.status}.`);
    return reply.hold;
  }

  async function lapse(hold: Hold) {
    await renew(store, [hold], 1);
    const seen = writeIdOf(await read());
    await until(async () => (await claim({ mode: 'watch', seen })).status === 'free');
  }

  describe('a claim', () => {
    test('has one winner, and names it to the others', async () => {
      const { token } = await win();
      expect(await claim()).toMatchObject({ status: 'busy', running: [token] });
      expect(await claim({ mode: 'look' })).toMatchObject({ running: [token] });
    });

    test('that is sent twice wins once', async () => {
      const request = claimRequest({});
      const hold = await win(request);
      expect(await win(request)).toEqual(hold);
      expect(await watch()).toMatchObject({ running: [hold.token] });
    });

    test('that is sent again after its load has ended does not revive the token', async () => {
      const request = claimRequest({});
      const hold = await win(request);
      await commit(hold, { action: 'release' });
      await evict(store, ['a']);
      await win(request);
      expect(await write(hold)).toBe('fenced');
    });

    test('double-checks the entry, unless that is marked as expired', async () => {
      await set();
      expect(await claim()).toEqual({ status: 'changed' });
      await evict(store, ['a'], 'expire');
      expect(await claim()).toMatchObject({ status: 'won' });
    });

    test('of a cold key writes no entry', async () => {
      await win();
      expect(await read()).toBeNull();
    });

    test('waits while two evicted loads run, unless it is uncounted', async () => {
      const first = await win();
      await evict(store, ['a']);
      const second = await win();
      await evict(store, ['a']);
      const crowded = { status: 'crowded', running: [first.token, second.token] };
      for (const mode of ['lock', 'refresh', 'unlocked', 'watch'] as const) {
        expect(await claim({ mode })).toMatchObject(crowded);
      }
      await win({ mode: 'uncounted' });
      await write(first);
      await win();
    });

    test('that is unlocked runs beside the holder, and counts', async () => {
      const holder = await win();
      const beside = await win({ mode: 'unlocked' });
      expect(await claim({ mode: 'unlocked' })).toMatchObject({ status: 'crowded' });
      await commit(beside, { action: 'release' });
      expect(await claim()).toMatchObject({ status: 'busy', running: [holder.token] });
    });

    test('that watches takes nothing', async () => {
      expect(await watch()).toMatchObject({ status: 'free', running: [] });
      expect(await read()).toBeNull();
    });

    test('of a set is answered in order, each key by itself', async () => {
      await win({ id: 'busy' });
      await set('changed');
      const ids = ['busy', ...Array.from({ length: 1_200 }, (_, id) => `${id}`), 'changed'];
      const requests = ids.map((id) => claimRequest({ id }));
      const statuses = (await store.loads.claim(requests)).map(({ status }) => status);
      expect(statuses).toEqual(['busy', ...Array(1_200).fill('won'), 'changed']);
    });
  });

  describe('a commit', () => {
    test('writes, frees the lock and tells those who wait', async () => {
      const hold = await win();
      await watch();
      expect(await write(hold)).toBe('held');
      expect(await notices()).toEqual([{ type: 'released', name: 'a' }]);
      expect(await read()).toBe(envelope(hold.token));
      await win();
    });

    test('that no one waits for tells no one, and leaves nothing', async () => {
      const hold = await win();
      await claim({ mode: 'refresh', process: 'q' });
      await commit(hold, { action: 'release', text: FAILED });
      expect(await notices()).toEqual([]);
      expect(await watch([[hold.token, true]])).toMatchObject({ status: 'free' });
    });

    test("that is sent twice still holds, and leaves the next load's lock alone", async () => {
      const hold = await win();
      await write(hold);
      const next = await win();
      expect(await write(hold)).toBe('held');
      expect(await claim({ seen: hold.token })).toMatchObject({ running: [next.token] });
    });

    describe.each([
      ['evict', () => evict(store, ['a'])],
      ['expire', () => evict(store, ['a'], 'expire')],
      ['an eviction that keeps the entry', () => evict(store, ['a'], 'keep')],
      ['set', () => set()],
      ['clear', () => store.clear()],
    ])('is fenced by %s', (_, invalidate) => {
      test.each([
        ['cold', 'holds'],
        ['cold', 'has lapsed'],
        ['warm', 'holds'],
        ['warm', 'has lapsed'],
      ])('on a %s key whose lease %s', async (key, lease) => {
        if (key === 'warm') await set();
        const hold = await win();
        if (lease === 'has lapsed') await lapse(hold);
        await invalidate();
        const left = await read();
        expect(await renew(store, [hold], LONG)).toEqual(['fenced']);
        expect(await write(hold)).toBe('fenced');
        expect(await read()).toBe(left);
      });
    });

    test('after a lapsed lease stores, and a renewal does not bring the lock back', async () => {
      const hold = await win();
      await lapse(hold);
      expect(await renew(store, [hold], LONG)).toEqual(['held']);
      expect(await watch()).toMatchObject({ status: 'free' });
      expect(await write(hold)).toBe('held');
      expect(await read()).toBe(envelope(hold.token));
    });

    test('after a lapsed lease is fenced by the write of the load that took over', async () => {
      const hold = await win();
      await lapse(hold);
      const next = await win();
      await write(next);
      expect(await write(hold)).toBe('fenced');
      expect(await read()).toBe(envelope(next.token));
    });

    test("under a write id alone leaves a load's lock alone", async () => {
      await set();
      const hold = await win();
      const text = envelope();
      const step = { action: 'write', text, keepFor: LONG } as const;
      expect(await commit({ ...hold, token: '' }, step)).toBe('held');
      expect(await read()).toBe(text);
      expect(await write(hold)).toBe('held');
    });

    test('that is fenced leaves its value for those who may take it', async () => {
      const hold = await win();
      const { token } = hold;
      await watch();
      await evict(store, ['a']);
      await write(hold);
      expect(await watch([[token, false]])).toMatchObject({ status: 'free' });
      expect(await watch([[token, true]])).toEqual({
        status: 'result',
        running: [],
        token,
        text: envelope(token),
      });
    });

    test.each([FAILED, ANSWERED])('leaves "%s" for everyone who waits', async (text) => {
      const hold = await win();
      const { token } = hold;
      await watch();
      await commit(hold, { action: 'release', text });
      const running = [(await win()).token];
      expect(await watch([[token, false]])).toEqual({ status: 'result', token, text, running });
    });

    test('that only unlocks lets another load begin, and still counts', async () => {
      const first = await win();
      await commit(first, { action: 'unlock' });
      await commit(await win(), { action: 'unlock' });
      expect(await claim()).toMatchObject({ status: 'crowded' });
    });

    test('that pauses keeps refreshes away, but not callers', async () => {
      // A busy machine may let a pause end before it is seen.
      await until(async () => {
        await commit(await win(), { action: 'pause' });
        const reply = await claim({ mode: 'refresh' });
        if (reply.status === 'won') await commit(reply.hold, { action: 'release' });
        return reply.status === 'busy';
      });
      await win();
    });

    test('that drops removes the entry, as an eviction', async () => {
      await write(await win());
      await commit(await win(), { action: 'drop' });
      expect(await notices()).toEqual([{ type: 'evicted', name: nameOfKey('a') }]);
      expect(await read()).toBeNull();
    });

    test('frees a claim whose reply was lost, by the start of its token', async () => {
      const token = (await win()).token.slice(0, TOKEN_PREFIX_LENGTH);
      await commit({ id: 'a', token, base: '' }, { action: 'release' });
      expect(await watch()).toMatchObject({ status: 'free', running: [] });
    });
  });

  test('an entry goes at its physical expiry, if it has one', async () => {
    await set('kept', Infinity);
    await set('a', 20);
    await until(async () => (await read()) === null);
    expect(await read('kept')).not.toBeNull();
  });

  test('expire keeps the payload, and creates nothing', async () => {
    await set();
    await evict(store, ['a', 'absent'], 'expire');
    const stale = parseEnvelope((await read())!);
    expect(stale).toMatchObject({ expired: true, payload: parseEnvelope(envelope()).payload });
    expect(stale.expiresAt).toBeLessThan(YEAR_2100);
    expect(await read('absent')).toBeNull();
  });
});
