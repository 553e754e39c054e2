// A shop on TypeORM and @nestjs-cls/transactional. It runs outside jest, which cannot load a
// CommonJS package that requires Nest 12.
import {
  ClsPluginTransactional,
  Propagation,
  Transactional,
  TransactionHost,
} from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { Global, Injectable, Module, type OnModuleInit } from '@nestjs/common';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { CacheGuardService, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { ClsModule } from 'nestjs-cls';
import 'reflect-metadata';
import { DataSource, type EntityManager, EntitySchema } from 'typeorm';
import { gate } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';

const Price = new EntitySchema<{ id: number; amount: number }>({
  name: 'price',
  columns: { id: { type: Number, primary: true }, amount: { type: Number } },
});

/** Gives every `@Transactional()` method and `withTransaction` call its `aroundTransaction`. */
@Injectable()
class CachedTransactions implements OnModuleInit {
  constructor(
    private readonly txHost: TransactionHost,
    private readonly cache: CacheGuardService,
  ) {}

  onModuleInit() {
    const begin = this.txHost.withTransaction.bind(this.txHost) as (...args: unknown[]) => any;
    this.txHost.withTransaction = (...args: unknown[]) =>
      this.cache.aroundTransaction(() => begin(...args));
  }
}

@Injectable()
class Prices {
  constructor(private readonly txHost: TransactionHost<TransactionalAdapterTypeOrm>) {}

  @HotCache({ ttl: '1h' })
  async find(id: number, manager?: EntityManager) {
    return (await (manager ?? this.txHost.tx).findOneByOrFail(Price, { id })).amount;
  }

  @HotCacheEvict({ methods: { find: (id) => [id] } })
  async update(id: number, amount: number, manager?: EntityManager) {
    await (manager ?? this.txHost.tx).update(Price, id, { amount });
  }

  @Transactional()
  inTransaction<T>(work: () => Promise<T>) {
    return work();
  }

  @Transactional(Propagation.RequiresNew)
  inNewTransaction<T>(work: () => Promise<T>) {
    return work();
  }
}

type Work = (manager?: EntityManager) => Promise<number>;

let shop: { prices: Prices; cache: CacheGuardService; db: DataSource; txHost: TransactionHost };
let close = async () => {};
let pause = gate();
let outcome: Promise<number | string>;

const RECIPES = {
  TypeORM: (work: Work) => shop.cache.aroundTransaction(() => shop.db.transaction(work)),
  withTransaction: (work: Work) =>
    shop.cache.aroundTransaction(() => shop.txHost.withTransaction(() => work())),
  '@Transactional': (work: Work) => shop.prices.inTransaction(work),
  RequiresNew: (work: Work) => shop.prices.inTransaction(() => shop.prices.inNewTransaction(work)),
  none: (work: Work) => shop.txHost.withTransaction(() => work()),
};
export type Recipe = keyof typeof RECIPES;

const commands = {
  async boot(url: string, options: CacheGuardOptions, recipe: Recipe) {
    await close();
    const db = new DataSource({ type: 'postgres', url, entities: [Price], synchronize: true });
    await (await db.initialize()).manager.save(Price, { id: 1, amount: 10 });

    @Global()
    @Module({ providers: [{ provide: DataSource, useValue: db }], exports: [DataSource] })
    class DatabaseModule {}

    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
    const plugins = [new ClsPluginTransactional({ adapter })];
    const isDecorated = recipe === '@Transactional' || recipe === 'RequiresNew';
    const app = await bootstrap(options, {
      imports: [DatabaseModule, ClsModule.forRoot({ plugins })],
      providers: isDecorated ? [Prices, CachedTransactions] : [Prices],
    });
    const [prices, cache] = [app.get(Prices), app.get(CacheGuardService)];
    shop = { prices, cache, db, txHost: app.get(TransactionHost) };
    close = () => app.close().then(() => db.destroy());
  },

  /** Updates the price in a transaction, which stays open. It may read the price back in it. */
  async begin(recipe: Recipe, amount: number, reads: boolean) {
    pause = gate();
    const work: Work = async (manager) => {
      await shop.prices.update(1, amount, manager);
      const seen = reads ? await shop.prices.find(1, manager) : amount;
      await pause.pass();
      return seen;
    };
    const running = RECIPES[recipe](work);
    outcome = running.catch((error: Error) => error.message);
    await Promise.race([pause.reached, running]);
  },
  commit: () => (pause.open(), outcome),
  rollBack: () => (pause.fail(new Error('rolled back')), outcome),
  find: () => shop.prices.find(1),
};

export type Commands = typeof commands;
serve(commands);
