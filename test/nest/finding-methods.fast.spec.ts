import { describe, expect, it } from '@jest/globals';
import { Injectable, Module, type ModuleMetadata, type Provider, Scope } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { CacheGuardModule, CacheGuardService, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { startApp, watch } from '../support/app.js';

const OPTIONS = { redis: 'in-process', defaults: { ttl: '1h' } };
const start = (providers: Provider[], imports: ModuleMetadata['imports'] = []) =>
  startApp(OPTIONS, { providers, imports });

@Injectable()
class Rows {
  table = 'rows';
  loads = 0;

  @HotCache()
  async find(_id: number) {
    return ++this.loads;
  }

  @HotCache({
    key(id) {
      return `${this.table}:${id}`;
    },
  })
  async findInTable(_id: number) {
    return ++this.loads;
  }

  @HotCacheEvict({ methods: { find: (row) => [row.id!], findInTable: (row) => [row.id!] } })
  async remove(row: { id?: number }) {
    row.id = undefined;
  }

  @HotCacheEvict({ fromResult: ({ id }) => ({ methods: { find: [id] } }) })
  async create() {
    return { id: 1 };
  }

  async plain() {}
}

@Injectable()
class Users extends Rows {}
@Injectable()
class Orders extends Rows {}

@Injectable()
class Importer {
  writes = 0;

  @HotCacheEvict({ of: () => Rows, methods: { find: (id) => [id] } })
  async import(_id: number) {}

  @HotCacheEvict({ of: () => Rows, methods: { findInTable: (id) => [id] } })
  async importToTable(_id: number) {
    this.writes++;
  }
}

describe('cache.of, given a class', () => {
  abstract class Port {
    abstract find(id: number): Promise<number>;
  }

  it.each<[string, Provider[], string]>([
    ['its own provider, beside a subclass', [Rows, Users], 'Rows.find(1)'],
    ['its only subclass', [Users], 'Users<Rows.find(1)'],
    ['the class in its place', [{ provide: Rows, useClass: Users }, Orders], 'Users<Rows.find(1)'],
    ['a factory', [{ provide: 'rows', useFactory: async () => new Users() }], 'Users<Rows.find(1)'],
    ['a value', [{ provide: Rows, useValue: new Rows() }], 'Rows.find(1)'],
    [
      'an instance with an alias',
      [Users, { provide: 'a', useExisting: Users }],
      'Users<Rows.find(1)',
    ],
  ])('finds %s', async (_, providers, key) => {
    const { cache } = await start(providers);

    await cache.of(Rows, 'find').refresh(1);

    expect((await cache.inspect(key)).state).toBe('fresh');
    expect(cache.of(Rows, 'findInTable').key(1)).toBe('rows:1');
  });

  it('finds the class behind an abstract token', async () => {
    const { cache } = await start([{ provide: Port, useClass: Users }]);
    expect(cache.of(Port, 'find').key(1)).toBe('Users<Rows.find(1)');
  });

  it('may be called in a constructor, before that class is made', async () => {
    @Injectable()
    class Early extends Rows {
      readonly handle;
      readonly tooEarly;
      constructor(cache: CacheGuardService) {
        super();
        const handle = (this.handle = cache.of(Rows, 'findInTable'));
        this.tooEarly = handle.evict(1).catch((error: Error) => error.message);
      }
    }
    const early = (await start([Early])).module.get(Early);

    expect(early.handle.key(1)).toBe('rows:1');
    expect(await early.tooEarly).toContain('Rows has not been constructed yet');
  });

  @Module({ providers: [Rows] })
  class Other {}

  it.each<[string, Provider[], ModuleMetadata['imports']]>([
    ['is request-scoped', [{ provide: Rows, useClass: Rows, scope: Scope.REQUEST }], []],
    [
      'is request-scoped or transient',
      [{ provide: Rows, useClass: Rows, scope: Scope.TRANSIENT }],
      [],
    ],
    ['has 2 instances', [Rows], [Other]],
    ['is not provided', [], []],
    ['is not provided in this', [{ provide: Rows, useValue: { find: () => 'a mock' } }], []],
  ])('that %s, does only what needs no instance', async (why, providers, imports) => {
    const { cache, module } = await start([...providers, Importer], imports);
    const [handle, importer] = [cache.of(Rows, 'find'), module.get(Importer)];
    await handle.set([1], 7);
    expect(await cache.peek('Rows.find(1)')).toMatchObject({ value: 7 });

    await importer.import(1);

    expect(await handle.peek(1)).toBeUndefined();
    await expect(handle.refresh(1)).rejects.toThrow(`cache.of: Rows ${why}`);
    await expect(cache.of(Rows, 'findInTable').evict(1)).rejects.toThrow(`Rows ${why}`);
    await expect(importer.importToTable(1)).rejects.toThrow('give that instance to `cache.of`');
    expect(importer.writes).toBe(0);
  });

  it('refuses to guess which class is meant', async () => {
    const several = await start([Users, Orders]);
    const factory = { provide: Rows, useFactory: () => new Users(), scope: Scope.REQUEST };
    const unknown = await start([factory]);

    expect(() => several.cache.of(Rows, 'find').key(1)).toThrow('Rows stands for several classes');
    expect(() => unknown.cache.of(Rows, 'find').key(1)).toThrow('Rows comes from a factory');
  });

  it('refuses at once what is no cached method', async () => {
    const { cache, module } = await start([Rows]);
    const message = 'plain is not a method with @HotCache. These are: Rows.findInTable, Rows.find.';

    expect(() => cache.of(Rows, 'plain')).toThrow(message);
    expect(() => cache.of(module.get(Rows), 'plain')).toThrow(message);
    expect(() => cache.of(undefined as any, 'find')).toThrow('An import cycle');
  });
});

it('an eviction asks no option but the key for an instance', async () => {
  class Tagged {
    tag = 'tag';

    @HotCache({
      tags() {
        return [this.tag];
      },
    })
    async find() {}
  }
  const { cache, eventsOf } = await start([]);

  await cache.of(Tagged, 'find').evict();

  expect(eventsOf('evict')).toMatchObject([{ keys: ['Tagged.find()'] }]);
});

it('cache.of takes an instance of a request-scoped class', async () => {
  const { cache, module } = await start([{ provide: Rows, useClass: Rows, scope: Scope.REQUEST }]);
  const rows = Object.assign(await module.resolve(Rows), { table: 'mine' });

  await cache.of(rows, 'findInTable').refresh(1);

  expect([await rows.findInTable(1), (await cache.peek('mine:1'))?.value]).toEqual([1, 1]);
});

describe('@HotCacheEvict with `methods`', () => {
  it("evicts its own instance's entries, by the arguments as they were", async () => {
    const { module } = await start([Users, Orders]);
    const [users, orders] = [module.get(Users), module.get(Orders)];
    const read = async () => [
      await users.find(1),
      await users.findInTable(1),
      await orders.find(1),
    ];
    await read();

    await users.remove({ id: 1 });

    expect(await read()).toEqual([3, 4, 1]);
  });

  it('evicts by the result', async () => {
    const rows = (await start([Rows])).module.get(Rows);
    await rows.find(1);
    await rows.create();
    expect(await rows.find(1)).toBe(2);
  });

  it("evicts another class's entries", async () => {
    const { module } = await start([Rows, Importer]);
    await module.get(Rows).findInTable(1);
    await module.get(Importer).importToTable(1);
    expect(await module.get(Rows).findInTable(1)).toBe(2);
  });

  it('may be stacked, for two classes', async () => {
    @Injectable()
    class Checkout {
      @HotCacheEvict({ of: () => Users, methods: { find: (id) => [id] } })
      @HotCacheEvict({ of: () => Orders, methods: { find: (id) => [id] } })
      async pay(_id: number) {}
    }
    const { module, eventsOf } = await start([Users, Orders, Checkout]);

    await module.get(Checkout).pay(1);

    const keys = eventsOf('evict').flatMap((event) => event.keys);
    expect(keys).toEqual(['Orders<Rows.find(1)', 'Users<Rows.find(1)']);
  });

  it('evicts for a call that was made before the options were known', async () => {
    @Module({ providers: [Rows], exports: [Rows] })
    class RowsModule {}
    const useFactory = async (rows: Rows) => (await rows.remove({ id: 1 }), OPTIONS);
    const evicted: string[] = [];
    const listener = (cache: CacheGuardService) =>
      cache.events$.subscribe((event) => event.type === 'evict' && evicted.push(...event.keys));
    const module = await Test.createTestingModule({
      imports: [
        CacheGuardModule.forRootAsync({ imports: [RowsModule], inject: [Rows], useFactory }),
      ],
      providers: [{ provide: 'listener', inject: [CacheGuardService], useFactory: listener }],
    }).compile();
    watch(module);
    await module.init();

    expect(evicted).toEqual(['Rows.find(1)', 'rows:1']);
  });

  function writer(options: unknown) {
    @Injectable()
    class Writer extends Rows {
      @HotCacheEvict(options as object)
      async write() {
        return ++this.loads;
      }
    }
    return Writer;
  }

  it.each([
    [{ methods: { plain: () => [] } }, 'on Writer.write: plain is not a method with @HotCache'],
    [{ methods: { find: [1] } }, '`methods.find` must be a function'],
    [{ methods: ['find'] }, '`methods` must be an object'],
    [{ methods: {}, of: () => Rows }, 'name nothing to evict'],
    [{ methods: { find: () => [] }, of: () => Importer }, 'find is not a method with @HotCache'],
    [{ methods: { find: () => [] }, of: () => undefined }, 'An import cycle'],
    [{ methods: { find: () => [] }, of: Rows }, '`of` must be `() => Rows`'],
  ])('fails the boot for %j', async (options, message) => {
    await expect(start([writer(options)])).rejects.toThrow(message);
  });

  it('stops the write if it is given no array of arguments', async () => {
    const Writer = writer({ methods: { find: () => 1 } });
    const instance = (await start([Writer])).module.get(Writer);

    await expect(instance.write()).rejects.toThrow('`methods.find()` must be an array');
    expect(instance.loads).toBe(0);
  });

  it('logs a wrong name from the result, and still evicts the rest', async () => {
    const fromResult = () => ({ key: 'key', methods: { plain: [], find: [1] } });
    const Writer = writer({ fromResult });
    const { module, logs, eventsOf } = await start([Writer]);

    expect(await module.get(Writer).write()).toBe(1);
    expect(logs).toEqual([{ level: 'error', message: expect.stringContaining('plain is not') }]);
    expect(eventsOf('evict')).toMatchObject([{ keys: ['key', 'Writer<Rows.find(1)'] }]);
  });
});

it('warns once of a likely wrong unit in the options of a single call', async () => {
  const { cache, logs } = await start([]);
  for (const ttl of ['1m', '300ms', 300, 200]) await cache.getOrLoad('key', async () => 1, { ttl });

  expect(logs).toMatchObject([
    { message: expect.stringMatching(/^getOrLoad: `ttl: 300` is in mil/) },
  ]);
});
