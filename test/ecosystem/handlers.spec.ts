import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import { Catch, Controller, Get, Inject, type Provider } from '@nestjs/common';
import { APP_FILTER, APP_INTERCEPTOR } from '@nestjs/core';
import {
  Args,
  CONTEXT,
  Field,
  GraphQLModule,
  Int,
  Mutation,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import {
  ClientProxyFactory,
  Ctx,
  MessagePattern,
  Payload,
  RmqContext,
  RpcException,
  Server as TransportServer,
  Transport,
} from '@nestjs/microservices';
import { isInternalErrorReply } from '@nestjs/microservices/exceptions/internal-error-reply.js';
import { GraphQLError } from 'graphql';
import {
  type CacheGuardOptions,
  CacheLoadTimeoutError,
  HotCache,
  HotCacheEvict,
  HotCacheInterceptor,
} from 'nestjs-cache-guard';
import type { AddressInfo, Server } from 'node:net';
import { lastValueFrom, type Observable, of } from 'rxjs';
import { compile, watch } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { PLATFORMS, serveApp } from './http.js';

const everywhere = { provide: APP_INTERCEPTOR, useClass: HotCacheInterceptor };

let redis: RedisServer;
let runs: number;
let query: () => Promise<unknown>;

beforeAll(async () => {
  redis = await RedisServer.start();
});
beforeEach(() => {
  runs = 0;
  query = async () => {};
});

type Defaults = CacheGuardOptions['defaults'];

const options = (defaults?: Defaults) => ({
  redis: redis.url,
  defaults: { ttl: '1h', ...defaults },
});

const TIMES_OUT = { loadTimeout: '20ms' };
const TIMEOUT = 'The load ran past loadTimeout (20 ms).';
const never = () => new Promise(() => {});

/** An application's own filter for every exception. */
function ownFilter(answer: (error: Error) => unknown): Provider {
  @Catch()
  class OwnFilter {
    catch = answer;
  }
  return { provide: APP_FILTER, useClass: OwnFilter };
}

/** Loads `product:1`, expires it, and lets its refresh throw `error`. Resolves when that has ended. */
async function refreshWith(
  error: Error,
  app: ReturnType<typeof watch>,
  ask: () => Promise<unknown>,
) {
  await ask();
  await app.cache.expire('product:1');
  query = () => Promise.reject(error);
  await ask();
  await until(() => app.eventsOf('load').length === 2);
}

async function run() {
  const number = ++runs;
  await query();
  return number;
}

describe('A GraphQL resolver', () => {
  @ObjectType()
  class Product {
    @Field(() => Int) id!: number;
    @Field(() => Int) run!: number;
    @Field() createdAt!: Date;
  }

  @Resolver(() => Product)
  class ProductResolver {
    @Query(() => Product)
    @HotCache({ key: (id) => `product:${id}`, types: [Product] })
    async product(@Args('id', { type: () => Int }) id: number): Promise<Product> {
      return Object.assign(new Product(), { id, run: await run(), createdAt: new Date(0) });
    }

    @HotCache({ key: (product) => `stock:${product.id}` })
    @ResolveField(() => Int)
    stock(@Parent() _product: Product): Promise<number> {
      return run();
    }

    @Query(() => Product)
    blank() {
      return { id: 1 };
    }

    @Query(() => Int)
    uncached(): Promise<number> {
      return run();
    }

    @Mutation(() => Boolean)
    @HotCacheEvict({ key: (id) => `product:${id}` })
    async touch(@Args('id', { type: () => Int }) _id: number): Promise<boolean> {
      return true;
    }
  }

  async function start(defaults?: Defaults, providers: Provider[] = []) {
    const graphql = GraphQLModule.forRoot<ApolloDriverConfig>({
      driver: ApolloDriver,
      autoSchemaFile: true,
      fieldResolverEnhancers: ['filters'],
    });
    const { send, ...app } = await serveApp(options(defaults), {
      imports: [graphql],
      providers: [ProductResolver, everywhere, ...providers],
    });
    const headers = { 'content-type': 'application/json' };
    const ask = async (query: string) =>
      JSON.parse((await send('POST', '/graphql', headers, JSON.stringify({ query }))).body);
    return { ask, ...app };
  }

  it.each([
    ['a query', '{ product(id: 1) { run } }'],
    ['a field', '{ blank { stock } }'],
  ])("gives a library error's code in %s, and logs its message", async (_place, text) => {
    const { ask, logs } = await start(TIMES_OUT);
    query = never;
    const { errors } = await ask(text);

    const code = 'CACHE_LOAD_TIMEOUT';
    const extensions = { code, status: 503, originalError: { code } };
    expect(errors).toMatchObject([{ message: 'Service Unavailable', extensions }]);
    expect(JSON.stringify(errors)).not.toMatch(/loadTimeout|product:1|stock:1/);
    expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining(TIMEOUT) }]);
  });

  it("leaves a library error to the application's own filter", async () => {
    const filter = ownFilter((error) => new GraphQLError(`${error.name}: ${error.message}`));
    const { ask } = await start(TIMES_OUT, [filter]);
    query = never;
    const { errors } = await ask('{ product(id: 1) { run } }');
    expect(errors[0].message).toBe(`CacheLoadTimeoutError: ${TIMEOUT}`);
  });

  it('stops serving a deleted row', async () => {
    const app = await start({ strategy: 'logical-expire' });
    const ask = () => app.ask('{ product(id: 1) { run } }');
    await refreshWith(new GraphQLError('Gone', { extensions: { code: 'NOT_FOUND' } }), app, ask);
    await until(async () => !(await app.cache.peek('product:1', { types: [Product] })));
    expect((await ask()).errors).toMatchObject([{ extensions: { code: 'NOT_FOUND' } }]);
  });

  it('serves the expired row after any other error', async () => {
    const app = await start({ strategy: 'logical-expire' });
    const ask = () => app.ask('{ product(id: 1) { run } }');
    await refreshWith(new GraphQLError('The database is down.'), app, ask);
    expect(app.eventsOf('load')[1]!.outcome).toBe('failure');
    expect(await ask()).toEqual({ data: { product: { run: 1 } } });
  });

  it('runs once for concurrent queries, and again after a mutation evicts', async () => {
    const { ask, cache } = await start();
    const product = () => ask('{ product(id: 1) { run createdAt } }');
    const answer = (run: number) => ({
      data: { product: { run, createdAt: '1970-01-01T00:00:00.000Z' } },
    });
    const load = gate();
    query = load.pass;
    const pending = times(20, product);
    await until(() => cache.stats().misses === 20);
    load.open();

    expect([...(await pending), await product()]).toEqual(Array(21).fill(answer(1)));
    await ask('mutation { touch(id: 1) }');
    expect(await product()).toEqual(answer(2));
  });

  it('logs the message of CACHE_CONFIG, and sends only its code', async () => {
    const { ask, logs } = await start({ tags: () => 7 as never });
    const { errors } = await ask('{ product(id: 1) { run } }');
    expect(errors).toMatchObject([
      { message: 'Internal Server Error', extensions: { code: 'CACHE_CONFIG' } },
    ]);
    expect(logs).toMatchObject([{ message: expect.stringMatching(/^CACHE_CONFIG: .*tags/) }]);
  });

  it('shares no result of a resolver that injects the context, unless it has a key', async () => {
    @Resolver()
    class Viewer {
      constructor(@Inject(CONTEXT) readonly context: unknown) {}

      @Query(() => Int)
      @HotCache()
      viewer(): Promise<number> {
        return run();
      }

      @Query(() => Int)
      @HotCache({ key: 'news' })
      news(): Promise<number> {
        return run();
      }
    }
    const { ask, logs } = await start({}, [Viewer]);
    expect([await ask('{ viewer }'), await ask('{ viewer }')]).toEqual(
      [1, 2].map((viewer) => ({ data: { viewer } })),
    );
    expect(await ask('{ news }')).toEqual(await ask('{ news }'));
    expect(logs).toMatchObject([
      { message: expect.stringContaining('Viewer.viewer is not cached') },
    ]);
  });

  it('caches a field by its parent', async () => {
    const { ask } = await start();
    const stock = async (id: number) =>
      (await ask(`{ product(id: ${id}) { stock } }`)).data.product.stock;
    expect([await stock(1), await stock(2), await stock(1)]).toEqual([2, 4, 2]);
  });

  it('is left alone by the global interceptor', async () => {
    const { ask } = await start();
    await ask('{ uncached }');
    expect(await ask('{ uncached }')).toEqual({ data: { uncached: 2 } });
  });
});

