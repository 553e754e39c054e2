import { expect, it } from '@jest/globals';
import { CacheLoadTimeoutError, CacheWaitTimeoutError } from 'nestjs-cache-guard';
import { firstValueFrom, type Subject } from 'rxjs';
import { Core } from '../../lib/core/core.js';
import { Store } from '../../lib/store/store.interface.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { HOUR, onBothStores, origin } from './harness.js';

const logical = { strategy: 'logical-expire' } as const;

onBothStores('maxConcurrentLoads', (start) => {
  const withOneSlot = () => start({ maxConcurrentLoads: 1, defaults: { ttl: HOUR } });

  /** An app whose only slot is taken until `free` is called. `read` notes its loads in `order`. */
  async function withSlotTaken() {
    const app = await withOneSlot();
    const query = gate();
    const blocker = app.cache.getOrLoad('blocker', query.pass);
    await query.reached;
    const order: string[] = [];
    const read = (key: string, policy = {}) =>
      app.cache.getOrLoad(key, async () => (order.push(key), 'loaded'), policy);
    return { ...app, order, read, free: () => (query.open(), blocker) };
  }

  it('runs that many loads at once and no more, and each key once', async () => {
    const { cache } = await start({ maxConcurrentLoads: 5, defaults: { ttl: HOUR } });
    let [running, peak] = [0, 0];
    const load = async (key: number) => {
      peak = Math.max(peak, ++running);
      await Promise.all([until(() => peak >= 5), sleep(2)]);
      running--;
      return key;
    };
    const keys = Array.from({ length: 400 }, (_, call) => call % 200);
    const values = keys.map((key) => cache.getOrLoad(`${key}`, () => load(key)));
    expect(await Promise.all(values)).toEqual(keys);
    expect([peak, cache.stats().loads]).toEqual([5, 200]);
  });

  it('serves waiting callers in the order in which they came', async () => {
    const { read, order, free, waiting } = await withSlotTaken();
    const keys = ['d', 'a', 'e', 'c', 'b'];
    const calls = [];
    for (const key of keys) await waiting(calls.push(read(key)));
    await Promise.all([free(), ...calls]);
    expect(order).toEqual(keys);
  });

  it('does not hold up hits or stale values', async () => {
    const { cache, read, free } = await withSlotTaken();
    await times(2, (key) => cache.set(`${key}`, 'stored', logical));
    await cache.expire('1');
    expect(await times(2, (key) => read(`${key}`, logical))).toEqual(['stored', 'stored']);
    await free();
  });

  it('lets callers go before a refresh that came first', async () => {
    const { cache, read, order, free, waiting, stored } = await withSlotTaken();
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);
    const calls = [read('a'), read('b')];
    await waiting(2);

    await Promise.all([free(), ...calls, stored('stale', 'loaded')]);
    expect(order).toEqual(['a', 'b', 'stale']);
  });

  it('keeps a queued refresh when the notice of its own expiry comes late', async () => {
    const { cache, module, read, free, stored } = await withSlotTaken();
    const notices = module.get(Store).notices$ as Subject<unknown>;
    await cache.set('stale', 'old', logical);
    const notice = firstValueFrom(notices);
    await cache.expire('stale');
    await read('stale', logical);
    // Notices have a connection of their own, so a read's reply can overtake one.
    notices.next(await notice);

    await Promise.all([free(), stored('stale', 'loaded')]);
    expect(cache.stats().loads).toBe(2);
  });

  it('takes a refresh out of the queue when its key gets a new value', async () => {
    const { cache, module, read, order, free } = await withSlotTaken();
    const queued = () => module.get(Core)['slots']['queued'];
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);
    await until(() => queued() === 1);

    await cache.set('stale', 'new', logical);
    await until(() => queued() === 0);
    await free();
    expect([await read('stale', logical), order]).toEqual(['new', []]);
  });

  it("does not put a caller at the back because its key's refresh is there", async () => {
    const { cache, read, order, free, waiting } = await withSlotTaken();
    await cache.set('stale', 'old', logical);
    await cache.expire('stale');
    await read('stale', logical);
    const calls = [read('stale'), read('later')];
    await waiting(2);

    await Promise.all([free(), ...calls]);
    expect(order).toEqual(['stale', 'later']);
  });

  it.each([0, 30])('gives stale, fallback or 503 after a waitTimeout of %d', async (timeout) => {
    const { cache, read, order, free } = await withSlotTaken();
    const policy = { waitTimeout: timeout, staleIfError: true };
    const withFallback = { ...policy, fallback: () => 'fallback' };
    await cache.set('stale', 'old', policy);
    await cache.expire('stale');

    expect(await read('stale', withFallback)).toBe('old');
    expect(await read('cold', withFallback)).toBe('fallback');
    const error = await rejection(read('cold', policy));
    expect(error).toBeInstanceOf(CacheWaitTimeoutError);
    expect([error.getStatus(), error.key]).toEqual([503, 'cold']);
    expect(error.message).toContain('load slot');

    await free();
    await read('next');
    expect(order).toEqual(['next']);
  });

  it('with a waitTimeout of 0, loads whenever a slot is free', async () => {
    const { cache } = await withOneSlot();
    for (let key = 0; key < 20; key++) {
      expect(await cache.getOrLoad(`${key}`, async () => key, { waitTimeout: 0 })).toBe(key);
    }
    expect(cache.stats().waits).toBe(0);
  });

  it('keeps the place of a caller when the first caller of its key gives up', async () => {
    const { read, order, free } = await withSlotTaken();
    const impatient = rejection(read('shared', { waitTimeout: 20 }));
    const calls = [read('shared'), read('later')];
    expect(await impatient).toBeInstanceOf(CacheWaitTimeoutError);
    await Promise.all([free(), ...calls]);
    expect(order).toEqual(['shared', 'later']);
  });

  it('turns callers away at once past 50,000 waiting keys', async () => {
    const { cache, module, read, free, waiting } = await withSlotTaken();
    const patient = { waitTimeout: Infinity };
    await cache.set('stale', 'old', { staleIfError: true });
    await cache.expire('stale');
    // Bare requests stand in for all but the last: that many real calls take seconds under jest.
    const slots = module.get(Core)['slots'];
    const requests = Array.from({ length: 49_999 }, () => ({
      priority: 'caller' as const,
      scope: null,
      isReturning: true,
      granted() {},
      delayed() {},
      dropped() {},
    }));
    for (const request of requests) slots.request(request);
    const last = read('last', patient);
    await waiting(1);

    expect(await read('stale', { ...patient, staleIfError: true })).toBe('old');
    expect(await read('cold', { ...patient, fallback: () => 'fallback' })).toBe('fallback');
    const error = await rejection(read('cold', patient));
    expect([error.getStatus(), error.message]).toEqual([503, expect.stringContaining('is full')]);

    for (const request of requests) slots.withdraw(request);
    await free();
    expect(await last).toBe('loaded');
  });

  it('drops refreshes past 1,000 waiting ones, and still serves their stale values', async () => {
    const { cache, read, order, free, skip, eventsOf } = await withSlotTaken();
    await times(1_010, (key) => cache.set(`${key}`, 'old', logical));
    skip(HOUR);
    const values = await times(1_010, (key) => read(`${key}`, logical));
    expect(new Set(values)).toEqual(new Set(['old']));
    expect(eventsOf('error').map(({ phase }) => phase)).toEqual(Array(10).fill('refresh'));

    await free();
    // On one slot that is 3,000 round trips in a row, which a busy machine makes slow.
    await until(() => order.length === 1_000, 150_000);
  }, 180_000);

  it('gets its slot back from a load that fails, or runs past loadTimeout', async () => {
    const { cache } = await withOneSlot();
    const query = gate();
    const failed = rejection(cache.getOrLoad('failed', origin(new Error('Down')).load));
    const hung = rejection(cache.getOrLoad('hung', query.pass, { loadTimeout: 30 }));
    expect(await cache.getOrLoad('next', async () => 'loaded')).toBe('loaded');
    expect([(await failed).message, await hung]).toEqual([
      'Down',
      expect.any(CacheLoadTimeoutError),
    ]);

    // Its late end must not give the slot back a second time.
    query.open();
    const [first, second] = [gate(), gate()];
    const holder = cache.getOrLoad('first', first.pass);
    await first.reached;
    await rejection(cache.getOrLoad('second', second.pass, { waitTimeout: 0 }));
    first.open();
    await holder;
  });

  it('runs nested loads on the one slot, in depth and side by side', async () => {
    const { cache } = await withOneSlot();
    const leaves = gate();
    const tree = (key: string): Promise<number> =>
      cache.getOrLoad(key, async () => {
        if (key.length === 3) return leaves.pass().then(() => 1);
        const [left, right] = await times(2, (side) => tree(`${key}${side}`));
        return left! + right!;
      });
    const root = tree('r');
    await until(() => leaves.arrivals === 4);
    leaves.open();
    expect(await root).toBe(4);
  });

  it('runs a nested load whose key another caller has already queued', async () => {
    const { cache, waiting } = await withOneSlot();
    const [query, child] = [gate(), origin('child')];
    const parent = cache.getOrLoad('parent', async () => {
      await query.pass();
      return cache.getOrLoad('child', child.load, { waitTimeout: '10s' });
    });
    await query.reached;
    const other = cache.getOrLoad('child', child.load);
    await waiting(1);

    query.open();
    expect([await parent, await other, child.loads]).toEqual(['child', 'child', 1]);
  });

  it('keeps the slot for a nested load that outlives its parent', async () => {
    const { cache } = await withOneSlot();
    const query = gate();
    let child!: Promise<void>;
    await cache.getOrLoad('parent', async () => {
      child = cache.getOrLoad('child', query.pass);
      await query.reached;
    });
    const other = () => cache.getOrLoad('other', async () => 'loaded', { waitTimeout: 0 });
    expect(await rejection(other())).toBeInstanceOf(CacheWaitTimeoutError);
    query.open();
    await child;
    expect(await other()).toBe('loaded');
  });

  it("does not lend a load's slot to a refresh that it sets off", async () => {
    const { cache, stored } = await withOneSlot();
    const child = origin('new');
    await cache.set('child', 'old', logical);
    await cache.expire('child');
    const loadsMeanwhile = await cache.getOrLoad('parent', async () => {
      await cache.getOrLoad('child', child.load, logical);
      await cache.getOrLoad('sibling', async () => 'loaded');
      return child.loads;
    });
    expect(loadsMeanwhile).toBe(0);
    await stored('child', 'new');
  });
});
