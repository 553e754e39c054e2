import { beforeAll, describe, expect, it } from '@jest/globals';
import {
  Inject,
  Injectable,
  Module,
  type ModuleMetadata,
  Optional,
  type Provider,
  Scope,
} from '@nestjs/common';
import { LazyModuleLoader, ModuleRef, REQUEST } from '@nestjs/core';
import { HotCache } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';

let redis: RedisServer;
let serial = 0;

beforeAll(async () => {
  redis = await RedisServer.start();
});

const start = (metadata: ModuleMetadata) =>
  startApp({ redis: redis.url, defaults: { ttl: '1h' } }, metadata);

function moduleWith(...providers: Provider[]) {
  @Module({ providers })
  class Feature {}
  return Feature;
}

@Injectable()
class Prices {
  constructor(@Optional() @Inject('region') public region = 'nowhere') {}

  @HotCache()
  async find(_id: number) {
    return `${this.region} ${++serial}`;
  }

  @HotCache({
    key(id) {
      return `${this.region}:${id}`;
    },
  })
  async keyed(_id: number) {
    return `${this.region} ${++serial}`;
  }
}

const make = () => new Prices();
const warning = (why: string) => [
  { level: 'warn', message: expect.stringMatching(`Prices.find is not cached, .*${why}.*\`key\``) },
];

describe('a class with an instance for each request or consumer', () => {
  const perRequest = { provide: 'region', inject: [REQUEST], useFactory: () => 'somewhere' };

  it.each<[string, object, Provider[]]>([
    ['is request-scoped', { useClass: Prices, scope: Scope.REQUEST }, []],
    ['is request-scoped', { useFactory: make, scope: Scope.REQUEST }, []],
    ['is request-scoped', { useClass: Prices, scope: Scope.REQUEST, durable: true }, []],
    ['is transient', { useClass: Prices, scope: Scope.TRANSIENT }, []],
    ['is transient', { useFactory: async () => make(), scope: Scope.TRANSIENT }, []],
    ['injects REQUEST', { useClass: Prices }, [perRequest]],
    ['injects REQUEST', { useFactory: make, inject: [REQUEST] }, []],
  ])('that %s is cached only with a key (%#)', async (why, provider, others) => {
    const providers = [{ provide: 'prices', ...provider } as Provider, ...others];
    const { module, logs, cache } = await start({ providers });
    const of = async (region: string) =>
      Object.assign(await module.resolve<Prices>('prices'), { region });
    const [eu, us, euAgain] = [await of('eu'), await of('us'), await of('eu')];

    const answers = await Promise.all([eu.find(1), us.find(1)]);
    answers.push(await us.find(1), await cache.of(eu, 'find').refresh(1));
    expect(answers.map((answer) => answer.slice(0, 2))).toEqual(['eu', 'us', 'us', 'eu']);
    expect(JSON.stringify(cache.stats().report)).toContain(`Its class ${why}`);
    expect(await cache.of(us, 'find').peek(1)).toBeUndefined();
    expect(logs).toEqual(warning(why));

    expect(await eu.keyed(1)).toBe(await euAgain.keyed(1));
    expect(await us.keyed(1)).toMatch(/^us/);
  });

  it('is not cached when ModuleRef creates it', async () => {
    const { module, logs } = await start({});
    const prices = await module.get(ModuleRef).create(Prices);
    expect(await prices.find(1)).not.toBe(await prices.find(1));
    expect(logs).toEqual(warning('is no provider'));
  });

  it('stays cached when a factory for each request only passes the singleton on', async () => {
    const useFactory = (modules: ModuleRef) => modules.get(Prices, { strict: false });
    const providers = [Prices, { provide: 'chosen', inject: [ModuleRef, REQUEST], useFactory }];
    const { module, logs } = await start({ providers });
    expect(await (await module.resolve('chosen')).find(1)).toBe(await module.get(Prices).find(1));
    expect(logs).toEqual([]);
  });
});

describe('a class that is provided twice', () => {
  const inRegion = (region: string) => moduleWith(Prices, { provide: 'region', useValue: region });
  const twice = (provider: (region: string) => object) => ({
    providers: ['eu', 'us'].map((provide) => ({ provide, ...provider(provide) }) as Provider),
  });

  it.each<[string, ModuleMetadata]>([
    ['values', twice((region) => ({ useValue: new Prices(region) }))],
    ['factories', twice((region) => ({ useFactory: async () => new Prices(region) }))],
    ['two tokens', twice(() => ({ useClass: Prices }))],
    ['modules that inject different things', { imports: [inRegion('eu'), inRegion('us')] }],
  ])('fails the boot: by %s', async (_how, metadata) => {
    await expect(start(metadata)).rejects.toThrow(
      /on Prices\.find: its class is provided as \w+ in \w+ and as \w+ in \w+,.*`key`/,
    );
  });

  const shared = new Prices();

  it.each<[string, ModuleMetadata]>([
    ['modules that list it', { imports: [moduleWith(Prices), moduleWith(Prices)] }],
    ['modules that inject the same', { imports: [inRegion('eu'), inRegion('eu')] }],
    ['an alias', { providers: [Prices, { provide: 'alias', useExisting: Prices }] }],
    [
      'factories of one instance',
      { imports: [0, 1].map(() => moduleWith({ provide: Prices, useFactory: () => shared })) },
    ],
  ])('shares its entries: by %s', async (_how, metadata) => {
    const { module, logs } = await start(metadata);
    const all = module.get(Prices, { each: true });
    expect(await all[0]!.find(1)).toBe(await all.at(-1)!.find(1));
    expect(logs).toEqual([]);
  });

  it('boots if its methods have keys', async () => {
    class Keyed {
      constructor(readonly region: string) {}

      @HotCache({
        key() {
          return this.region;
        },
      })
      async find() {
        return this.region;
      }
    }
    const { module } = await start(twice((region) => ({ useValue: new Keyed(region) })));
    expect([await module.get('eu').find(), await module.get('us').find()]).toEqual(['eu', 'us']);
  });

  it('stops sharing when a lazy module provides the second', async () => {
    const { module, logs } = await start({ imports: [inRegion('eu')] });
    await module.get(Prices).find(1);
    const lazy = await module.get(LazyModuleLoader).load(() => inRegion('us'));
    expect(await lazy.get(Prices).find(1)).toMatch(/^us/);
    expect(logs).toEqual(warning('is provided as'));
  });
});
