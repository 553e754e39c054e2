import { expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import type { CachePolicy } from 'nestjs-cache-guard';
import { CacheConfigError } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { rejection, times, until } from '../support/async.js';
import { HOUR, MINUTE, SECOND, startAging } from '../support/clock.js';
import { Origin } from '../support/database.js';
import { onEachStore, server, startCache, useRedis } from '../support/stores.js';

useRedis();

onEachStore('jitter', startAging, (start) => {
  it.each([
    [undefined, 0.1],
    [0.5, 0.5],
    [1, 1],
  ])('of %s spreads expiries over the last %s of ttl', async (jitter, share) => {
    const { cache, lives } = await start();
    await times(300, (key) => cache.getOrLoad(`${key}`, async () => key, { ttl: HOUR, jitter }));

    const fifths = lives().map((life) => Math.floor((5 * (HOUR - life)) / (HOUR * share)));
    expect(new Set(fifths)).toEqual(new Set([0, 1, 2, 3, 4]));
  });

  it('spreads a warm-up and empty results too', async () => {
    const { cache, lives } = await start({ defaults: { ttl: HOUR, emptyTtl: HOUR } });
    await times(50, (key) => cache.set(`warm-${key}`, key));
    await times(50, (key) => cache.getOrLoad(`empty-${key}`, async () => null));

    expect(new Set(lives()).size).toBeGreaterThan(90);
    expect(Math.max(...lives())).toBeLessThanOrEqual(HOUR);
  });

  it('of 0 leaves ttl as it is', async () => {
    const { cache, lives } = await start();
    await times(20, (key) => cache.getOrLoad(`${key}`, async () => key, { ttl: HOUR, jitter: 0 }));
    expect(new Set(lives())).toEqual(new Set([HOUR]));
  });
});

onEachStore('ttl as a function', startAging, (start) => {
  it('gives each value its own life', async () => {
    const { cache, lives, skip } = await start({ defaults: { jitter: 0 } });
    const [sale, archive] = [new Origin<string>('on sale'), new Origin<string>('archived')];
    const ttl = (value: string) => (value === 'on sale' ? '1m' : HOUR);
    const readBoth = async () => {
      await cache.getOrLoad('sale', sale.load, { ttl });
      await cache.getOrLoad('archive', archive.load, { ttl });
    };

    await readBoth();
    expect(lives()).toEqual([MINUTE, HOUR]);
    skip(MINUTE);
    await readBoth();
    expect([sale.loads, archive.loads]).toEqual([2, 1]);
  });

  it('never sees an empty result', async () => {
    const { cache, lives } = await start({ defaults: { jitter: 0 } });
    const seen: unknown[] = [];
    const ttl = (value: unknown) => (seen.push(value), HOUR);
    for (const value of [null, undefined, 0]) {
      await cache.getOrLoad(`${value}`, async () => value, { ttl });
    }
    expect(seen).toEqual([0]);
    expect(lives()).toEqual([30_000, 30_000, HOUR]);
  });

  it.each([
    ['throws', () => JSON.parse('{') as number, SyntaxError],
    ['gives a negative time', () => -5, CacheConfigError],
  ])('that %s is reported, and each caller gets a copy, unstored', async (_, ttl, kind) => {
    const { cache, eventsOf } = await start();
    const db = new Origin<object>({ id: 1 });
    const [first, second] = await times(2, () => cache.getOrLoad('key', db.load, { ttl }));

    expect([first, second, db.loads]).toEqual([{ id: 1 }, { id: 1 }, 1]);
    expect(first).not.toBe(second);
    expect(await cache.peek('key')).toBeUndefined();
    expect(eventsOf('error').map(({ error }) => error)).toEqual([expect.any(kind)]);
    expect(await rejection(cache.set('key', { id: 1 }, { ttl }))).toBeInstanceOf(kind);
  });
});

onEachStore('a result that is not stored', startAging, (start) => {
  const ttl = (value: string) => (value.startsWith('draft') ? 0 : HOUR);

  it('is shared by the callers of its load, and by no later call', async () => {
    const { cache } = await start({ defaults: { ttl } });
    const db = new Origin<string>('draft');
    expect(await times(3, () => cache.getOrLoad('key', db.load))).toEqual(Array(3).fill('draft'));
    expect(db.loads).toBe(1);

    db.answer = 'draft 2';
    expect(await cache.getOrLoad('key', db.load)).toBe('draft 2');
    expect(await cache.peek('key')).toBeUndefined();
  });

  it('does not keep the next result from being stored', async () => {
    const { cache } = await start({ defaults: { ttl } });
    await times(2, () => cache.getOrLoad('key', async () => 'draft'));
    await cache.getOrLoad('key', async () => 'draft');

    const db = new Origin<string>('final');
    await cache.getOrLoad('key', db.load);
    expect([await cache.getOrLoad('key', db.load), db.loads]).toEqual(['final', 1]);
  });

  it('ends the stale value that it refreshed', async () => {
    const { cache } = await start({ defaults: { ttl, strategy: 'logical-expire' } });
    await cache.set('key', 'old');
    await cache.expire('key');

    expect(await cache.getOrLoad('key', async () => 'draft')).toBe('old');
    await until(async () => !(await cache.peek('key')));
    expect(await cache.getOrLoad('key', async () => 'draft 2')).toBe('draft 2');
  });
});

it('reports a value that is larger than the in-process store, and gives each caller a copy', async () => {
  const options = { memory: { maxBytes: 10_000 }, defaults: { ttl: HOUR } };
  const { cache, eventsOf } = await startApp({ redis: 'in-process', ...options });
  const db = new Origin<object>({ text: 'x'.repeat(10_000) });
  const [first, second] = await times(2, () => cache.getOrLoad('key', db.load));

  expect([first, second]).toEqual([db.answer, db.answer]);
  expect(first).not.toBe(second);
  expect(eventsOf('error')).toMatchObject([{ phase: 'encode' }]);
  expect((await rejection(cache.set('key', db.answer))).message).toContain('memory.maxBytes');
});

const defaults = { ttl: HOUR, jitter: 0 };
const EMPTIES = [
  ['null', null],
  ['undefined', undefined],
  ['a NotFoundException', new NotFoundException('No such product')],
] as const;

const valueOrError = (call: Promise<unknown>) => call.catch((error: unknown) => error);

onEachStore('an empty result', startAging, (start) => {
  it.each(EMPTIES)('of %s is kept for emptyTtl, not for ttl', async (_, empty) => {
    const { cache, skip } = await start({ defaults: { ...defaults, emptyTtl: '5m' } });
    const db = new Origin(empty);
    const read = () => valueOrError(cache.getOrLoad('key', db.load));

    expect(await read()).toBe(empty);
    db.answer = 'created';
    skip(4 * MINUTE);
    expect([await read(), db.loads]).toEqual([empty, 1]);
    skip(MINUTE);
    expect(await read()).toBe('created');
  });

  it.each([[[]], [0], [''], [false], [{}]])('is not %j, which is kept for ttl', async (value) => {
    const { cache, lives } = await start({ defaults });
    const db = new Origin(value);
    await cache.getOrLoad('key', db.load);
    expect([await cache.getOrLoad('key', db.load), db.loads, lives()]).toEqual([value, 1, [HOUR]]);
  });

  it('lives 30 s by default, or a fixed ttl if that is less', async () => {
    const { cache, lives } = await start({ defaults });
    await cache.getOrLoad('long', async () => null);
    await cache.getOrLoad('short', async () => null, { ttl: '10s' });
    expect(lives()).toEqual([30 * SECOND, 10 * SECOND]);
  });

  it.each(EMPTIES)('of %s is not cached with an emptyTtl of 0', async (_, empty) => {
    const { cache } = await start({ defaults: { ...defaults, emptyTtl: 0 } });
    const db = new Origin(empty);
    expect(await valueOrError(cache.getOrLoad('key', db.load))).toBe(empty);
    db.answer = 'created';
    expect(await cache.getOrLoad('key', db.load)).toBe('created');
  });

  it.each([[undefined], ['No such product'], [['a', 'b']], [{ code: 7, since: new Date(0) }]])(
    'throws NotFoundException(%j) again with the same response',
    async (response) => {
      const { cache } = await start({ defaults });
      const db = new Origin(new NotFoundException(response));
      const onMiss = await rejection(cache.getOrLoad('key', db.load));
      const onHit = await rejection(cache.getOrLoad('key', db.load));

      expect(db.loads).toBe(1);
      expect(onHit).toBeInstanceOf(NotFoundException);
      expect([onHit.message, onHit.getResponse()]).toEqual([onMiss.message, onMiss.getResponse()]);
    },
  );

  it('keeps the errorCode of a NotFoundException', async () => {
    const { cache } = await start({ defaults });
    const db = new Origin(new NotFoundException('No such product', { errorCode: 'NO_PRODUCT' }));
    const onMiss = await rejection(cache.getOrLoad('key', db.load));
    const onHit = await rejection(cache.getOrLoad('key', db.load));
    expect([db.loads, onHit.errorCode]).toEqual([1, 'NO_PRODUCT']);
    expect(onHit.getResponse()).toEqual(onMiss.getResponse());
  });

  it('is not a subclass of NotFoundException, which a hit could not throw', async () => {
    class NoSuchProduct extends NotFoundException {}
    const { cache } = await start({ defaults });
    const db = new Origin(new NoSuchProduct());
    expect(await rejection(cache.getOrLoad('key', db.load))).toBeInstanceOf(NoSuchProduct);
    expect(await rejection(cache.getOrLoad('key', db.load))).toBeInstanceOf(NoSuchProduct);
    expect(db.loads).toBe(2);
  });

  const SERVING_STALE: CachePolicy[] = [{ strategy: 'logical-expire' }, { staleIfError: true }];
  it.each(SERVING_STALE)('is never served stale under %j', async (policy) => {
    const { cache, skip } = await start({ defaults: { ...defaults, ...policy } });
    const outage = new Error('The database is down');
    for (const [key, empty] of EMPTIES) {
      await valueOrError(cache.getOrLoad(key, new Origin(empty).load));
      skip(30 * SECOND);
      expect(await rejection(cache.getOrLoad(key, new Origin(outage).load))).toBe(outage);
    }
  });

  it.each(EMPTIES)('of %s replaces the stale value of a deleted row', async (_, empty) => {
    const { cache, skip } = await start({ defaults: { ...defaults, strategy: 'logical-expire' } });
    const db = new Origin('row');
    const read = () => valueOrError(cache.getOrLoad('key', db.load));
    await read();
    db.answer = empty;
    skip(HOUR);

    expect(await read()).toBe('row');
    await until(async () => (await read()) !== 'row');
    expect([await read(), db.loads]).toEqual([empty, 2]);
  });

  it('is evicted like any other, by key and by tag', async () => {
    const { cache } = await start({ defaults: { ...defaults, tags: (key) => [key] } });
    await times(2, (key) => cache.getOrLoad(`${key}`, async () => null));
    await cache.evict('0');
    await cache.evictTags('1');
    expect(await times(2, (key) => cache.getOrLoad(`${key}`, async () => key))).toEqual([0, 1]);
  });
});

it.each([
  ['mutex', {}, 60_000],
  ['logical-expire', { strategy: 'logical-expire' }, 120_000],
  ['a staleTtl', { strategy: 'logical-expire', staleTtl: '1h' }, 3_660_000],
  ['an endless staleTtl', { strategy: 'logical-expire', staleTtl: Infinity }, -1],
] as const)('the physical expiry fits %s', async (_, policy, expected) => {
  const namespace = uniqueNamespace();
  const { cache } = await startCache({ namespace, defaults: { ttl: '1m' } });
  await cache.getOrLoad('k', async () => 1, { ...policy, jitter: 0 });
  const timeLeft = await server.admin.pttl(`${namespace}:{k}:entry`);
  expect(timeLeft).toBeLessThanOrEqual(expected + 1);
  expect(timeLeft).toBeGreaterThanOrEqual(Math.max(-1, expected - 30_000));
});
