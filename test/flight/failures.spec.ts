import { beforeAll, describe, expect, it } from '@jest/globals';
import {
  ForbiddenException,
  HttpException,
  NotFoundException,
  ServiceUnavailableException,
} from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { GraphQLError } from 'graphql';
import { CacheLoadTimeoutError, type CachePolicy, CacheWaitTimeoutError } from 'nestjs-cache-guard';
import { DataSource, EntitySchema } from 'typeorm';
import { startApp } from '../support/app.js';
import { rejection, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { HOUR, startAging } from '../support/clock.js';
import { Origin } from '../support/database.js';
import { PostgresServer } from '../support/postgres-server.js';
import { onEachStore, startCache, useRedis } from '../support/stores.js';

useRedis();

const OUTAGE = new Error('The database is down');
const fail = () => Promise.reject(OUTAGE);
const hang = () => new Promise<never>(() => {});

onEachStore('a failing database', startAging, (start) => {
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
    expect(await rejection(cache.getOrLoad('key', new Origin(answer).load))).toBe(answer);
    expect(await cache.getOrLoad('key', fail)).toBe('fallback');
  });

  it.each([408, 429, 500, 503])('is what a %d is, so it is masked', async (status) => {
    const { cache } = await withExpiredEntry({ staleIfError: true });
    expect(await cache.getOrLoad('key', new Origin(new HttpException('No', status)).load)).toBe(
      'old',
    );
  });

  it('is told from an answer by isAnswer, in place of the default', async () => {
    const noRow = new RangeError('No row');
    const isAnswer = (error: unknown) => error instanceof RangeError;
    const { cache } = await withExpiredEntry({ staleIfError: true, isAnswer });
    expect(await cache.getOrLoad('key', new Origin(new ForbiddenException()).load)).toBe('old');
    expect(await rejection(cache.getOrLoad('key', new Origin(noRow).load))).toBe(noRow);

    const notFound = new NotFoundException();
    const policy = { fallback: () => 'fallback' };
    expect(await rejection(cache.getOrLoad('other', new Origin(notFound).load, policy))).toBe(
      notFound,
    );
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
    const db = new Origin(new ForbiddenException());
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
    await app.catchUp();
    const impatient = { strategy: 'mutex', waitTimeout: 0 } as const;
    expect(await app.cache.getOrLoad('key', async () => 'new', impatient)).toBe('new');
  });
});

const errorWith = (fields: object) => Object.assign(new Error('No'), fields);
const graphql = (extensions: Record<string, unknown>) => new GraphQLError('No', { extensions });
const breaker = { failures: 1, openFor: '1h' };

const ANSWERS = Object.entries({
  Prisma: errorWith({ name: 'PrismaClientKnownRequestError', code: 'P2025' }),
  MikroORM: errorWith({ name: 'NotFoundError' }),
  Mongoose: errorWith({ name: 'DocumentNotFoundError' }),
  Sequelize: errorWith({ name: 'SequelizeEmptyResultError' }),
  Kysely: new (class NoResultError extends Error {})(),
  axios: errorWith({ isAxiosError: true, response: { status: 403 } }),
  got: errorWith({ response: { statusCode: 404 } }),
  'http-errors': errorWith({ status: 410, statusCode: 410 }),
  Boom: errorWith({ output: { statusCode: 404 } }),
  S3: errorWith({ name: 'NoSuchKey', $metadata: { httpStatusCode: 404 } }),
  'a gRPC client': errorWith({ code: 5, details: 'No' }),
  'RpcException with a gRPC code': new RpcException({ code: 7, message: 'No' }),
  'RpcException with a named code': new RpcException({ code: 'NOT_FOUND' }),
  'RpcException with a status': new RpcException({ statusCode: 404 }),
  'RpcException with an exception': new RpcException(new NotFoundException()),
  'RpcException with text': new RpcException('Not found'),
  'a microservice client': { statusCode: 404, message: 'No' },
  'GraphQL with a code': graphql({ code: 'FORBIDDEN' }),
  'GraphQL with a status': graphql({ http: { status: 404 } }),
  'a GraphQL client': errorWith({
    response: { status: 200, errors: [graphql({ code: 'NOT_FOUND' })] },
  }),
});

const cycle = errorWith({});
Object.assign(cycle, { originalError: cycle, cause: cycle });

