import { beforeAll, describe, expect, it } from '@jest/globals';
import {
  Catch,
  Controller,
  createParamDecorator,
  Get,
  Headers,
  Inject,
  Injectable,
  Req,
  Scope,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_FILTER, REQUEST } from '@nestjs/core';
import {
  CacheGuardService,
  HotCache,
  HotCacheEvict,
  HotCacheInterceptor,
} from 'nestjs-cache-guard';
import { execFileSync } from 'node:child_process';
import { get as getSecurely } from 'node:https';
import { text } from 'node:stream/consumers';
import { compile, watch } from '../../support/app.js';
import { HOST, RedisServer } from '../../support/redis-server.js';
import { PLATFORMS, serveApp } from '../../ecosystem/http.js';

let redis: RedisServer;
let runs = 0;

beforeAll(async () => {
  redis = await RedisServer.start();
});

const options = () => ({ redis: redis.url, defaults: { ttl: '1h' } });
/** The key leaves this header out, so only the library's other rules keep two clients apart. */
const addressOf = (request: any) => request.headers['x-forwarded-for'];
const Address = createParamDecorator((_data, context) => addressOf(context.getArgs()[0]));

@Injectable()
class Visitor {
  @Inject(REQUEST) request: unknown;
}

@Controller('injected')
@UseInterceptors(HotCacheInterceptor)
class Injected {
  constructor(@Inject(REQUEST) private readonly request: unknown) {}

  @Get()
  page() {
    return addressOf(this.request);
  }

  @Get('decorated')
  @HotCache()
  async decorated() {
    return addressOf(this.request);
  }
}

@Controller()
@UseInterceptors(HotCacheInterceptor)
class Indirect {
  constructor(private readonly visitor: Visitor) {}

  @Get('indirect')
  page() {
    return addressOf(this.visitor.request);
  }
}

@Injectable({ scope: Scope.REQUEST })
class PerRequestGuard {
  canActivate = () => true;
}

@Controller()
@UseGuards(PerRequestGuard)
@UseInterceptors(HotCacheInterceptor)
class Plain {
  constructor(private readonly cache: CacheGuardService) {}

  @Get('plain')
  page() {
    return `run ${++runs}`;
  }

  @Get('by-value')
  @HotCache()
  async byValue(@Address() address: string) {
    return `${address} ${++runs}`;
  }

  @Get('no-key')
  @HotCache()
  async noKey(@Req() _request: unknown) {}

  @Get('bad-option')
  badOption() {
    return this.cache.getOrLoad('key', async () => 1, { ttl: 'soon' });
  }
}

describe.each(Object.keys(PLATFORMS) as (keyof typeof PLATFORMS)[])('On %s', (platform) => {
  const serve = (...providers: any[]) =>
    serveApp(
      options(),
      { controllers: [Injected, Indirect, Plain], providers: [Visitor, ...providers] },
      { platform },
    );

  it.each(['/injected', '/injected/decorated', '/indirect'])(
    'each client of %s gets its own response, and the log says why once',
    async (path) => {
      const { get, logs } = await serve();
      for (const address of ['10.0.0.1', '10.0.0.2', '10.0.0.3']) {
        expect((await get(path, { 'x-forwarded-for': address })).body).toBe(address);
      }
      const message = expect.stringMatching(/is not cached, .* injects REQUEST/);
      expect(logs).toEqual([{ level: 'warn', message }]);
    },
  );

  it('a request-scoped guard leaves a route cached', async () => {
    const { get } = await serve();
    expect((await get('/plain')).body).toBe((await get('/plain')).body);
  });

  it("@HotCache keys a handler on a custom decorator's value", async () => {
    const { get } = await serve();
    const from = async (address: string) =>
      (await get('/by-value', { 'x-forwarded-for': address })).body;
    expect(await from('10.0.0.1')).toBe(await from('10.0.0.1'));
    expect(await from('10.0.0.2')).toMatch(/^10\.0\.0\.2 /);
  });

  it('the message of each CACHE_CONFIG is logged once, and is not sent', async () => {
    const { get, logs } = await serve();
    for (const path of ['/no-key', '/no-key', '/bad-option', '/bad-option']) {
      const { status, body } = await get(path);
      const message = 'Internal Server Error';
      expect([status, JSON.parse(body)]).toEqual([
        500,
        { statusCode: 500, message, code: 'CACHE_CONFIG' },
      ]);
    }
    expect(logs.map(({ message }) => message)).toEqual([
      expect.stringMatching(/^CACHE_CONFIG: @HotCache on Plain\.noKey: .*`key`/),
      expect.stringMatching(/^CACHE_CONFIG: getOrLoad: `ttl`/),
    ]);
  });

  it("a method's CACHE_CONFIG is logged behind the application's own filter", async () => {
    @Catch()
    class Silent {
      catch = (_error: unknown, host: any) => host.getArgs()[1].status(500).send('Sorry');
    }
    const { get, logs } = await serve({ provide: APP_FILTER, useClass: Silent });
    expect((await get('/no-key')).body).toBe('Sorry');
    expect(logs).toMatchObject([{ message: expect.stringContaining('Plain.noKey') }]);
  });
});

it('a write evicts every language that is an argument, and the routes that showed it', async () => {
  @Injectable()
  class Titles {
    title = 'old';

    @HotCache()
    async find(_id: number, language: string) {
      return `${this.title} ${language}`;
    }

    @HotCacheEvict({ methods: { find: (id) => [id] } })
    async rename(_id: number) {
      this.title = 'new';
    }
  }

  @Controller()
  @UseInterceptors(HotCacheInterceptor)
  class Pages {
    constructor(private readonly titles: Titles) {}

    @Get()
    page(@Headers('accept-language') language: string) {
      return this.titles.find(7, language);
    }
  }

  const { app, get, cache } = await serveApp(options(), {
    controllers: [Pages],
    providers: [Titles],
  });
  const round = () =>
    Promise.all(
      ['de', 'fr'].map(async (each) => (await get('/', { 'accept-language': each })).body),
    );
  await round();
  expect(await round()).toEqual(['old de', 'old fr']);
  expect(cache.stats().methods['Pages.page']!.hits).toBe(2);
  await app.get(Titles).rename(7);
  expect(await round()).toEqual(['new de', 'new fr']);
});

it('each client certificate has its own entry', async () => {
  const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout -';
  /** A key and its self-signed certificate, in one text. */
  const pemOf = (name: string) => {
    const subject = ['-subj', `/CN=${name}`, '-addext', `subjectAltName=IP:${HOST}`];
    return execFileSync('openssl', [...request.split(' '), ...subject], { stdio: 'pipe' });
  };
  const [server, ann, bob] = [pemOf('server'), pemOf('ann'), pemOf('bob')];
  const { module } = await compile(options(), { controllers: [Plain] });
  const httpsOptions = { key: server, cert: server, ca: [ann, bob], requestCert: true };
  const app = module.createNestApplication({ httpsOptions });
  watch(app);
  await app.listen(0, HOST);
  const url = `${await app.getUrl()}/plain`;
  const as = (pem: Buffer) =>
    new Promise((resolve, reject) => {
      const tls = { key: pem, cert: pem, ca: server, agent: false };
      getSecurely(url, tls, (response) => resolve(text(response))).on('error', reject);
    });

  const first = await as(ann);
  expect(await as(bob)).not.toBe(first);
  expect(await as(ann)).toBe(first);
});
