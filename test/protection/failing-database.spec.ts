import { expect, it } from '@jest/globals';
import { ForbiddenException, HttpException, NotFoundException } from '@nestjs/common';
import { CacheLoadTimeoutError, type CachePolicy, CacheWaitTimeoutError } from 'nestjs-cache-guard';
import { gate, rejection, times, until } from '../support/async.js';
import { HOUR, onBothStores, origin } from './harness.js';

const OUTAGE = new Error('The database is down');
const fail = () => Promise.reject(OUTAGE);
const hang = () => new Promise<never>(() => {});

onBothStores('a failing database', (start) => {
  /** An app whose entry `key` has just expired. */
  async function withExpiredEntry(policy: object) {
    const app = await start({ defaults: { ttl: HOUR, ...policy } });
    await app.cache.set('key', 'old');
    app.skip(HOUR);
    return app;
  }

  it('fails every caller with its own error, on one load, by default', async () => {
    const { cache } = await withExpiredEntry({});
    const errors = await times(20, () => rejection(cache.getOrLoad('key', fail)));
    expect([new Set(errors), cache.stats().loads]).toEqual([new Set([OUTAGE]), 1]);
  });

  it('is masked by staleIfError, until a load succeeds', async () => {
    const { cache, eventsOf, logs } = await withExpiredEntry({ staleIfError: true });
    expect(await times(20, () => cache.getOrLoad('key', fail))).toEqual(Array(20).fill('old'));
    expect(cache.stats()).toMatchObject({ loads: 1, staleHits: 20 });
    expect(eventsOf('error')).toMatchObject([{ phase: 'load', error: OUTAGE }]);
    expect(logs).toMatchObject([{ message: expect.stringContaining(OUTAGE.message) }]);
    expect(await cache.getOrLoad('key', async () => 'new')).toBe('new');
  });

  it('is masked by staleIfError when the wait or the load times out', async () => {
    const { cache } = await withExpiredEntry({ staleIfError: true, loadTimeout: 50 });
    const leader = cache.getOrLoad('key', hang);
    expect(await cache.getOrLoad('key', hang, { waitTimeout: 0 })).toBe('old');
    expect(await leader).toBe('old');
  });

  it.each([{ staleIfError: true }, { strategy: 'logical-expire' }])(
    'is not masked past staleTtl under %j',
    async (policy) => {
      const { cache, skip } = await withExpiredEntry({ ...policy, staleTtl: '5h' });
      skip(4 * HOUR);
      expect(await cache.getOrLoad('key', fail)).toBe('old');
      skip(HOUR);
      expect(await rejection(cache.getOrLoad('key', fail))).toBe(OUTAGE);
    },
  );

  it('is not masked by a value that was evicted during the load', async () => {
    const { cache } = await withExpiredEntry({ staleIfError: true });
    const query = gate<string>();
    const call = rejection(cache.getOrLoad('key', query.pass));
    await query.reached;
    await cache.evict('key');
    query.fail(OUTAGE);
    expect(await call).toBe(OUTAGE);
  });

  it('gives each caller its fallback, which is never cached', async () => {
    const { cache, eventsOf } = await withExpiredEntry({});
    const read = (name: string) =>
      cache.getOrLoad<unknown>('key', fail, { fallback: async (error, key) => [name, error, key] });

    expect(await Promise.all([read('first'), read('second')])).toEqual([
      ['first', OUTAGE, 'key'],
      ['second', OUTAGE, 'key'],
    ]);
    expect(eventsOf('fallback')).toMatchObject([{ error: OUTAGE }, { error: OUTAGE }]);
    expect(await cache.getOrLoad('key', async () => 'new')).toBe('new');
  });

  it('tells the fallback which timeout it was', async () => {
    const { cache } = await withExpiredEntry({ loadTimeout: 50, fallback: (e: unknown) => e });
    const leader = cache.getOrLoad('key', hang);
    const follower = cache.getOrLoad('key', hang, { waitTimeout: 0 });
    expect(await follower).toBeInstanceOf(CacheWaitTimeoutError);
    expect(await leader).toBeInstanceOf(CacheLoadTimeoutError);
  });

  it('prefers the stale value to the fallback, whose own error reaches the caller', async () => {
    const mistake = new Error('No default either');
    const fallback = () => Promise.reject(mistake);
    const { cache } = await withExpiredEntry({ staleIfError: true, fallback });
    expect(await cache.getOrLoad('key', fail)).toBe('old');
    expect(await rejection(cache.getOrLoad('cold', fail))).toBe(mistake);
  });

  it.each([400, 403, 404, 422])('is not what a %d is, so nothing masks it', async (status) => {
    const { cache } = await withExpiredEntry({ staleIfError: true, fallback: () => 'fallback' });
    const answer = new HttpException('No', status);
    expect(await rejection(cache.getOrLoad('key', origin(answer).load))).toBe(answer);
    expect(await cache.getOrLoad('key', fail)).toBe('fallback');
  });

  it.each([408, 429, 500, 503])('is what a %d is, so it is masked', async (status) => {
    const { cache } = await withExpiredEntry({ staleIfError: true });
    expect(await cache.getOrLoad('key', origin(new HttpException('No', status)).load)).toBe('old');
  });

  it('is told from an answer by isAnswer, in place of the default', async () => {
    const noRow = new RangeError('No row');
    const isAnswer = (error: unknown) => error instanceof RangeError;
    const { cache } = await withExpiredEntry({ staleIfError: true, isAnswer });
    expect(await cache.getOrLoad('key', origin(new ForbiddenException()).load)).toBe('old');
    expect(await rejection(cache.getOrLoad('key', origin(noRow).load))).toBe(noRow);

    const notFound = new NotFoundException();
    const policy = { fallback: () => 'fallback' };
    expect(await rejection(cache.getOrLoad('other', origin(notFound).load, policy))).toBe(notFound);
  });

  it('is told by the default where isAnswer has no opinion', async () => {
    const { cache } = await withExpiredEntry({ staleIfError: true, isAnswer: () => undefined });
    const forbidden = Object.assign(new Error('No.'), { status: 403, expose: true });
    await expect(cache.getOrLoad('key', () => Promise.reject(forbidden))).rejects.toBe(forbidden);
  });

  it('is assumed when isAnswer throws, which is reported', async () => {
    const isAnswer = () => JSON.parse('{') as boolean;
    const { cache, eventsOf } = await withExpiredEntry({ staleIfError: true, isAnswer });
    expect(await cache.getOrLoad('key', fail)).toBe('old');
    expect(eventsOf('error').map(({ error }) => error)).toEqual([expect.any(SyntaxError), OUTAGE]);
  });

  it('is not what a refresh met if it got an answer: the stale entry goes', async () => {
    const { cache } = await withExpiredEntry({ strategy: 'logical-expire' });
    const db = origin(new ForbiddenException());
    expect(await cache.getOrLoad('key', db.load)).toBe('old');
    await until(async () => !(await cache.peek('key')));
    expect(await rejection(cache.getOrLoad('key', db.load))).toBe(db.answer);
  });

  it.each<[string, CachePolicy, number]>([
    ['a stale value', { strategy: 'logical-expire' }, 1],
    ['a value near its end', { refreshAhead: '30m' }, 0.75],
  ])('gets a second of rest after a failed refresh of %s', async (_, policy, age) => {
    const { cache, skip, eventsOf } = await start({ defaults: { ttl: HOUR, ...policy } });
    await cache.set('key', 'old');
    skip(age * HOUR);
    const attempts: number[] = [];
    const load = async () => (attempts.push(performance.now()) === 1 ? fail() : 'new');

    await until(async () => (await cache.getOrLoad('key', load)) !== 'old');
    expect(attempts).toHaveLength(2);
    expect(attempts[1]! - attempts[0]!).toBeGreaterThanOrEqual(999);
    expect(eventsOf('error')).toMatchObject([{ phase: 'refresh', error: OUTAGE }]);
    expect(cache.stats().misses).toBe(0);
  });

  it('is tried during that rest for a caller that has no stale value', async () => {
    const app = await withExpiredEntry({ strategy: 'logical-expire' });
    await app.cache.getOrLoad('key', fail);
    await until(() => app.eventsOf('error').length > 0);
    await app.settle();
    const impatient = { strategy: 'mutex', waitTimeout: 0 } as const;
    expect(await app.cache.getOrLoad('key', async () => 'new', impatient)).toBe('new');
  });
});
