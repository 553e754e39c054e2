// A shop on PostgreSQL that keeps its context in nestjs-cls. It runs outside jest, which cannot
// load a CommonJS package that requires Nest 12.
import { BadRequestException, Controller, Get, Module, Param, Put } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { CacheGuardModule, CacheGuardService, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { ClsModule, ClsService } from 'nestjs-cls';
import pg from 'pg';
import 'reflect-metadata';
import { HOST } from '../support/redis-server.js';
import { serve } from '../support/serve.js';

let pool: pg.Pool;

async function transaction<T>(work: (session: pg.PoolClient) => Promise<T>) {
  const session = await pool.connect();
  try {
    await session.query('BEGIN');
    const result = await work(session);
    await session.query('COMMIT');
    return result;
  } catch (error) {
    await session.query('ROLLBACK');
    throw error;
  } finally {
    session.release();
  }
}

@Controller('price')
class Shop {
  constructor(private readonly cls: ClsService) {}

  @Get()
  @HotCache({ key: 'price' })
  async find(): Promise<number> {
    const { rows } = await this.query('SELECT price FROM prices WHERE tenant = $1');
    return rows[0].price;
  }

  @Put(':price')
  async reprice(@Param('price') price: string) {
    const hooks: (() => Promise<void>)[] = [];
    const saved = await transaction((session) =>
      this.cls.runWith({ ...this.cls.get(), transaction: { session, hooks } } as any, async () => {
        await this.update(Number(price));
        if ((await this.find()) < 0) throw new BadRequestException();
        return this.find();
      }),
    );
    for (const hook of hooks) await hook();
    return saved;
  }

  @HotCacheEvict({ key: 'price' })
  async update(price: number) {
    await this.query('UPDATE prices SET price = $2 WHERE tenant = $1', price);
  }

  private query(sql: string, ...values: unknown[]) {
    const session = this.cls.get('transaction')?.session ?? pool;
    return session.query(sql, [this.cls.get('tenant'), ...values]);
  }
}

let cache: CacheGuardService;

const commands = {
  async serveShop(url: string, options: CacheGuardOptions) {
    pool = new pg.Pool({ connectionString: url });

    @Module({
      controllers: [Shop],
      imports: [
        ClsModule.forRoot({
          global: true,
          middleware: {
            mount: true,
            setup: (cls, { headers }) => cls.set('tenant', headers.tenant),
          },
        }),
        CacheGuardModule.forRootAsync({
          inject: [ClsService],
          useFactory: (cls: ClsService): CacheGuardOptions => ({
            ...options,
            scope: () => cls.get('tenant'),
            defaults: { ttl: '1h', bypass: () => cls.has('transaction') },
            deferEvict: (evict) =>
              cls.has('transaction') ? void cls.get('transaction').hooks.push(evict) : evict(),
          }),
        }),
      ],
    })
    class ShopModule {}

    const app = await NestFactory.create(ShopModule, { logger: false, abortOnError: false });
    cache = app.get(CacheGuardService);
    await app.listen(0, HOST);
    return app.getUrl();
  },
  shopStats: () => cache.stats(),
};

export type Commands = typeof commands;
serve(commands);