describe('A microservice handler', () => {
  @Controller()
  class ProductHandlers {
    @MessagePattern('find')
    @HotCache()
    find(@Payload() _message: { id: number }): Promise<number> {
      return run();
    }

    @HotCache({ key: (id) => `product:${id}` })
    @MessagePattern('find with context')
    findWithContext(@Payload() _id: number, @Ctx() _context: unknown): Promise<number> {
      return run();
    }

    @MessagePattern('uncached')
    uncached(): Promise<number> {
      return run();
    }
  }

  async function start(defaults?: Defaults, providers: Provider[] = []) {
    const metadata = { controllers: [ProductHandlers], providers: [everywhere, ...providers] };
    const { module, logs } = await compile(options(defaults), metadata);
    const transport = Transport.TCP;
    const app = module.createNestMicroservice({ transport, options: { host: HOST, port: 0 } });
    const watched = watch(app);
    await app.listen();
    const { port } = app.unwrap<Server>().address() as AddressInfo;
    const client = ClientProxyFactory.create({ transport, options: { host: HOST, port } });
    onCleanUp(() => client.close());
    const ask = (pattern: string, data: unknown) => lastValueFrom(client.send(pattern, data));
    return { ask, logs, ...watched };
  }

  it("gives a library error's code, and logs its message", async () => {
    const { ask, logs } = await start(TIMES_OUT);
    query = never;
    expect(await rejection(ask('find', { id: 1 }))).toEqual({
      status: 'error',
      message: 'Internal server error',
      code: 'CACHE_LOAD_TIMEOUT',
    });
    expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining(TIMEOUT) }]);
  });

  it("leaves a library error to the application's own filter", async () => {
    const { ask } = await start(TIMES_OUT, [ownFilter((error) => of(error.message))]);
    query = never;
    expect(await ask('find', { id: 1 })).toBe(TIMEOUT);
  });

  it('leaves the reply to Nest under RabbitMQ, which nacks a message by that reply', async () => {
    class Direct extends TransportServer {
      listen = (done: () => void) => done();
      close() {}
      on() {}
      unwrap = () => undefined as never;
    }
    const strategy = new Direct();
    const { module } = await compile(options(TIMES_OUT), { controllers: [ProductHandlers] });
    const app = module.createNestMicroservice({ strategy });
    watch(app);
    await app.listen();
    query = never;

    const reply = await strategy.getHandlerByPattern('find')!(1, new RmqContext([{}, {}, 'find']));
    expect(isInternalErrorReply(await rejection(lastValueFrom(reply as Observable<unknown>)))).toBe(
      true,
    );
  });

  it('stops serving a deleted row', async () => {
    const app = await start({ strategy: 'logical-expire' });
    const ask = () => app.ask('find with context', 1);
    await refreshWith(new RpcException({ code: 'NOT_FOUND' }), app, ask);
    await until(async () => !(await app.cache.peek('product:1')));
    expect(await rejection(ask())).toEqual({ code: 'NOT_FOUND' });
  });

  it('runs once for concurrent messages with one payload', async () => {
    const { ask, cache } = await start();
    const load = gate();
    query = load.pass;
    const pending = times(20, () => ask('find', { id: 1 }));
    await until(() => cache.stats().misses === 20);
    load.open();

    expect(await pending).toEqual(Array(20).fill(1));
    expect([await ask('find', { id: 1 }), await ask('find', { id: 2 })]).toEqual([1, 2]);
  });

  it('logs the message of CACHE_CONFIG, and sends only its code', async () => {
    const { ask, logs } = await start({ tags: () => 7 as never });
    const reply = { status: 'error', message: 'Internal server error', code: 'CACHE_CONFIG' };
    expect(await rejection(ask('find', { id: 1 }))).toEqual(reply);
    expect(logs).toMatchObject([{ message: expect.stringMatching(/^CACHE_CONFIG: .*tags/) }]);
  });

  it('takes the context when it has a key of its own', async () => {
    const { ask } = await start();
    expect([await ask('find with context', 1), await ask('find with context', 1)]).toEqual([1, 1]);
  });

  it('sends its own error to the client, and does not cache it', async () => {
    const { ask } = await start();
    query = () => Promise.reject(new RpcException({ reason: 'sold out' }));
    expect(await rejection(ask('find', { id: 1 }))).toEqual({ reason: 'sold out' });
    query = async () => {};
    expect(await ask('find', { id: 1 })).toBe(2);
  });

  it('is left alone by the global interceptor', async () => {
    const { ask } = await start();
    expect([await ask('uncached', 1), await ask('uncached', 1)]).toEqual([1, 2]);
  });
});

it.each(Object.keys(PLATFORMS) as (keyof typeof PLATFORMS)[])(
  "On %s, a route gives a library error's status and code",
  async (platform) => {
    @Controller()
    class Failing {
      @Get()
      fail() {
        throw new CacheLoadTimeoutError('product:1', 20);
      }
    }

    const { get } = await serveApp(options(), { controllers: [Failing] }, { platform });
    const { status, body } = await get('/');
    expect([status, JSON.parse(body)]).toEqual([
      503,
      { statusCode: 503, message: 'Service Unavailable', code: 'CACHE_LOAD_TIMEOUT' },
    ]);
  },
);
