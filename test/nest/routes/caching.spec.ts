import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import {
  ClassSerializerInterceptor,
  Controller,
  Get,
  Header,
  type INestApplication,
  type ModuleMetadata,
  Next,
  NotFoundException,
  Post,
  Res,
  Scope,
  Sse,
  StreamableFile,
  UseGuards,
  UseInterceptors,
  VersioningType,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { Exclude } from 'class-transformer';
import { CacheConfigError, HotCache, HotCacheInterceptor } from 'nestjs-cache-guard';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { Readable } from 'node:stream';
import { of } from 'rxjs';
import { uniqueNamespace } from '../../support/app.js';
import { gate, rejection, times, until } from '../../support/async.js';
import { RedisServer } from '../../support/redis-server.js';
import { PLATFORMS, serveApp } from '../../ecosystem/http.js';

const MISS = 'CacheGuard; fwd=uri-miss';
const BYPASS = 'CacheGuard; fwd=bypass';
const HIT = expect.stringMatching(/^CacheGuard; hit; ttl=\d+$/);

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

async function run() {
  const body = `run ${++runs}`;
  await query();
  return body;
}

/** Wraps a method as many home-made decorators do: the wrapper has another name. */
const Wrapped: MethodDecorator = (_prototype, _name, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = function (...args: unknown[]) {
    return method.apply(this, args);
  };
};

/** As Passport's guard does. */
const signIn = {
  canActivate(context: any) {
    context.switchToHttp().getRequest().user = { id: 1 };
    return true;
  },
};

const needsKey = {
  canActivate: (context: any) => context.switchToHttp().getRequest().headers['x-key'] === 'right',
};

class Account {
  name = 'shop';
  @Exclude() secret = 'hidden';
}

@Controller()
class Shop {
  @Get('products')
  @Header('X-Shop', 'open')
  list() {
    return run();
  }

  @Post('products')
  create() {
    return run();
  }

  @Get('observed')
  observed() {
    return of({ runs: ++runs });
  }

  @Get('account')
  async account() {
    await run();
    return new Account();
  }

  @Get('signed-in')
  @UseGuards(signIn)
  signedIn() {
    return run();
  }

  @Get('keyed')
  @UseGuards(needsKey)
  keyed() {
    return run();
  }

  @Get('decorated')
  @HotCache({ key: 'own-key', ttl: '1h' })
  decorated() {
    return run();
  }

  @Get('file')
  async file() {
    return new StreamableFile(Readable.from([await run()]));
  }

  @Sse('events')
  events() {
    return of({ data: `run ${++runs}` }, { data: 'end' });
  }

  @Get('response')
  async response(@Res() response: any) {
    response.send(await run());
  }

  @Get('wrapped-response')
  @Wrapped
  async wrappedResponse(@Res() response: any) {
    response.send(await run());
  }

  @Get('passthrough')
  passthrough(@Res({ passthrough: true }) response: any) {
    response.header('Set-Cookie', `visit=${runs + 1}`);
    return run();
  }

  @Get('next')
  next(@Next() next: () => void) {
    runs++;
    next();
  }
}

@Controller()
@UseInterceptors(HotCacheInterceptor)
class InterceptedShop extends Shop {}

/** Classes of one name, as in the folders v1/ and v2/. */
function versioned(version: string) {
  @Controller({ version })
  class Catalog {
    @Get('versioned')
    list() {
      return `version ${version}`;
    }
  }
  return Catalog;
}

const everywhere = { provide: APP_INTERCEPTOR, useClass: HotCacheInterceptor };
const BINDINGS = {
  '@UseInterceptors': { controllers: [InterceptedShop] },
  APP_INTERCEPTOR: { controllers: [Shop], providers: [everywhere] },
};

describe.each(Object.keys(PLATFORMS) as (keyof typeof PLATFORMS)[])('On %s', (platform) => {
  const serve = (
    metadata: ModuleMetadata,
    { defaults, ...options }: Partial<CacheGuardOptions> = {},
    prepare?: (app: INestApplication) => unknown,
  ) =>
    serveApp(
      { redis: redis.url, defaults: { ttl: '1h', jitter: 0, ...defaults }, ...options },
      metadata,
      { platform, prepare },
    );

  describe.each(Object.entries(BINDINGS))('under %s, the interceptor', (_binding, metadata) => {
    it('runs the handler once for 100 concurrent requests', async () => {
      const { get, cache } = await serve(metadata);
      const load = gate();
      query = load.pass;
      const pending = times(100, () => get('/products'));
      await until(() => cache.stats().misses === 100);
      load.open();
      const responses = await pending;

      expect(runs).toBe(1);
      expect(responses.map(({ body }) => body)).toEqual(Array(100).fill('run 1'));
      expect(responses.map(({ cacheStatus }) => cacheStatus).sort()).toEqual([
        MISS,
        ...Array(99).fill(`${MISS}; collapsed`),
      ]);
    });

    it('answers a hit as it did the miss, and says how fresh it is', async () => {
      const { get } = await serve(metadata);
      const [miss, hit] = [await get('/products'), await get('/products')];
      expect(hit).toMatchObject({ status: 200, body: miss.body, cacheStatus: HIT });
      expect(hit.headers).toMatchObject({
        'x-shop': 'open',
        'content-type': miss.headers['content-type'],
      });
      const seconds = Number(/ttl=(\d+)/.exec(String(hit.cacheStatus))![1]);
      expect(seconds).toBeGreaterThan(3_500);
      expect(seconds).toBeLessThanOrEqual(3_600);
    });

    it('keeps an entry for each host and URL', async () => {
      const { get } = await serve(metadata);
      const round = async () => [
        (await get('/products', { host: 'a.test' })).body,
        (await get('/products', { host: 'b.test' })).body,
        (await get('/products?page=2', { host: 'a.test' })).body,
      ];
      expect(await round()).toEqual(['run 1', 'run 2', 'run 3']);
      expect(await round()).toEqual(['run 1', 'run 2', 'run 3']);
    });

    it('neither reads nor stores for a request with Authorization or a cookie', async () => {
      const { get } = await serve(metadata);
      const round = [{ authorization: 'Bearer a' }, { cookie: 'a=b' }, {}];
      const answers = [];
      for (const headers of [...round, ...round]) answers.push(await get('/products', headers));
      expect(answers.map(({ body, cacheStatus }) => [body, cacheStatus])).toEqual([
        ['run 1', BYPASS],
        ['run 2', BYPASS],
        ['run 3', MISS],
        ['run 4', BYPASS],
        ['run 5', BYPASS],
        ['run 3', HIT],
      ]);
    });

    it('steps aside for a user that a guard has set', async () => {
      const { get } = await serve(metadata);
      await get('/signed-in');
      expect(await get('/signed-in')).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
    });

    it('steps aside for a user that a middleware has set', async () => {
      const { get } = await serve(metadata, {}, (app) =>
        app.use((request: any, _response: unknown, next: () => void) => {
          request.user = { id: 1 };
          next();
        }),
      );
      await get('/products');
      expect(await get('/products')).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
    });

    it('steps aside for POST', async () => {
      const { get, send } = await serve(metadata);
      await get('/products');
      expect((await send('POST', '/products', {})).cacheStatus).toBeUndefined();
      expect(runs).toBe(2);
    });

    it.each(['response', 'wrapped-response', 'passthrough', 'events'])(
      'steps aside for a handler that writes the response: /%s',
      async (path) => {
        const { get, cache } = await serve(metadata);
        expect((await get(`/${path}`)).body).toContain('run 1');
        expect(cache.stats().misses).toBe(0);
        const again = await get(`/${path}`);
        expect(again.body).toContain('run 2');
        expect(again.cacheStatus).toBeUndefined();
      },
    );

    it('gives each request for a stream its own, and reports no error', async () => {
      const { get, cache, logs } = await serve(metadata);
      const load = gate();
      query = load.pass;
      const pending = times(3, () => get('/file'));
      await until(() => cache.stats().misses === 3);
      load.open();
      const responses = [...(await pending), await get('/file')];

      expect(responses.map(({ body }) => body).sort()).toEqual([1, 2, 3, 4].map((n) => `run ${n}`));
      expect(responses.map(({ cacheStatus }) => cacheStatus)).toEqual(Array(4).fill(BYPASS));
      expect(logs).toEqual([]);
    });

    it('leaves a route with its own @HotCache to that', async () => {
      const { get, cache } = await serve(metadata);
      await get('/decorated');
      expect(await get('/decorated')).toMatchObject({ body: 'run 1', cacheStatus: undefined });
      await cache.evict('own-key');
      expect((await get('/decorated')).body).toBe('run 2');
    });

    it('fails the boot if the defaults have no ttl', async () => {
      const error = await rejection(serveApp({ redis: redis.url }, metadata, { platform }));
      expect(error).toBeInstanceOf(CacheConfigError);
      expect(error.message).toMatch(/HotCacheInterceptor on \w*Shop\.list: `ttl` is missing/);
    });
  });

  describe('the interceptor', () => {
    const metadata = BINDINGS['@UseInterceptors'];

    it('guards a route once when it is bound twice', async () => {
      const { get } = await serve({ ...metadata, providers: [everywhere] });
      expect(await get('/products')).toMatchObject({ body: 'run 1', cacheStatus: MISS });
      expect(await get('/products')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
    });

    it('works as an instance given to useGlobalInterceptors', async () => {
      const { get } = await serve({ controllers: [Shop] }, {}, (app) =>
        app.useGlobalInterceptors(app.get(HotCacheInterceptor)),
      );
      await get('/products');
      expect(await get('/products')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
    });

    it('marks a request that waited for another instance as collapsed', async () => {
      const namespace = uniqueNamespace();
      const one = await serve(metadata, { namespace });
      const other = await serve(metadata, { namespace });
      const load = gate();
      query = load.pass;
      const first = one.get('/products', { host: 'shop.test' });
      await load.reached;
      const second = other.get('/products', { host: 'shop.test' });
      await until(() => other.cache.stats().waits === 1);
      load.open();

      expect(await first).toMatchObject({ body: 'run 1', cacheStatus: MISS });
      expect((await second).body).toBe('run 1');
      expect((await second).cacheStatus).toMatch(/^CacheGuard; fwd=uri-miss; collapsed; ttl=\d+$/);
    });

    it('serves a stale response at once, and refreshes it after the request', async () => {
      const { get, cache, eventsOf } = await serve(metadata, {
        defaults: { strategy: 'logical-expire' },
      });
      await get('/products');
      await cache.expire(eventsOf('miss')[0]!.key);
      const refresh = gate();
      query = refresh.pass;

      const stale = await get('/products');
      expect(stale.body).toBe('run 1');
      expect(stale.cacheStatus).toMatch(/^CacheGuard; hit; ttl=-\d+$/);
      refresh.open();
      await until(async () => (await get('/products')).body === 'run 2');
      expect(runs).toBe(2);
    });

    it('does not call a stale response a hit when the handler ran and failed', async () => {
      const { get, cache, eventsOf } = await serve(metadata, { defaults: { staleIfError: true } });
      await get('/products');
      await cache.expire(eventsOf('miss')[0]!.key);
      query = () => Promise.reject(new Error('The database is down.'));

      const { body, cacheStatus } = await get('/products');
      expect(body).toBe('run 1');
      expect(cacheStatus).toMatch(/^CacheGuard; fwd=stale; ttl=-\d+$/);
    });

    it('marks a fallback', async () => {
      const { get } = await serve(metadata, { defaults: { fallback: () => 'closed' } });
      query = () => Promise.reject(new Error('The database is down.'));
      const cacheStatus = `${MISS}; detail=fallback`;
      expect(await get('/products')).toMatchObject({ body: 'closed', cacheStatus });
    });

    it('caches a 404, and no other error', async () => {
      const { get } = await serve(metadata);
      query = () => Promise.reject(new Error('The database is down.'));
      expect(await get('/products')).toMatchObject({ status: 500, cacheStatus: MISS });
      query = () => Promise.reject(new NotFoundException('No such product'));
      const { body } = await get('/products');
      expect(await get('/products')).toMatchObject({ status: 404, body, cacheStatus: HIT });
      expect(runs).toBe(2);
    });

    it('caches what an Observable gives', async () => {
      const { get } = await serve(metadata);
      await get('/observed');
      expect(await get('/observed')).toMatchObject({ body: '{"runs":1}', cacheStatus: HIT });
    });

    it('keeps apart the versions that a header chooses', async () => {
      const { get } = await serve(
        { controllers: [versioned('1'), versioned('2')], providers: [everywhere] },
        {},
        (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'X-Version' }),
      );
      expect((await get('/versioned', { 'x-version': '1' })).body).toBe('version 1');
      expect((await get('/versioned', { 'x-version': '2' })).body).toBe('version 2');
    });

    it('lets guards refuse a request that would have been a hit', async () => {
      const { get } = await serve(metadata);
      expect((await get('/keyed', { 'x-key': 'right' })).status).toBe(200);
      expect((await get('/keyed', { 'x-key': 'wrong' })).status).toBe(403);
    });

    it('hides an excluded field on a hit, with the serializer outside it', async () => {
      const serializer = { provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor };
      const { get } = await serve(
        { ...metadata, providers: [serializer] },
        { defaults: { types: [Account] } },
      );
      await get('/account');
      expect(await get('/account')).toMatchObject({ body: '{"name":"shop"}', cacheStatus: HIT });
    });

    it('caches plain objects, with the serializer inside it', async () => {
      const serializer = { provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor };
      const { get } = await serve({ controllers: [Shop], providers: [everywhere, serializer] });
      await get('/account');
      expect(await get('/account')).toMatchObject({ body: '{"name":"shop"}', cacheStatus: HIT });
    });

    it('follows the tags of the defaults', async () => {
      const { get, cache } = await serve(metadata, { defaults: { tags: 'pages' } });
      await get('/products');
      await cache.evictTags('pages');
      expect(await get('/products')).toMatchObject({ body: 'run 2', cacheStatus: MISS });
    });

    it('follows the scope', async () => {
      let tenant: string | undefined;
      const { get } = await serve(metadata, { scope: () => tenant });
      const bodies = [];
      for (tenant of ['a', 'b', 'a']) bodies.push((await get('/products')).body);
      expect(bodies).toEqual(['run 1', 'run 2', 'run 1']);
      tenant = undefined;
      expect(await get('/products')).toMatchObject({ body: 'run 3', cacheStatus: BYPASS });
    });

    it('counts by handler, whatever the URL', async () => {
      const { get, cache } = await serve(metadata);
      await times(3, (page) => get(`/products?page=${page}`));
      expect(cache.stats().methods['InterceptedShop.list']).toMatchObject({ loads: 3 });
    });

    it('does nothing while the cache is disabled', async () => {
      const { get } = await serve(metadata, { enabled: false });
      await get('/products');
      expect(await get('/products')).toMatchObject({ body: 'run 2', cacheStatus: undefined });
    });
  });
});

it('steps aside for a handler that passes the request on with @Next()', async () => {
  const options = { redis: redis.url, defaults: { ttl: '1h' } };
  const { get } = await serveApp(options, BINDINGS.APP_INTERCEPTOR);
  const statuses = [(await get('/next')).status, (await get('/next')).status];
  expect({ statuses, runs }).toEqual({ statuses: [404, 404], runs: 2 });
});

it('needs no default ttl where every route steps aside', async () => {
  @Controller()
  @UseInterceptors(HotCacheInterceptor)
  class Aside {
    @Get()
    @HotCache({ ttl: '1h' })
    decorated() {
      return run();
    }

    @Post()
    create() {}
  }

  const { get } = await serveApp({ redis: redis.url }, { controllers: [Aside, Shop] });
  expect([(await get('/')).body, (await get('/')).body]).toEqual(['run 1', 'run 1']);
});

it('guards a request-scoped controller', async () => {
  @Controller({ scope: Scope.REQUEST })
  class PerRequest extends Shop {}

  const options = { redis: redis.url, defaults: { ttl: '1h' } };
  const { get } = await serveApp(options, { controllers: [PerRequest], providers: [everywhere] });
  await get('/products');
  expect(await get('/products')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
});

it('guards a handler that a tracer has wrapped outside its class', async () => {
  @Controller()
  class Traced extends Shop {
    constructor() {
      super();
      const list = () => super.list();
      this.list = list;
    }
  }

  const options = { redis: redis.url, defaults: { ttl: '1h' } };
  const { get } = await serveApp(options, { controllers: [Traced], providers: [everywhere] });
  await get('/products');
  expect(await get('/products')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
});
