import { afterAll, beforeAll, beforeEach } from '@jest/globals';
import type { Provider } from '@nestjs/common';
import { postgresMigration } from 'nestjs-cache-guard';
import type { CacheGuardOptions, PostgresOptions } from 'nestjs-cache-guard';
import { createDatabase, useServers } from '../../../test/postgres/support.js';
import { startApp } from '../../../test/support/app.js';
import { until } from '../../../test/support/async.js';
import { startBouncer } from '../../../test/support/postgres-bouncer.js';
import { SCHEMA, type Setup } from '../../blogs/blog.js';
import { drizzle } from '../../blogs/drizzle.js';
import { knex } from '../../blogs/knex.js';
import { kysely } from '../../blogs/kysely.js';
import { mikroOrm } from '../../blogs/mikro-orm.js';
import { prisma } from '../../blogs/prisma.js';
import { sequelize } from '../../blogs/sequelize.js';
import { typeorm } from '../../blogs/typeorm.js';

export const ORMS = Object.entries<(url: string) => Promise<Setup>>({
  TypeORM: typeorm,
  Prisma: prisma,
  Drizzle: drizzle,
  MikroORM: mikroOrm,
  Sequelize: sequelize,
  Knex: knex,
  Kysely: kysely,
});

export const ROUTES = ['directly', 'behind PgBouncer'] as const;

const { servers } = useServers();

interface Extras<S> {
  providers?: Provider[];
  options?: Partial<CacheGuardOptions>;
  driver?: (setup: S) => PostgresOptions['driver'];
}

async function startBlog<S extends Setup>(
  setUp: (url: string) => Promise<S>,
  route: (typeof ROUTES)[number],
  { providers = [], options, driver = (it) => it.driver }: Extras<S>,
) {
  const { name, outside } = await createDatabase(servers.postgres, SCHEMA, false);
  const host = route === 'directly' ? servers.postgres : await startBouncer(servers.postgres);
  const url = host.urlOf(name);
  const setup = await setUp(url);
  await setup.migrate(postgresMigration());
  const app = await startApp(
    {
      redis: servers.redis.url,
      postgres: { url, driver: driver(setup), maxLag: '1m' },
      defaults: { ttl: '1h', types: setup.types },
      ...options,
    },
    { providers: [setup.service, ...setup.providers, ...providers] },
  );
  const { cache, module, events } = app;

  /** Resolves once all that was committed before the call has been evicted. */
  const caughtUp = async () => {
    const began = performance.now();
    await until(() => cache.stats().postgres!.lag + 20 < performance.now() - began);
  };
  const isHit = async (call: () => Promise<unknown>) => {
    const { loads } = cache.stats();
    await call();
    return cache.stats().loads === loads;
  };
  /** Gives the result of a hit. On a busy machine, a write may be evicted a second time. */
  const hit = async <T>(call: () => Promise<T>) => {
    let result!: T;
    await until(async () => {
      const wasHit = await isHit(async () => (result = await call()));
      if (errors().length > 0) throw new Error(errors().join('\n'));
      return wasHit;
    }, 10_000);
    return result;
  };
  /** Those of the present test. */
  const errors = () => app.eventsOf('error').map(({ error }) => (error as Error).message);
  const close = () => app.close().then(() => setup.close());
  await caughtUp();
  const blog = module.get(setup.service);
  return { setup, blog, module, cache, events, outside, caughtUp, isHit, hit, errors, close };
}

/** One application for a group of tests. Each test has the 20 rows from `id` on to itself. */
export function useBlog<S extends Setup>(
  setUp: (url: string) => Promise<S>,
  route: (typeof ROUTES)[number],
  extras: Extras<S> = {},
) {
  const app = { id: 1 - 20 } as Awaited<ReturnType<typeof startBlog<S>>> & { id: number };
  beforeAll(async () => void Object.assign(app, await startBlog(setUp, route, extras)));
  beforeEach(() => {
    app.id += 20;
    app.events.length = 0;
  });
  afterAll(() => app.close?.());
  return app;
}
