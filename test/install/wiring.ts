// Small applications whose boot or shutdown differs between Nest's versions. Each takes Redis's URL.
import {
  Controller,
  forwardRef,
  Get,
  Global,
  Inject,
  Injectable,
  Module,
  Next,
  Res,
  Scope,
  Sse,
  UseInterceptors,
} from '@nestjs/common';
import type { DynamicModule, ModuleMetadata, Provider, Type } from '@nestjs/common';
import { LazyModuleLoader, REQUEST } from '@nestjs/core';
import { Test, type TestingModule, type TestingModuleBuilder } from '@nestjs/testing';
import { Redis } from 'ioredis';
import {
  CACHE_GUARD_OPTIONS,
  CacheGuardModule,
  CacheGuardService,
  EnvelopeSerializer,
  HotCache,
  HotCacheEvict,
  HotCacheInterceptor,
} from 'nestjs-cache-guard';
import { deepStrictEqual, notStrictEqual, ok, rejects, strictEqual } from 'node:assert';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Observable, of } from 'rxjs';

/** Each load gives a new id, so calls that got the same one shared a load. */
@Injectable()
class Flags {
  @HotCache({ key: (id) => `flag:${id}` })
  async read(_id: number): Promise<string> {
    return randomUUID();
  }

  /** Like TypeORM's `remove`, it unsets the id. */
  @HotCacheEvict({ key: (flag) => `flag:${flag.id}` })
  async remove(flag: { id?: number }): Promise<void> {
    delete flag.id;
  }
}

interface Reply {
  send(body: string): void;
}

@Controller()
class Pages {
  @Get('own')
  @HotCache({ key: 'own' })
  async own(@Res() reply: Reply) {
    reply.send(randomUUID());
  }

  @HotCache({ key: 'next' })
  @Get('passthrough')
  async next(@Next() next: () => void) {
    next();
  }

  @Get('passthrough')
  @HotCache({ key: 'passthrough' })
  async passthrough(@Res({ passthrough: true }) _reply: Reply) {
    return randomUUID();
  }

  @Sse('events')
  @HotCache()
  events(): Observable<{ data: string }> {
    return of({ data: 'one' }, { data: 'two' });
  }
}

const optionsOn = (redis: string) => ({
  redis,
  namespace: randomUUID(),
  redisTimeout: '10s',
  defaults: { ttl: '5m' },
});

function moduleOf(metadata: ModuleMetadata, global = false): DynamicModule {
  // Nest 10 tells modules apart by a hash, which has the class's name and not the class.
  const module = Object.defineProperty(class {}, 'name', { value: randomUUID() });
  if (global) Global()(module);
  Module(metadata)(module);
  return { module };
}

const moduleWith = (...providers: Provider[]) => moduleOf({ providers, exports: providers });

/** Compiles an application, and closes it after `use`. Returns what the library logged. */
async function using(
  app: ModuleMetadata | TestingModuleBuilder,
  use: (module: TestingModule) => Promise<unknown>,
): Promise<string[]> {
  const logs: string[] = [];
  const record = (message: string, ...rest: unknown[]) => {
    if (rest.includes('CacheGuard')) logs.push(message);
  };
  const builder = 'compile' in app ? app : Test.createTestingModule(app);
  const module = await builder.setLogger({ log() {}, warn: record, error: record }).compile();
  try {
    await use(module);
  } finally {
    await module.close();
  }
  return logs;
}

async function serving(module: TestingModule, use: (get: Getter) => Promise<void>) {
  const app = module.createNestApplication();
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  // The limit only turns a hang into a message.
  const init = () => ({ headers: { connection: 'close' }, signal: AbortSignal.timeout(20_000) });
  try {
    await use(async (path) => (await fetch(url + path, init())).text());
  } finally {
    await app.close();
  }
}
type Getter = (path: string) => Promise<string>;

async function keysOf(url: string, namespace: string): Promise<string[]> {
  const redis = new Redis(url);
  return redis.keys(`${namespace}:*:entry`).finally(() => redis.disconnect());
}

async function isCached(flags: Flags, id = 1) {
  strictEqual(await flags.read(id), await flags.read(id), 'The method is not cached.');
}

/** Answers every property with a function, as `createMock()` does. */
const deepMock = (): unknown =>
  new Proxy(() => {}, {
    get: (_target, name) => (name === 'then' ? undefined : deepMock()),
    apply: deepMock,
  });