const FAILURES = Object.entries({
  'axios, 408': errorWith({ response: { status: 408 } }),
  'axios, 429': errorWith({ code: 'ERR_BAD_REQUEST', response: { status: 429 } }),
  'axios, 503': errorWith({ response: { status: 503 } }),
  'an unknown host': errorWith({ name: 'SequelizeHostNotFoundError', code: 'ENOTFOUND' }),
  'MongoDB, 7': errorWith({ name: 'MongoServerError', code: 7 }),
  'a throttled request': errorWith({ statusCode: 400, retryable: true }),
  'gRPC, unavailable': errorWith({ code: 14, details: 'No' }),
  'gRPC, exhausted': new RpcException({ code: 8 }),
  'RpcException, 429': new RpcException({ statusCode: 429 }),
  'RpcException with other text': new RpcException('The database is down.'),
  GraphQL: graphql({ code: 'INTERNAL_SERVER_ERROR' }),
  'a 503 that wraps a 404': new ServiceUnavailableException('No', { cause: { status: 404 } }),
  'a cycle': cycle,
  nothing: undefined,
});

it.each(ANSWERS)('The answer of %s removes the entry, and opens no breaker', async (_, error) => {
  const defaults = { ttl: '1h', strategy: 'logical-expire', breaker } as const;
  const { cache } = await startApp({ redis: 'in-process', defaults });
  const read = () => cache.getOrLoad('key', () => Promise.reject(error));
  await cache.set('key', 'old');
  await cache.expire('key');
  expect(await read()).toBe('old');
  await until(async () => !(await cache.peek('key')));
  expect(await rejection(read())).toBe(error);
});

/** Whether a load that throws this has its failure masked, and whether it opens a breaker. */
async function verdictOn(error: unknown) {
  const defaults = { breaker, fallback: () => 'masked' };
  const { cache, eventsOf } = await startCache({ redis: 'in-process', defaults });
  const answer = await cache.getOrLoad('key', () => Promise.reject(error)).catch(() => 'thrown');
  return { answer, opens: eventsOf('breaker').length > 0 };
}

it.each(FAILURES)('This is a failure of the origin: %s', async (_, error) => {
  expect(await verdictOn(error)).toEqual({ answer: 'masked', opens: true });
});

it.each(
  Object.entries({
    Sequelize: errorWith({ original: { code: '22003' } }),
    Drizzle: errorWith({ cause: { code: '22P02' } }),
    Prisma: errorWith({ code: 'P2020' }),
    'Prisma, raw': errorWith({
      meta: { driverAdapterError: { cause: { originalCode: '22021' } } },
    }),
    MySQL: errorWith({ code: 'ER_TRUNCATED_WRONG_VALUE', sqlState: '22007' }),
    Mongoose: errorWith({ name: 'CastError' }),
  }),
)('This is bad input, which opens no breaker: %s', async (_, error) => {
  expect(await verdictOn(error)).toMatchObject({ opens: false });
});

describe('With TypeORM on PostgreSQL, and the settings for production', () => {
  const Product = new EntitySchema<{ id: number }>({
    name: 'product',
    columns: { id: { type: 'int', primary: true } },
  });
  let source: DataSource;

  beforeAll(async () => {
    const { url } = await PostgresServer.start();
    source = new DataSource({ type: 'postgres', url, entities: [Product], synchronize: true });
    await source.initialize();
    onCleanUp(() => source.destroy());
  });

  async function start() {
    const defaults = { ttl: '5m', staleTtl: '1h', softTimeout: '10s', breaker };
    const app = await startApp({ redis: 'in-process', maxConcurrentLoads: 20, defaults });
    const products = source.getRepository(Product);
    await products.save([{ id: 1 }, { id: 2 }]);
    const find = (id: unknown) =>
      app.cache.getOrLoad(`product:${id}`, () => products.findOneByOrFail({ id: id as number }));
    return { ...app, products, find };
  }

  it('a deleted row is not served on', async () => {
    const { cache, products, find } = await start();
    await find(1);
    await products.delete(1);
    await cache.expire('product:1');
    expect(await rejection(find(1))).toMatchObject({ name: 'EntityNotFoundError' });
    expect([await cache.peek('product:1'), await find(2)]).toEqual([undefined, { id: 2 }]);
  });

  it('bad ids open no breaker, and a missing table does', async () => {
    const { cache, find } = await start();
    const codes = [];
    for (const id of [2 ** 40, 'abc', '\0']) codes.push((await rejection(find(id))).code);
    expect([codes, await find(1)]).toEqual([['22003', '22P02', '22021'], { id: 1 }]);
    await rejection(cache.getOrLoad('product:all', () => source.query('TABLE missing')));
    expect(await rejection(find(2))).toMatchObject({ reason: 'breaker' });
  });
});
