import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Injectable, NotFoundException, Param, SetMetadata } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { HotCache } from 'nestjs-cache-guard';
import { firstValueFrom, Observable, of, throwError } from 'rxjs';
import { compile, startApp, watch } from '../support/app.js';
import { times } from '../support/async.js';
import { HOST, RedisServer } from '../support/redis-server.js';

const options = { redis: 'in-process', defaults: { ttl: '1m' } };

let serial = 0;

/** Each load gives a new number, so equal results mean one load. */
@Injectable()
class Tickets {
  @HotCache()
  async next() {
    return ++serial;
  }

  viaThis() {
    return this.next();
  }
}

describe('a method is guarded on', () => {
  @Injectable()
  class Heir extends Tickets {}
  const make = () => new Tickets();

  test.each([
    ['a singleton', { useClass: Tickets }],
    ['a subclass', { useClass: Heir }],
    ['useValue', { useValue: make() }],
    ['useFactory', { useFactory: make }],
    ['an async factory', { useFactory: async () => make() }],
  ])('%s', async (_, provider) => {
    const { module, logs } = await startApp(options, {
      providers: [{ provide: 'tickets', ...provider }],
    });
    const one = await module.resolve<Tickets>('tickets');
    const other = await module.resolve<Tickets>('tickets');
    expect(await one.next()).toBe(await other.viaThis());
    expect(logs).toEqual([]);
  });

  test('a provider that calls it in onModuleInit', async () => {
    @Injectable()
    class Warmer extends Tickets {
      warmed = 0;
      async onModuleInit() {
        this.warmed = await this.next();
      }
    }
    const { url } = await RedisServer.start();
    const { module } = await startApp({ ...options, redis: url }, { providers: [Warmer] });
    expect(await module.get(Warmer).next()).toBe(module.get(Warmer).warmed);
  });

  test('a testing module that was never initialised', async () => {
    const { url } = await RedisServer.start();
    const { module } = await compile({ ...options, redis: url }, { providers: [Tickets] });
    watch(module);
    expect(await module.get(Tickets).next()).toBe(await module.get(Tickets).next());
  });
});

test('two apps in one process share nothing', async () => {
  const { url } = await RedisServer.start();
  const start = (namespace: string) =>
    startApp({ ...options, redis: url, namespace }, { providers: [Tickets] });
  const [one, other] = [await start('app'), await start('app:v2')];
  const kept = await other.module.get(Tickets).next();
  expect(await one.module.get(Tickets).next()).not.toBe(kept);

  await one.cache.clear();
  await one.close();
  expect(await other.module.get(Tickets).next()).toBe(kept);
  expect(other.cache.stats()).toMatchObject({ loads: 1, hits: 1, evictions: 0 });
});

test('an instance that no app made runs uncached, with one warning', async () => {
  class Loose {
    @HotCache()
    async next() {
      return ++serial;
    }
  }
  const { logs } = await startApp(options);
  expect(await new Loose().next()).not.toBe(await new Loose().next());
  expect(logs).toEqual([
    { level: 'warn', message: expect.stringContaining('Loose.next does nothing') },
  ]);
});

test('a getter or a static method cannot be decorated', () => {
  const decorate = HotCache();
  expect(() => decorate({}, 'total', { get: () => 1 })).toThrow('cannot decorate total');
  expect(() => decorate(Tickets, 'create', { value: () => 1 })).toThrow('instance methods');
});

describe('a method that returns an Observable', () => {
  @Injectable()
  class Prices {
    subscriptions = 0;

    @HotCache()
    latest(): Observable<number> {
      return new Observable((subscriber) => {
        this.subscriptions++;
        of(1, 2, 3).subscribe(subscriber);
      });
    }

    @HotCache()
    failing(): Observable<number> {
      return throwError(() => new RangeError('No price.'));
    }

    @HotCache()
    undeclared() {
      return of(1);
    }
  }

  async function start() {
    return (await startApp(options, { providers: [Prices] })).module.get(Prices);
  }

  test('is loaded once for ten subscribers, who get its last value', async () => {
    const prices = await start();
    const latest = prices.latest();
    expect(prices.subscriptions).toBe(0);
    expect(await times(10, () => firstValueFrom(latest))).toEqual(Array(10).fill(3));
    expect(await firstValueFrom(prices.latest())).toBe(3);
    expect(prices.subscriptions).toBe(1);
  });

  test('passes its error on', async () => {
    await expect(firstValueFrom((await start()).failing())).rejects.toThrow(RangeError);
  });

  test('must be declared to', async () => {
    await expect((await start()).undeclared()).rejects.toThrow('Declare the return type');
  });
});

describe('on a controller', () => {
  @Controller()
  class Shop {
    @HotCache()
    @SetMetadata('role', 'guest')
    @Get('above/:id')
    async above(@Param('id') id: string) {
      return { id, serial: ++serial };
    }

    @Get('below/:id')
    @SetMetadata('role', 'guest')
    @HotCache()
    async below(@Param('id') id: string) {
      return { id, serial: ++serial };
    }

    @Get('missing')
    @HotCache()
    async missing() {
      throw new NotFoundException(`No product, at load ${++serial}`);
    }

    @Get('slow')
    @HotCache({ key: 'private-key', loadTimeout: 10 })
    slow() {
      return new Promise(() => {});
    }
  }

  async function start() {
    const { module } = await compile(options, { controllers: [Shop] });
    const app = module.createNestApplication();
    watch(app);
    await app.listen(0, HOST);
    return async (path: string) => {
      const response = await fetch(`${await app.getUrl()}/${path}`, {
        headers: { connection: 'close' },
      });
      return { status: response.status, body: await response.json() };
    };
  }

  test.each(['above', 'below'] as const)('the decorator works %s the others', async (name) => {
    const get = await start();
    const first = await get(`${name}/1`);
    expect(await get(`${name}/1`)).toEqual(first);
    expect(await get(`${name}/2`)).toMatchObject({ status: 200, body: { id: '2' } });
    expect([Shop.prototype[name].name, Shop.prototype[name].length]).toEqual([name, 1]);
    expect(new Reflector().get('role', Shop.prototype[name])).toBe('guest');
  });

  test('NotFoundException is the same 404 on a hit', async () => {
    const get = await start();
    const first = await get('missing');
    expect(first.status).toBe(404);
    expect(await get('missing')).toEqual(first);
  });

  test('a timeout is a 503 that does not show the key', async () => {
    const get = await start();
    const body = { statusCode: 503, message: 'Service Unavailable', code: 'CACHE_LOAD_TIMEOUT' };
    expect(await get('slow')).toEqual({ status: 503, body });
  });
});
