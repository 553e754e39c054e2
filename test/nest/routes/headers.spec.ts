import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Controller, Get, Head, Header, Headers, UseInterceptors } from '@nestjs/common';
import { type CacheGuardOptions, HotCacheInterceptor } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { startApp } from '../../support/app.js';
import { gate, times, until } from '../../support/async.js';
import { RedisServer } from '../../support/redis-server.js';
import { PLATFORMS, serveApp } from '../../ecosystem/http.js';

const BYPASS = 'CacheGuard; fwd=bypass';
const HIT = expect.stringMatching(/^CacheGuard; hit; ttl=\d+$/);

const context = new AsyncLocalStorage<Record<string, string>>();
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

@Controller()
@UseInterceptors(HotCacheInterceptor)
class Shop {
  @Get('page')
  page() {
    return run();
  }

  @Get('context')
  async fromContext() {
    await run();
    return context.getStore()!;
  }

  @Get('agent')
  agent(@Headers('User-Agent') agent: string) {
    return agent;
  }

  @Head('exists')
  async exists() {
    await run();
  }
}

describe.each(Object.keys(PLATFORMS) as (keyof typeof PLATFORMS)[])('On %s', (platform) => {
  const serve = (
    { defaults, ...options }: Partial<CacheGuardOptions> = {},
    controller: any = Shop,
  ) =>
    serveApp(
      { redis: redis.url, defaults: { ttl: '1h', jitter: 0, ...defaults }, ...options },
      { controllers: [controller] },
      {
        platform,
        prepare: (app) =>
          app.use((request: any, response: any, next: () => void) => {
            if (request.url.endsWith('?device')) response.setHeader('Vary', 'Origin, User-Agent');
            context.run(request.headers, next);
          }),
      },
    );

  describe('request headers', () => {
    it('that reach the handler through async context each have their own entry', async () => {
      const { get, events } = await serve();
      const names = [
        'x-api-key',
        'accept-language',
        'accept',
        'origin',
        'baggage',
        'x-request-id2',
      ];
      const cases = names.flatMap((name) => ['secret-a', 'secret-b'].map((value) => [name, value]));
      cases.push(['forwarded', 'for=10.0.0.1;host=a.test'], ['forwarded', 'host=b.test']);
      for (const [name, value] of [...cases, ...cases]) {
        expect(JSON.parse((await get('/context', { [name!]: value })).body)[name!]).toBe(value);
      }
      expect(runs).toBe(cases.length);
      expect(JSON.stringify(events)).not.toContain('secret');
    });

    it('keep concurrent requests apart', async () => {
      const { get } = await serve();
      const load = gate();
      query = load.pass;
      const pending = times(2, (at) => get('/context', { 'x-api-key': at }));
      await until(() => runs === 2);
      load.open();
      expect((await pending).map(({ body }) => JSON.parse(body)['x-api-key'])).toEqual(['0', '1']);
    });

    it('let browsers behind a proxy share a page, in any order', async () => {
      const { get } = await serve();
      const browser = (id: number) => ({
        'user-agent': `Browser/${id}`,
        referer: `https://a.test/${id}`,
        'accept-encoding': ['gzip', 'br'][id],
        'sec-fetch-site': ['none', 'same-origin'][id],
        'x-request-id': id,
        'x-forwarded-for': `10.0.0.${id}`,
        forwarded: `for="10.0.0.${id}:80";proto=http`,
        traceparent: `00-${id}`,
      });
      await get('/page', { accept: '*/*', 'accept-language': 'de', ...browser(0) });
      const second = await get('/page', { ...browser(1), 'accept-language': 'de', accept: '*/*' });
      expect(second).toMatchObject({ body: 'run 1', cacheStatus: HIT });
    });

    it('are left out by ignoreHeaders, unless the handler takes them', async () => {
      const { get } = await serve({ routes: { ignoreHeaders: ['X-Trace', 'user-agent'] } });
      await get('/page', { 'x-trace': 1 });
      expect((await get('/page', { 'x-trace': 2 })).body).toBe('run 1');
      await get('/agent', { 'user-agent': 'a' });
      expect((await get('/agent', { 'user-agent': 'b' })).body).toBe('b');
    });

    it("that are neutral count where middleware's Vary names them", async () => {
      const { get } = await serve();
      for (const agent of ['phone', 'desktop', 'phone']) {
        const { body } = await get('/context?device', { 'user-agent': agent });
        expect(JSON.parse(body)['user-agent']).toBe(agent);
      }
      expect(runs).toBe(2);
    });

    it('are named once if they never repeat, and not if they do', async () => {
      const { get, logs } = await serve();
      for (let at = 0; at < 44; at++) await get('/page', { 'x-api-key': Math.floor(at / 2) });
      expect(logs).toEqual([]);

      for (let at = 0; at < 44; at++) await get('/page', { accept: '*/*', 'x-trace': `id-${at}` });
      const message = expect.stringMatching(/^Shop\.page .* another x-trace, .*ignoreHeaders/);
      expect(logs).toEqual([{ level: 'warn', message }]);
      expect(JSON.stringify(logs)).not.toContain('id-');
    });

    const KEY = 'Shop.page ["shop.test","shop.test","/page",null]';

    it.each<[string, Partial<CacheGuardOptions>, (cache: any) => Promise<void>]>([
      ['a tag', { defaults: { tags: 'pages' } }, (cache) => cache.evictTags('pages')],
      ['a tag of the key', { defaults: { tags: (key) => key } }, (cache) => cache.evictTags(KEY)],
      ["the URL's key", {}, (cache) => cache.evict(KEY)],
      ['that key in a scope', { scope: () => 'acme' }, (cache) => cache.evict(KEY)],
      ['that key, from memory', { defaults: { memoryTtl: '1h' } }, (cache) => cache.evict(KEY)],
    ])('do not keep an entry from its eviction by %s', async (_by, options, evict) => {
      const { get, cache } = await serve(options);
      const round = async () => {
        for (const headers of [{}, { 'accept-language': 'de' }, { 'accept-language': 'fr' }]) {
          await get('/page', { host: 'shop.test', ...headers });
        }
        return runs;
      };
      expect([await round(), await round()]).toEqual([3, 3]);
      await evict(cache);
      expect(await round()).toBe(6);
    });
  });

  describe('HEAD', () => {
    it('shares the load and the entry of GET', async () => {
      const { get, send, cache } = await serve();
      const load = gate();
      query = load.pass;
      const pending = times(10, () => send('HEAD', '/page', {}));
      await until(() => cache.stats().misses === 10);
      load.open();
      await pending;

      expect(await get('/page')).toMatchObject({ body: 'run 1', cacheStatus: HIT });
      const headers = { 'content-length': '5' };
      expect(await send('HEAD', '/page', {})).toMatchObject({
        body: '',
        headers,
        cacheStatus: HIT,
      });
      expect((await send('HEAD', '/page', { cookie: 'a=b' })).cacheStatus).toBe(BYPASS);
      expect(runs).toBe(2);
    });

    it('is protected where it has its own handler', async () => {
      const { send } = await serve();
      await send('HEAD', '/exists', {});
      expect((await send('HEAD', '/exists', {})).cacheStatus).toEqual(HIT);
      expect(runs).toBe(1);
    });
  });

  describe('a route that declares', () => {
    async function secondAnswer(name: string, value: string, isExpired = false) {
      @Controller()
      @UseInterceptors(HotCacheInterceptor)
      class Declaring {
        @Get()
        @Header(name, value)
        page() {
          return run();
        }
      }
      const defaults = { strategy: 'logical-expire' } as const;
      const { get, cache, eventsOf } = await serve({ defaults }, Declaring);
      await get('/', { host: 'shop.test' });
      if (isExpired) await cache.expire(eventsOf('miss')[0]!.key);
      return get('/', { host: 'shop.test' });
    }

    it.each([
      ['Cache-Control', 'no-cache'],
      ['Cache-Control', 'public, No-Cache="set-cookie"'],
      ['Cache-Control', 'max-age=600, s-maxage=0'],
      ['Cache-Control', 'max-age=0, must-revalidate'],
      ['Cache-Control', 'public,max-age="0"'],
      ['Pragma', 'no-cache'],
      ['Expires', '0'],
    ])('%s: %s runs each time', async (name, value) => {
      expect(await secondAnswer(name, value)).toMatchObject({ body: 'run 2', cacheStatus: BYPASS });
    });

    it.each([
      ['max-age=600', 'run 1'],
      ['max-age=600, must-revalidate', 'run 2'],
      ['Proxy-Revalidate,s-maxage=600', 'run 2'],
    ])('Cache-Control: %s gives %s once it has expired', async (value, body) => {
      expect((await secondAnswer('Cache-Control', value, true)).body).toBe(body);
    });

    it.each([
      ['max-age=0, s-maxage=600', 600],
      ['public, max-age=0600', 600],
      ['max-age=86400', 3_600],
    ])('Cache-Control: %s is fresh for %i seconds', async (value, seconds) => {
      const { cacheStatus } = await secondAnswer('Cache-Control', value);
      const left = Number(/hit; ttl=(\d+)/.exec(String(cacheStatus))![1]);
      expect(left).toBeLessThanOrEqual(seconds);
      expect(left).toBeGreaterThan(seconds - 100);
    });
  });
});

it.each([
  ['x-b3-*', 'exact names'],
  ['x-a, x-b', 'exact names'],
  ['Cookie', 'cannot have cookie'],
  ['authorization', 'cannot have authorization'],
])('refuses to ignore the header %s', async (ignoreHeaders, message) => {
  await expect(startApp({ redis: redis.url, routes: { ignoreHeaders } })).rejects.toThrow(message);
});
