import { describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { gate, track } from '../support/async.js';
import { advance, settle, useFakeClock } from '../support/clock.js';
import { Database, range } from '../support/database.js';
import { keyOf, SHAPES, type Shape, startShop } from '../support/shop.js';

useFakeClock();

const GONE = new Error('The client has gone.');

/** The only slot is taken by a load of id 1, until `slow` opens. */
async function startBusy(shape: Shape, policy = {}) {
  const shop = await startShop(shape, { maxBatch: 1, ...policy }, { maxConcurrentLoads: 1 });
  const slow = gate();
  shop.db.during = slow.pass;
  /** In a tick of its own, so that it shares no batch. */
  const ask = async (id: number, signal?: AbortSignal) => {
    const call = track(shop.find(id, signal));
    await settle();
    return call;
  };
  await ask(1);
  const drain = async () => (slow.open(), await settle(200), shop.db.queries.flat().slice(1));
  return { ...shop, slow, ask, drain };
}

describe.each(SHAPES)('the queue for slots, on a method for %s', (shape) => {
  it('serves the oldest first while none has waited two seconds', async () => {
    const { ask, drain } = await startBusy(shape);
    for (const id of [2, 3, 4]) await ask(id);
    await advance(2_000);
    expect(await drain()).toEqual([2, 3, 4]);
  });

  it('then serves the newest first, answers everyone, and goes back to order', async () => {
    const { ask, drain, db, counts } = await startBusy(shape);
    const calls = [await ask(2), await ask(3)];
    await advance(2_001);
    calls.push(await ask(4), await ask(5));
    expect(await drain()).toEqual([5, 4, 3, 2]);
    expect(calls.map(({ value }) => value!.id)).toEqual([2, 3, 4, 5]);
    expect(counts()).toMatchObject({ waits: 4, errors: 0 });

    const slow = gate();
    db.during = slow.pass;
    for (const id of range(6, 3)) await ask(id);
    slow.open();
    expect((await drain()).slice(4)).toEqual([6, 7, 8]);
  });

  it('counts a key as new when a new call asks for it', async () => {
    const { ask, drain } = await startBusy(shape);
    for (const id of [2, 3, 4]) await ask(id);
    await advance(2_001);
    await ask(3);
    expect(await drain()).toEqual([3, 4, 2]);
  });
});

describe('ten times the capacity for 15 s, then a fifth of it', () => {
  it('keeps the slot busy, and answers every new miss within a second', async () => {
    const { find, db } = await startShop('one id', {}, { maxConcurrentLoads: 1 });
    db.during = () => new Promise((resolve) => setTimeout(resolve, 250));
    for (let step = 0; step < 60; step++) {
      for (const id of range(100 + step * 10, 10)) track(find(id));
      await advance(250);
    }
    expect(db.queries).toHaveLength(61);

    for (const id of [1, 2, 3]) {
      const call = track(find(id));
      await advance(1_000, 250);
      expect(call).toMatchObject({ value: { id } });
      await advance(250);
    }
  });
});

describe('a batch that gets its slot under overload', () => {
  it('fills up with the newest ids', async () => {
    const { ask, drain, db } = await startBusy('a batch', { maxBatch: 3 });
    for (const id of [2, 3, 4]) await ask(id);
    await advance(2_001);
    for (const id of [5, 6, 7]) await ask(id);
    await drain();
    // 6 and 7 have no row, which a query of their own confirms.
    expect(db.queries).toEqual([[1], [5, 6, 7], [6, 7], [2, 3, 4]]);
  });
});

describe.each(SHAPES)('signalOf, on a method for %s', (shape) => {
  const policy = { signalOf: (_id: unknown, signal?: AbortSignal) => signal };

  it('ends the wait with the reason, and takes the load out of the queue', async () => {
    const { ask, drain, counts, logs } = await startBusy(shape, {
      ...policy,
      fallback: () => null,
    });
    const client = new AbortController();
    const calls = [await ask(2, client.signal), await ask(3)];
    client.abort(GONE);
    await settle();
    expect(calls).toEqual([{ error: GONE }, {}]);
    expect(await drain()).toEqual([3]);
    expect([counts().errors, counts().fallbacks, logs]).toEqual([0, 0, []]);
  });

  it('keeps the load for another call of the key, and does not send it to the back', async () => {
    const { ask, drain } = await startBusy(shape, policy);
    const client = new AbortController();
    const calls = [await ask(2, client.signal), await ask(2), await ask(3)];
    for (const id of [4, 5]) await ask(id);
    client.abort(GONE);
    await settle();
    // Its turn comes, and it must then be asked for again with the other call's arguments.
    expect(await drain()).toEqual([3, 2, 4, 5]);
    expect(calls).toMatchObject([{ error: GONE }, { value: { id: 2 } }, { value: { id: 3 } }]);
  });

  it('lets a load that has begun end, and stores it', async () => {
    const { find, db } = await startShop(shape, policy);
    const [client, slow] = [new AbortController(), gate()];
    db.during = slow.pass;
    const call = track(find(1, client.signal));
    await slow.reached;
    client.abort(GONE);
    await settle();
    expect(call).toEqual({ error: GONE });
    slow.open();
    await settle();
    expect([await find(1), db.queries]).toEqual([{ id: 1, price: 10 }, [[1]]]);
  });

  it('loads again for the others if the abort fails the load', async () => {
    const { find, db } = await startShop(shape, policy);
    const [client, slow] = [new AbortController(), gate()];
    db.during = slow.pass;
    const calls = [track(find(1, client.signal)), track(find(1))];
    await slow.reached;
    db.during = () => {};
    client.abort(GONE);
    slow.fail(new Error('The query was cancelled.'));
    await settle();
    expect(calls).toEqual([{ error: GONE }, { value: { id: 1, price: 10 } }]);
  });

  it('starts no load for a signal that has aborted, but still gives a hit', async () => {
    const { find, db } = await startShop(shape, policy, { maxConcurrentLoads: 1 });
    await expect(find(1, AbortSignal.abort(GONE))).rejects.toBe(GONE);
    await settle();
    expect(db.queries).toEqual([]);
    await find(1);
    expect(await find(1, AbortSignal.abort(GONE))).toMatchObject({ id: 1 });
  });

  it('does not let a caller that has gone stop the refresh that it set off', async () => {
    const { find, db } = await startShop(shape, { ...policy, strategy: 'logical-expire' });
    await find(1);
    await advance(61_000, 61_000);
    await find(1, AbortSignal.abort(GONE));
    await settle();
    expect(db.queries).toEqual([[1], [1]]);
  });

  it('does not hand the abort that failed a refresh to a call that waits for it', async () => {
    const { find, db } = await startShop(shape, {
      signalOf: () => signal,
      strategy: 'logical-expire',
      staleTtl: '10s',
    });
    const [client, slow] = [new AbortController(), gate()];
    let signal: AbortSignal | undefined;
    await find(1);
    await advance(61_000, 61_000);
    [db.during, signal] = [slow.pass, client.signal];
    await find(1);
    await slow.reached;
    [db.during, signal] = [() => {}, undefined];
    await advance(10_000);
    const waiting = track(find(1));
    await settle();
    client.abort(GONE);
    slow.fail(GONE);
    await settle();
    expect(waiting).toEqual({ value: { id: 1, price: 10 } });
  });

  it('must give a signal', async () => {
    const { find } = await startShop(shape, { signalOf: () => new AbortController() as never });
    await expect(find(1)).rejects.toThrow('`signalOf()` must be an AbortSignal');
  });
});

describe.each(SHAPES)('scopes in the queue, on a method for %s', (shape) => {
  /** Each id is asked for in the scope of its first digit. */
  async function start() {
    const tenant = new AsyncLocalStorage<string>();
    const options = { maxConcurrentLoads: 1, scope: () => tenant.getStore() };
    const { find, db } = await startShop(shape, { maxBatch: 1 }, options, Database.withEveryId());
    const slow = db.holdNext();
    const ask = async (...ids: number[]) => {
      for (const id of ids) await (track(tenant.run(String(id)[0]!, find, id)), settle());
    };
    await ask(9);
    const drain = async () => (slow.open(), await settle(200), db.queries.flat().slice(1));
    return { ask, drain };
  }

  it('take turns, each with its oldest call', async () => {
    const { ask, drain } = await start();
    await ask(11, 12, 13, 21, 22, 31);
    expect(await drain()).toEqual([11, 21, 31, 12, 22, 13]);
  });

  it('still take turns under overload, and the newest scope goes first', async () => {
    const { ask, drain } = await start();
    await ask(11, 12, 21, 22);
    await advance(3_000);
    await ask(31, 32);
    expect(await drain()).toEqual([31, 22, 12, 32, 21, 11]);
  });
});

it('a call that a full queue turns away gets its stale value, or else its fallback', async () => {
  // Unknown ids have the shortest queue, of 1,000.
  const knownIds = { all: () => [1], unknownPerSecond: 2_000 };
  const fallback = (error: any) => error.message;
  const policy = { knownIds, fallback, staleIfError: true };
  const { find, db, cache } = await startShop('one id', policy, { maxConcurrentLoads: 1 });
  await cache.getOrLoad(keyOf(7), async () => ({ id: 7, price: 'old' }), {
    ttl: '1s',
    staleIfError: true,
  });
  await advance(1_000);
  const slow = gate();
  db.during = slow.pass;
  const queued = [find(1)];
  await settle();
  queued.push(...range(100, 1_000).map((id) => find(id)));
  await settle();

  const turnedAway = [find(7), find(8)].map(track);
  await settle();
  expect(turnedAway.map(({ value }) => value)).toEqual([
    { id: 7, price: 'old' },
    'The queue for load slots is full.',
  ]);
  slow.open();
  await Promise.all(queued);
});
