import { beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { formatEnvelope, parseEnvelope } from '../../lib/envelope/envelope-format.js';
import { Settings } from '../../lib/options/settings.js';
import { randomId } from '../../lib/runtime/random.js';
import { createStore } from '../../lib/store/create-store.js';
import type { LockRef, Notice, Store } from '../../lib/store/store.interface.js';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';

const LONG = 60_000;
const JOB: LockRef = { kind: 'lock', name: 'a' };
const LOAD: LockRef = { kind: 'load', name: 'a' };

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

describe.each(['Redis', 'in-process'])('the %s store', (name) => {
  let store: Store;
  let notices: Notice[];

  beforeEach(async () => {
    const redis = name === 'Redis' ? server.url : name;
    const settings = new Settings({ ...PATIENT, redis, namespace: uniqueNamespace() });
    const observer = { degraded() {}, recovered() {}, fault() {} };
    store = createStore(redis, settings, observer, { subscribe: true });
    onCleanUp(() => store.close());
    await store.open();
    const heard: Notice[] = (notices = []);
    store.notices$.subscribe((notice) => heard.push(notice));
  });

  function entry(keepFor = LONG) {
    const writeId = randomId();
    const loadedAt = Math.floor(store.now());
    const times = { loadedAt, expiresAt: loadedAt + LONG, loadDuration: 1, expired: false };
    const text = formatEnvelope({
      ...times,
      writeId,
      kind: 'value',
      tags: [],
      payload: '["é\\n"]',
    });
    return { action: 'write' as const, announce: false, text, keepFor, writeId };
  }
  const read = (id = 'a') => store.read([id], [])[0]!;
  const claim = (token: string, request = {}) =>
    store.claim('a', { seen: '', token, lease: LONG, background: false, ...request });
  const heard = (type: Notice['type'], about: string) =>
    until(() => notices.some((notice) => notice.type === type && notice.name === about));

  describe('a claim', () => {
    test('has one winner, and names it to the others', async () => {
      expect(await claim('one')).toEqual({ status: 'won' });
      expect(await claim('two')).toMatchObject({ status: 'busy', holder: 'one' });
      expect(await claim('three')).toMatchObject({ status: 'busy', holder: 'one' });
    });

    test('that is sent twice still wins', async () => {
      await claim('one');
      expect(await claim('one')).toEqual({ status: 'won' });
    });

    test('double-checks the entry', async () => {
      const written = entry();
      await store.set('a', written);
      expect(await claim('one')).toEqual({ status: 'changed' });
      expect(await claim('one', { seen: written.writeId })).toEqual({ status: 'won' });
    });

    test('wins once the lease has run out, which fences the first holder', async () => {
      await claim('one', { lease: 20 });
      await until(async () => (await claim('two')).status === 'won');
      expect(await store.commit('a', 'one', entry())).toBe(false);
      expect(await store.extend(LOAD, 'two', 0)).toBe(true);
    });
  });

  describe('a commit', () => {
    test('writes, frees the lock and tells those who wait', async () => {
      const written = entry();
      await claim('one');
      await claim('two');
      expect(await store.commit('a', 'one', written)).toBe(true);
      await heard('released', 'a');
      expect(await read()).toBe(written.text);
      expect(await claim('two', { seen: written.writeId })).toEqual({ status: 'won' });
    });

    test.each([
      ['evict', () => store.evict('a')],
      ['expire', () => store.expire('a')],
      ['set', () => store.set('a', entry())],
      ['clear', () => store.clear()],
    ])('is fenced by %s, under a lock or a write id', async (_, invalidate) => {
      const [old, late] = [entry(), entry()];
      await store.set('a', old);
      await claim('one', { seen: old.writeId });
      await invalidate();
      expect(await store.commit('a', 'one', late)).toBe(false);
      expect(await store.commit('a', old.writeId, late)).toBe(false);
      expect([old.text, late.text]).not.toContain(await read());
    });

    test("under a write id leaves another load's lock alone", async () => {
      const [old, renewed] = [entry(), entry()];
      await store.set('a', old);
      await claim('one', { seen: old.writeId });
      expect(await store.commit('a', old.writeId, renewed)).toBe(true);
      expect(await read()).toBe(renewed.text);
      expect(await store.extend(LOAD, 'one', 0)).toBe(true);
    });

    test('that pauses keeps refreshes away, but not callers', async () => {
      await claim('one');
      await store.commit('a', 'one', { action: 'pause' });
      expect(await claim('two', { background: true })).toMatchObject({ status: 'busy' });
      expect(await claim('three')).toEqual({ status: 'won' });
    });

    test('that drops removes the entry, as an eviction', async () => {
      const old = entry();
      await claim('one');
      await store.commit('a', 'one', old);
      await claim('two', { seen: old.writeId });
      await store.commit('a', 'two', { action: 'drop' });
      await heard('evicted', 'a');
      expect(await read()).toBeNull();
    });
  });

  test('an entry goes at its physical expiry, if it has one', async () => {
    await store.set('kept', entry(Infinity));
    await store.set('a', entry(20));
    await until(async () => (await read()) === null);
    expect(await read('kept')).not.toBeNull();
  });

  test('expire keeps the payload, and creates nothing', async () => {
    const old = entry();
    await store.set('a', old);
    await store.expire('a');
    await store.expire('absent');
    const { payload, expiresAt } = parseEnvelope(old.text);
    const stale = parseEnvelope((await read())!);
    expect(stale).toMatchObject({ expired: true, payload });
    expect(stale.expiresAt).toBeLessThan(expiresAt);
    expect(await read('absent')).toBeNull();
  });

  test('a tag keeps its token until it is evicted, and never gets it back', async () => {
    const tokens = await store.tagTokens(['x', 'y'], LONG);
    expect(await store.tagTokens(['x', 'y'], LONG)).toEqual(tokens);
    expect(await Promise.all(store.read(['x'], ['y', 'z']))).toEqual([null, tokens[1]![1], null]);
    expect(await store.confirmTags(tokens, LONG)).toBe(true);

    await store.evictTag('x');
    expect(notices).toContainEqual({ type: 'tag-evicted', name: 'x' });
    expect(await store.confirmTags(tokens, LONG)).toBe(false);
    expect(await store.read([], ['x'])[0]).toBeNull();
    expect(await store.tagTokens(['x'], LONG)).not.toEqual([tokens[0]]);
  });

  test('a tag is never kept for less than it was promised', async () => {
    const tokens = await store.tagTokens(['x'], LONG);
    await store.tagTokens(['x'], 1);
    await store.confirmTags(tokens, 1);
    await store.tagTokens(['brief'], 20);
    await until(async () => (await store.read([], ['brief'])[0]) === null);
    expect(await store.confirmTags(tokens, 0)).toBe(true);
  });

  describe("a user's lock", () => {
    test('is extended and freed only by its owner', async () => {
      await store.lock(JOB, 'one', LONG);
      expect(await store.lock(JOB, 'two', LONG)).toMatchObject({ status: 'busy' });
      expect(await store.extend(JOB, 'two', LONG)).toBe(false);
      expect(await store.unlock(JOB, 'two')).toBe(false);
      expect(await store.unlock(JOB, 'one')).toBe(true);
      await heard('unlocked', 'a');
    });

    test('is not re-created by a renewal', async () => {
      await store.lock(JOB, 'one', 20);
      await until(async () => !(await store.extend(JOB, 'one', 0)));
      expect(await store.extend(JOB, 'one', LONG)).toBe(false);
      expect(await store.lock(JOB, 'two', LONG)).toEqual({ status: 'won' });
    });

    test('is apart from the entry of its name, and survives clear', async () => {
      await store.lock(JOB, 'one', LONG);
      expect(await claim('two')).toEqual({ status: 'won' });
      await store.evict('a');
      await store.clear();
      expect(await store.extend(JOB, 'one', 0)).toBe(true);
    });
  });

  test('slots are granted up to the limit', async () => {
    const demand = { process: 'p', limit: 3, lease: LONG, using: 0, urgent: 0, lazy: 0 };
    expect(await store.syncSlots({ ...demand, urgent: 1, lazy: 1 })).toBe(2);
    expect(await store.syncSlots({ ...demand, using: 2, urgent: 5 })).toBe(1);
    expect(await store.syncSlots({ ...demand, using: 3, urgent: 4 })).toBe(0);
  });
});
