import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import fastifyCookie from '@fastify/cookie';
import {
  Body,
  Controller,
  createParamDecorator,
  ForbiddenException,
  Get,
  Header,
  Headers,
  HttpCode,
  type INestApplication,
  Ip,
  type ModuleMetadata,
  NotFoundException,
  RawBody,
  Redirect,
  Req,
  Session,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import {
  type CacheGuardOptions,
  EnvelopeSerializer,
  HotCacheInterceptor,
} from 'nestjs-cache-guard';
import type { Envelope } from 'nestjs-cache-guard';
import { IncomingMessage, ServerResponse } from 'node:http';
import { Socket } from 'node:net';
import { lastValueFrom, mergeMap, of } from 'rxjs';
import { ResponseWatch } from '../../../lib/nest/routes/response.js';
import { gate, times, until } from '../../support/async.js';
import { RedisServer } from '../../support/redis-server.js';
import { PLATFORMS, serveApp } from '../../ecosystem/http.js';

const MISS = 'CacheGuard; fwd=uri-miss';
const BYPASS = 'CacheGuard; fwd=bypass';
const HIT = expect.stringMatching(/^CacheGuard; hit; ttl=\d+$/);

let redis: RedisServer;
let runs: number;
/** What the handler of /page does with its response. */
let act: (response: any, request: any) => unknown;

beforeAll(async () => {
  redis = await RedisServer.start();
});
beforeEach(() => {
  runs = 0;
  act = () => {};
});

const run = () => `run ${++runs}`;
const rawOf = (response: any) => response.raw ?? response;
const Page = createParamDecorator((_data, context) => context.getArgs()[0].query.page);

/** Runs inside the load of /page, where the request and the response are in reach. */
const acting = {
  async intercept(context: any, next: any) {
    const [request, response] = context.getArgs();
    const body = await lastValueFrom(next.handle());
    return of((await act(response, request)) === 'no body' ? undefined : body);
  },
};

@Controller()
@UseInterceptors(HotCacheInterceptor)
class Shop {
  @Get('page')
  @UseInterceptors(acting)
  page() {
    return run();
  }

  @Get('request')
  request(@Req() _request: unknown) {
    return run();
  }

  @Get('plain')
  plain() {
    return run();
  }

  @Get('chunks')
  async *chunks() {
    yield run();
  }

  @Get('private')
  @Header('cache-control', 'max-age=60, Private')
  private() {
    return run();
  }

  @Get('no-store')
  @Header('Cache-Control', 'no-store')
  noStore() {
    return run();
  }

  @Get('cookie')
  @Header('Set-Cookie', 'seen=1')
  cookie() {
    return run();
  }

  @Get('vary')
  @Header('Vary', 'Accept-Language')
  vary() {
    return run();
  }

  @Get('revalidated')
  @Header('Cache-Control', 'public, x-private-note')
  @HttpCode(203)
  revalidated() {
    return run();
  }

  @Get('moved')
  @Redirect()
  moved() {
    return { url: `/to/${++runs}`, statusCode: 301 };
  }

  @Get('session')
  session(@Session() _session: unknown) {
    return run();
  }

  @Get('ip')
  ip(@Ip() _ip: string) {
    return run();
  }

  @Get('body')
  body(@Body() _body: unknown) {
    return run();
  }

  @Get('raw-body')
  rawBody(@RawBody() _body: unknown) {
    return run();
  }

  @Get('headers')
  headers(@Headers() _headers: unknown) {
    return run();
  }

  @Get('header')
  header(@Headers('X-Api-Key') key?: string) {
    return `${run()} for ${key}`;
  }

  @Get('custom')
  custom(@Page() _page: string) {
    return run();
  }
}

/** Makes each entry ten minutes old. */
class LoadedEarlier extends EnvelopeSerializer {
  override pack(envelope: Envelope) {
    return super.pack({ ...envelope, loadedAt: envelope.loadedAt - 600_500 });
  }
}

/** What a handler can do to make its response its own, and how its client sees that. */
const CHANGES: [string, typeof act, object][] = [
  [
    'Cache-Control: private',
    (response) => void response.header('Cache-Control', 'private'),
    { headers: { 'cache-control': 'private' } },
  ],
  [
    "no-store, on Node's own response",
    (response) => void rawOf(response).setHeader('Cache-Control', ['max-age=0', 'no-store']),
    { headers: { 'cache-control': 'max-age=0, no-store' } },
  ],
  [
    'a cookie',
    (response) => void response.cookie('id', '1'),
    { headers: { 'set-cookie': [expect.stringContaining('id=1')] } },
  ],
  [
    'Vary',
    (response) => void response.header('Vary', 'Accept-Language'),
    { headers: { vary: 'Accept-Language' } },
  ],
  [
    'a content type',
    (response) => void response.type('text/csv'),
    { headers: { 'content-type': expect.stringContaining('text/csv') } },
  ],
  [
    'any other header',
    (response) => void response.header('X-Total-Count', '3'),
    { headers: { 'x-total-count': '3' } },
  ],
  ['a status', (response) => void response.status(503), { status: 503 }],
];

describe.each(Object.keys(PLATFORMS) as (keyof typeof PLATFORMS)[])('On %s', (platform) => {
  interface Setup extends Partial<CacheGuardOptions> {
    prepare?: (app: INestApplication) => unknown;
    providers?: ModuleMetadata['providers'];
  }

  const serve = ({ defaults, prepare, providers, ...options }: Setup = {}) =>
    serveApp(
      { redis: redis.url, defaults: { ttl: '1h', jitter: 0, ...defaults }, ...options },
      { controllers: [Shop], providers },
      {
        platform,
        prepare: async (app: any) => {
          if (platform === 'Fastify') await app.register(fastifyCookie);
          await prepare?.(app);
        },
      },
    );

  const setting = (headers: Record<string, string>) => (app: INestApplication) =>
    app.use((_request: unknown, response: any, next: () => void) => {
      for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
      next();
    });

  describe('what a route declares', () => {
    it.each(['private', 'no-store', 'cookie', 'vary'])(
      'keeps /%s out of the cache, by its @Header',
      async (path) => {
        const { get, cache } = await serve();
        await get(`/${path}`);
        expect(await get(`/${path}`)).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
        expect(cache.stats().misses).toBe(0);
      },
    );

    it.each([
      ['session', '@Session()'],
      ['ip', '@Ip()'],
      ['body', '@Body()'],
      ['raw-body', '@RawBody()'],
      ['headers', '@Headers()'],
      ['request', '@Req()'],
      ['custom', 'a custom parameter decorator'],
    ])('keeps /%s out of the cache, and says once that it takes %s', async (path, decorator) => {
      const { get, logs, cache } = await serve({ scope: () => 'acme' });
      await get(`/${path}`);
      expect(await get(`/${path}`)).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
      expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining(decorator) }]);
      const notStored = [{ text: expect.stringContaining(decorator), count: 2 }];
      expect(cache.stats().report).toMatchObject([{ calls: 2, notStored }]);
    });

    it('keeps an entry for each value of a header that it takes, and hides the value', async () => {
      const { get, events } = await serve();
      const round = async () => [
        (await get('/header', { 'x-api-key': 'secret-a' })).body,
        (await get('/header', { 'x-api-key': 'secret-b' })).body,
        (await get('/header')).body,
      ];
      const bodies = ['run 1 for secret-a', 'run 2 for secret-b', 'run 3 for undefined'];
      expect([await round(), await round()]).toEqual([bodies, bodies]);
      expect(JSON.stringify(events)).not.toContain('secret');
    });

    it('leaves it cached where Nest repeats the status, header or redirect on a hit', async () => {
      const { get, logs } = await serve();
      await Promise.all([get('/revalidated'), get('/moved')]);
      expect(await get('/revalidated')).toMatchObject({ status: 203, cacheStatus: HIT });
      const headers = { location: expect.stringMatching(/^\/to\/[12]$/) };
      expect(await get('/moved')).toMatchObject({ status: 301, headers, cacheStatus: HIT });
      expect(logs).toEqual([]);
    });
  });

  describe('what a handler does to its response', () => {
    it.each(CHANGES)('is neither shared nor stored: %s', async (_name, change, seen) => {
      const { get, cache } = await serve();
      const load = gate();
      act = (...both) => load.pass().then(() => change(...both));
      const pending = times(3, () => get('/page'));
      await until(() => cache.stats().misses === 3);
      load.open();
      const responses = [...(await pending), await get('/page')];

      expect(responses.map(({ body }) => body).sort()).toEqual([1, 2, 3, 4].map((n) => `run ${n}`));
      expect(responses).toMatchObject(Array(4).fill({ ...seen, cacheStatus: BYPASS }));
    });

    it('is logged once, by the name of the header alone', async () => {
      const { get, logs } = await serve();
      act = (response) => void response.cookie('id', 'secret');
      await get('/page');
      await get('/page');
      const message = expect.stringMatching(/^Shop\.page .* sets set-cookie\./);
      expect(logs).toEqual([{ level: 'warn', message }]);
      expect(JSON.stringify(logs)).not.toContain('secret');
    });

    it('does not keep the next, public response out of the cache', async () => {
      const { get } = await serve();
      act = (response) => void response.status(503);
      await get('/page');
      act = (response) => void response.status(200);
      await get('/page');
      expect(await get('/page')).toMatchObject({ body: 'run 2', cacheStatus: HIT });
    });

    it.each([NotFoundException, ForbiddenException])(
      'makes a later %p private too',
      async (Exception) => {
        const { get, cache } = await serve();
        const load = gate();
        act = async (response, request) => {
          response.header('Cache-Control', 'private');
          await load.pass();
          throw new Exception(`Not for ${request.headers['x-request-id']}`);
        };
        const ask = async (name: number) =>
          JSON.parse((await get('/page', { 'x-request-id': name })).body).message;
        const pending = times(2, ask);
        await until(() => cache.stats().misses === 2);
        load.open();
        expect([...(await pending), await ask(2)]).toEqual([0, 1, 2].map((n) => `Not for ${n}`));
      },
    );

    it('stores nothing when it sends the response itself', async () => {
      const { get } = await serve();
      act = (response) => {
        response.hijack?.();
        rawOf(response).write(`own ${runs}`);
        setImmediate(() => rawOf(response).end());
        return 'no body';
      };
      await get('/page');
      expect((await get('/page')).body).toBe('own 2');
    });

    it('is not blamed for the 503 of a load that timed out', async () => {
      const { get, logs } = await serve({ defaults: { loadTimeout: '20ms' } });
      const query = gate();
      act = query.pass;
      expect((await get('/page')).status).toBe(503);
      query.open();
      await new Promise(setImmediate);
      expect(logs).toEqual([]);
    });

    it('gives each request its own async iterable', async () => {
      const { get, logs } = await serve();
      await get('/chunks');
      expect(await get('/chunks')).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
      expect(logs).toEqual([]);
    });

    it('stores nothing when the request gets its user during the load', async () => {
      const { get } = await serve();
      act = (_response, request) => void (request.user = { id: 1 });
      await get('/page');
      expect(await get('/page')).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
    });

    it('leaves it cached after a header that only describes the run', async () => {
      const { get, logs } = await serve();
      act = (response) => void response.header('X-Response-Time', '3ms');
      expect((await get('/page')).headers['x-response-time']).toBe('3ms');
      expect(await get('/page')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
      expect(logs).toEqual([]);
    });
  });

  describe('what middleware set before the handler', () => {
    const prepare = setting({ Vary: 'Origin', 'Cache-Control': 'no-store', 'Set-Cookie': 'a=b' });

    it('does not count', async () => {
      const { get } = await serve({ prepare });
      await get('/page');
      const headers = { vary: 'Origin' };
      expect(await get('/page')).toMatchObject({ body: 'run 1', headers, cacheStatus: HIT });
    });

    it('counts when the handler sets the same again', async () => {
      const { get } = await serve({ prepare });
      act = (response) => void response.header('Cache-Control', 'no-store');
      await get('/page');
      expect(await get('/page')).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
    });
  });

  describe('a background refresh', () => {
    /** Has an expired entry of /page, with the body `run 1`. */
    async function serveStale(setup: Setup = {}) {
      const app = await serve({ ...setup, defaults: { strategy: 'logical-expire' } });
      const { etag } = (await app.get('/page')).headers;
      const { key } = app.eventsOf('miss')[0]!;
      await app.cache.expire(key);
      const afterRefresh = async () => {
        await until(async () => !(await app.cache.peek(key))?.stale);
        return app.cache.peek(key);
      };
      return { ...app, etag, afterRefresh };
    }

    it.each(CHANGES)('removes the entry if it sets %s', async (_name, change) => {
      const { get, afterRefresh } = await serveStale();
      act = change;
      expect(await get('/page')).toMatchObject({ status: 200, body: 'run 1' });
      expect(await afterRefresh()).toBeUndefined();
    });

    it("removes the entry if it answers its request's condition with a 304", async () => {
      const { get, etag = '*', afterRefresh } = await serveStale();
      act = (response) => (response.status(304), 'no body');
      await get('/page', { 'if-none-match': etag });
      expect(await afterRefresh()).toBeUndefined();
    });

    it('removes a cached 404 if it sets that status and returns a body', async () => {
      // An entry that is ten minutes old and has five left is due for a refresh.
      const { get, cache, eventsOf } = await serve({
        serializer: LoadedEarlier,
        defaults: { emptyTtl: '15m', refreshAhead: '6m' },
      });
      act = () => Promise.reject(new NotFoundException());
      await get('/page');
      act = (response) => void response.status(404);
      expect(await get('/page')).toMatchObject({ status: 404, cacheStatus: HIT });
      await until(() => runs === 2);
      await until(async () => !(await get('/page')).body.includes('Not Found'));
      expect(await cache.peek(eventsOf('miss')[0]!.key)).toBeUndefined();
    });

    it('is stored if it sets a timing header, though its response has gone', async () => {
      const { get, etag = '*', afterRefresh } = await serveStale();
      act = (response) => void response.header('X-Response-Time', '3ms');
      await get('/page', { 'if-none-match': etag });
      expect(await afterRefresh()).toEqual({ value: 'run 2', stale: false });
    });

    describe('whose response a slow interceptor holds back', () => {
      async function serveSlowly() {
        let hold = async () => {};
        const intercept = (context: any, next: any) =>
          next.handle().pipe(
            mergeMap(async (body) => {
              await hold();
              context.getArgs()[1].header('Vary', 'Accept-Encoding');
              return body;
            }),
          );
        const app = await serveStale({
          providers: [{ provide: APP_INTERCEPTOR, useValue: { intercept } }],
        });
        hold = async () => void (await until(() => app.cache.stats().loads === 2));
        return app;
      }

      it('leaves that response alone', async () => {
        const { get, afterRefresh } = await serveSlowly();
        act = (response) => void response.status(503);
        expect(await get('/page')).toMatchObject({ status: 200, body: 'run 1' });
        expect(await afterRefresh()).toBeUndefined();
      });

      it("is not blamed for that interceptor's headers", async () => {
        const { get, afterRefresh } = await serveSlowly();
        const query = gate();
        act = query.pass;
        await get('/page');
        query.open();
        expect(await afterRefresh()).toEqual({ value: 'run 2', stale: false });
      });
    });
  });

  it('keeps http and https apart, with the key of http as it always was', async () => {
    const { get, cache, eventsOf } = await serve({ defaults: { tags: 'pages' } });
    const over = async (protocol: string) =>
      (await get('/plain', { host: 'shop.test', 'x-forwarded-proto': protocol })).body;
    const round = async () => [await over('http'), await over('https')];

    expect([...(await round()), ...(await round())]).toEqual(['run 1', 'run 2', 'run 1', 'run 2']);
    expect(eventsOf('miss')[0]!.key).toBe('Shop.plain ["shop.test","shop.test","/plain",null]');
    await cache.evictTags('pages');
    expect(await round()).toEqual(['run 3', 'run 4']);
  });

  describe('Cache-Status and Age', () => {
    it('follow what an earlier cache said', async () => {
      const { get } = await serve({ prepare: setting({ 'Cache-Status': 'Origin; hit' }) });
      expect((await get('/plain')).cacheStatus).toBe(`Origin; hit, ${MISS}`);
      expect((await get('/plain')).cacheStatus).toMatch(/^Origin; hit, CacheGuard; hit; ttl=\d+$/);
    });

    it('name this cache once when the interceptor is bound twice', async () => {
      const providers = [{ provide: APP_INTERCEPTOR, useClass: HotCacheInterceptor }];
      const { get } = await serve({ providers });
      expect((await get('/plain', { cookie: 'a=b' })).cacheStatus).toBe(BYPASS);
    });

    it('give the seconds since the load on a hit, and no age on a miss', async () => {
      const { get } = await serve({ serializer: LoadedEarlier });
      expect((await get('/plain')).headers.age).toBeUndefined();
      expect((await get('/plain')).headers.age).toMatch(/^6\d\d$/);
    });
  });
});

it.each([
  ['Content-Type', 'text/html', undefined],
  ['Vary', 'Accept-Encoding', undefined],
  ['Cache-Control', 'private', 'sets cache-control'],
  ['Set-Cookie', 'a=b', 'sets set-cookie'],
])('judges %s where a request is answered in the middle of its load', async (name, value, why) => {
  const response = new ServerResponse(new IncomingMessage(new Socket()));
  let isAnswered = false;
  const watch = new ResponseWatch(response, () => isAnswered);
  await watch.start();
  isAnswered = true;
  response.setHeader(name, value);
  expect(watch.stop('body')).toBe(why);
});
