import { beforeAll, describe, expect, it } from '@jest/globals';
import { NotFoundException, ServiceUnavailableException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { GraphQLError } from 'graphql';
import { DataSource, EntitySchema } from 'typeorm';
import { isAnswer, isBadInput } from '../../lib/options/answers.js';
import { startApp } from '../support/app.js';
import { rejection, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';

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

let redis: RedisServer;
beforeAll(async () => void (redis = await RedisServer.start()));

it.each(ANSWERS)('The answer of %s removes the entry, and opens no breaker', async (_, error) => {
  const defaults = { ttl: '1h', strategy: 'logical-expire', breaker } as const;
  const { cache } = await startApp({ redis: redis.url, defaults });
  const read = () => cache.getOrLoad('key', () => Promise.reject(error));
  await cache.set('key', 'old');
  await cache.expire('key');
  expect(await read()).toBe('old');
  await until(async () => !(await cache.peek('key')));
  expect(await rejection(read())).toBe(error);
});

it.each(FAILURES)('This is a failure of the origin: %s', (_, error) => {
  expect([isAnswer(error), isBadInput(error)]).toEqual([false, false]);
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
)('This is bad input: %s', (_, error) => expect(isBadInput(error)).toBe(true));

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
    const app = await startApp({ redis: redis.url, maxConcurrentLoads: 20, defaults });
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