export const wiring: Record<string, (redis: string) => Promise<void>> = {
  async 'forRootAsync may inject and call a cached provider'(redis) {
    const kinds = [Flags, { provide: Flags, useFactory: async () => new Flags() }];
    for (const provider of [...kinds, { provide: Flags, useValue: new Flags() }]) {
      const cacheGuard = CacheGuardModule.forRootAsync({
        imports: [moduleWith(provider)],
        inject: [Flags],
        useFactory: async (flags: Flags) => ({
          ...optionsOn(redis),
          namespace: await flags.read(0),
        }),
      });
      const logs = await using({ imports: [cacheGuard] }, (module) => isCached(module.get(Flags)));
      // The others may be called before they are bound, which is a warning.
      if (provider === Flags) deepStrictEqual(logs, []);
    }
  },

  async 'options that need the cache itself fail the boot, unless by forwardRef'(redis) {
    @Injectable()
    class Config {
      constructor(readonly cache: CacheGuardService) {}
    }
    @Injectable()
    class LateConfig {
      constructor(@Inject(forwardRef(() => CacheGuardService)) readonly cache: unknown) {}
    }
    const boot = (config: Type) => {
      const cacheGuard = CacheGuardModule.forRootAsync({
        imports: [moduleWith(config)],
        inject: [config],
        useFactory: () => sleep(20, optionsOn(redis)),
      });
      return using({ imports: [cacheGuard] }, (module) => module.init());
    };
    // Nest 12 finds this cycle by itself.
    await rejects(boot(Config), /need Config, which needs CacheGuardService,|circular dependency/);
    await boot(LateConfig);
  },

  async 'a serializer may inject a cached provider'(redis) {
    @Injectable()
    class Serializer extends EnvelopeSerializer {
      @Inject(Flags) flags!: Flags;
    }
    const imports = [
      CacheGuardModule.forRoot({ ...optionsOn(redis), serializer: Serializer }),
      moduleOf({ providers: [Flags], exports: [Flags] }, true),
    ];
    await using({ imports }, (module) => isCached(module.get(Flags)));
  },

  async 'a factory that calls a cached method at boot fills the cache'(redis) {
    const warm = { provide: 'warm', inject: [Flags], useFactory: (flags: Flags) => flags.read(1) };
    const imports = [CacheGuardModule.forRoot(optionsOn(redis))];
    await using({ imports, providers: [Flags, warm] }, async (module) => {
      strictEqual(await module.get(Flags).read(1), module.get('warm'));
    });
  },

  async 'an eviction made before the options are known is delivered'(redis) {
    const options = optionsOn(redis);
    const first = { imports: [CacheGuardModule.forRoot(options)], providers: [Flags] };
    await using(first, (module) => module.get(Flags).read(1));
    strictEqual((await keysOf(redis, options.namespace)).length, 1);

    const cacheGuard = CacheGuardModule.forRootAsync({
      imports: [moduleWith(Flags)],
      inject: [Flags],
      useFactory: (flags: Flags) => flags.remove({ id: 1 }).then(() => options),
    });
    await using({ imports: [cacheGuard] }, async (module) => {
      await module.init();
      deepStrictEqual(await keysOf(redis, options.namespace), []);
    });
  },

  async 'methods and routes run uncached among automatic mocks'() {
    @Controller()
    @UseInterceptors(HotCacheInterceptor)
    class Home {
      @Get()
      page() {
        return 'home';
      }
    }
    for (const mock of [() => ({}), deepMock]) {
      const app = Test.createTestingModule({ providers: [Flags], controllers: [Home] });
      await using(app.useMocker(mock), async (module) => {
        const flags = module.get(Flags);
        strictEqual(typeof (await flags.read(1)), 'string');
        notStrictEqual(await flags.read(1), await flags.read(1));
        await serving(module, async (get) => strictEqual(await get('/'), 'home'));
      });
    }
  },

  async 'a handler that sends its own response runs uncached, with an error'(redis) {
    const app = { imports: [CacheGuardModule.forRoot(optionsOn(redis))], controllers: [Pages] };
    const logs = await using(app, (module) =>
      serving(module, async (get) => {
        notStrictEqual(await get('/own'), await get('/own'));
        strictEqual(await get('/passthrough'), await get('/passthrough'));
        deepStrictEqual((await get('/events')).match(/data: .*/g), ['data: one', 'data: two']);
      }),
    );
    const named = logs.map((line) => /Pages\.(\w+) does nothing/.exec(line)?.[1]);
    deepStrictEqual(named.sort(), ['events', 'next', 'own']);
  },

  async 'an eviction in onApplicationShutdown is delivered in every import order'(redis) {
    @Injectable()
    class Leaver {
      constructor(private readonly cache: CacheGuardService) {}

      async onApplicationShutdown() {
        await sleep(1);
        await this.cache.evict('left');
      }
    }
    const layouts: ((cacheGuard: DynamicModule) => ModuleMetadata)[] = [
      (cacheGuard) => ({ imports: [cacheGuard], providers: [Leaver] }),
      (cacheGuard) => ({ imports: [cacheGuard, moduleWith(Leaver)] }),
      (cacheGuard) => ({ imports: [moduleWith(Leaver), cacheGuard] }),
      (cacheGuard) => ({ imports: [cacheGuard, moduleOf({ providers: [Leaver] }, true)] }),
      (cacheGuard) => ({ imports: [moduleOf({ providers: [Leaver] }, true), cacheGuard] }),
      (cacheGuard) => ({ imports: [moduleOf({ imports: [moduleWith(Leaver)] }), cacheGuard] }),
      (cacheGuard) => ({ imports: [moduleOf({ imports: [cacheGuard] }), moduleWith(Leaver)] }),
    ];
    for (const layout of layouts) {
      const options = optionsOn(redis);
      let cache!: CacheGuardService;
      await using(layout(CacheGuardModule.forRoot(options)), async (module) => {
        cache = (await module.init()).get(CacheGuardService);
        await cache.set('left', 1);
      });
      deepStrictEqual(await keysOf(redis, options.namespace), [], String(layout));
      const afterwards = await cache.evict('left').catch((error) => error.code);
      strictEqual(afterwards, 'CACHE_UNAVAILABLE', 'The connection is still open.');
    }
  },

  async 'every kind of provider in a lazy module is cached'(redis) {
    const providers = [
      { provide: 'class', useClass: Flags },
      { provide: 'value', useValue: new Flags() },
      { provide: 'factory', useFactory: () => new Flags() },
      { provide: 'async factory', useFactory: async () => new Flags() },
      { provide: 'request factory', useFactory: () => new Flags(), scope: Scope.REQUEST },
    ];
    const imports = [CacheGuardModule.forRoot(optionsOn(redis))];
    const logs = await using({ imports }, async (module) => {
      await module.init();
      const lazy = await module.get(LazyModuleLoader).load(() => moduleOf({ providers }));
      for (const { provide } of providers) await isCached(await lazy.resolve<Flags>(provide));
    });
    deepStrictEqual(logs, []);
  },

  async 'two registrations fail the boot, with an error that says how they differ'(redis) {
    const [first, last] = [optionsOn('in-process'), optionsOn(redis)];
    const imports = [CacheGuardModule.forRoot(first), CacheGuardModule.forRoot(last)];
    await rejects(
      using({ imports, providers: [Flags] }, (module) => module.init()),
      /They differ in redis, namespace\./,
    );
  },

  async 'default keys are not shared by instances that may differ'(redis) {
    @Injectable()
    class Cart {
      constructor(@Inject(REQUEST) readonly request: unknown) {}

      @HotCache()
      async total(): Promise<string> {
        return randomUUID();
      }
    }
    const imports = [CacheGuardModule.forRoot(optionsOn(redis))];
    const logs = await using({ imports, providers: [Cart] }, async (module) => {
      const cart = await (await module.init()).resolve(Cart);
      notStrictEqual(await cart.total(), await cart.total());
    });
    strictEqual(logs.length, 1);
    ok(logs[0]!.includes('request-scoped'), logs[0]);
  },

  async 'overrideProvider(CACHE_GUARD_OPTIONS) keeps a test off Redis'(redis) {
    const options = optionsOn(redis);
    class Config {
      createCacheGuardOptions = () => options;
    }
    for (const cacheGuard of [
      CacheGuardModule.forRoot(options),
      CacheGuardModule.forRootAsync({ useFactory: async () => options }),
      CacheGuardModule.forRootAsync({ useClass: Config }),
    ]) {
      const imports = [moduleOf({ imports: [cacheGuard], providers: [Flags] })];
      const app = Test.createTestingModule({ imports })
        .overrideProvider(CACHE_GUARD_OPTIONS)
        .useValue({ ...options, redis: 'in-process' });
      await using(app, async (module) => isCached((await module.init()).get(Flags)));
      deepStrictEqual(await keysOf(redis, options.namespace), []);
    }
  },
};
