import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { PrismaPg } from '@prisma/adapter-pg';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { type CachePolicy, postgresMigration } from 'nestjs-cache-guard';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { createDatabase, startReader, useServers } from '../../../test/postgres/support.js';
import { until } from '../../../test/support/async.js';
import type { PostgresServer } from '../../../test/support/postgres-server.js';
import { PrismaClient } from '../../blogs/generated/client.js';

type Rows = Record<string, unknown>[];
type Settings = Record<string, string>;

/** An ORM's way to run a query, and to run it in a transaction with some settings. */
interface Orm {
  query(text: string, settings?: Settings): Promise<Rows>;
  close(): Promise<unknown>;
}

const ORMS = Object.entries<(url: string) => Promise<Orm>>({
  async TypeORM(url) {
    const source = await new DataSource({ type: 'postgres', driver: pg, url }).initialize();
    return {
      query: (text, settings) =>
        settings
          ? source.transaction(async (manager) => {
              for (const it of Object.entries(settings)) {
                await manager.query('SELECT set_config($1, $2, true)', it);
              }
              return manager.query(text);
            })
          : source.query(text),
      close: () => source.destroy(),
    };
  },
  async Prisma(url) {
    const client = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
    return {
      async query(text, settings) {
        if (!settings) return client.$queryRawUnsafe<Rows>(text);
        const sets = Object.entries(settings).map(
          ([name, value]) => client.$executeRaw`SELECT set_config(${name}, ${value}, TRUE)`,
        );
        return (await client.$transaction([...sets, client.$queryRawUnsafe(text)])).at(-1) as Rows;
      },
      close: () => client.$disconnect(),
    };
  },
  async Drizzle(url) {
    const db = drizzle(url);
    return {
      async query(text, settings) {
        if (!settings) return (await db.execute(sql.raw(text))).rows;
        return db.transaction(async (tx) => {
          // As Drizzle's guide to Supabase does: several statements in one text.
          const sets = Object.entries(settings).map(([name, to]) =>
            name === 'role'
              ? `set local role ${to}`
              : `select set_config('${name}', '${to}', TRUE)`,
          );
          await tx.execute(sql.raw(sets.join(';')));
          return (await tx.execute(sql.raw(text))).rows;
        });
      },
      close: () => db.$client.end(),
    };
  },
});

const SCHEMA = `
  CREATE TABLE offer (id int PRIMARY KEY, name text, ends_at timestamptz);
  INSERT INTO offer VALUES (1, 'Old', 'infinity');
  CREATE FUNCTION offer_name(int) RETURNS text STABLE LANGUAGE sql AS 'SELECT name FROM offer WHERE id = $1';
  CREATE FUNCTION uid() RETURNS text STABLE LANGUAGE sql
    AS $$ SELECT current_setting('request.jwt.claims', true)::json ->> 'sub' $$;
  CREATE TABLE note (owner text PRIMARY KEY, name text); GRANT SELECT ON note TO authenticated;
  INSERT INTO note VALUES ('red', 'red'), ('blue', 'blue');
  ALTER TABLE note ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON note USING (owner = uid());
  CREATE SCHEMA red CREATE TABLE item (name text); INSERT INTO red.item VALUES ('red');
  CREATE SCHEMA blue CREATE TABLE item (name text); INSERT INTO blue.item VALUES ('blue');
  ${postgresMigration(['red.item', 'blue.item'])} SELECT`;

const { servers } = useServers();
let standby: PostgresServer;
beforeAll(async () => {
  await servers.postgres.psql('postgres', 'CREATE ROLE authenticated');
  standby = await servers.postgres.startStandby(20);
});

describe.each(ORMS)('%s', (_, open) => {
  let app: Awaited<ReturnType<typeof startReader>>;
  let [orm, ofStandby] = [] as Orm[] as [Orm, Orm];
  beforeAll(async () => {
    const { name, url } = await createDatabase(servers.postgres, SCHEMA);
    app = await startReader(servers.redis.url, url);
    await until(() => standby.psql(name, 'TABLE blue.item').catch(() => false));
    [orm, ofStandby] = await Promise.all([open(url), open(standby.urlOf(name))]);
  });
  afterAll(() => Promise.all([orm.close(), ofStandby.close()]));

  /** Calls until it hits, and gives that hit's value. */
  async function hit(key: string, work: () => Promise<Rows>, policy: CachePolicy = {}) {
    let value: unknown;
    await until(async () => {
      let ran = false;
      const load = async () => ((ran = true), (await work())[0]?.name);
      value = await app.cache.getOrLoad(key, load, { ttl: '1h', ...policy });
      expect(app.errors()).toEqual([]);
      return !ran;
    });
    return value;
  }
  const rename = (name: string) => app.pool.query('UPDATE offer SET name = $1', [name]);

  it('caches a query of the time for a second', async () => {
    const current = () =>
      hit('now', () => orm.query('SELECT name FROM offer WHERE ends_at > now()'));
    expect(await current()).toBe('Old');
    expect((await app.cache.inspect('now')).freshFor ?? 0).toBeLessThanOrEqual(1_000);
  });

  it.each([
    ['a stable function in SQL', () => orm.query('SELECT offer_name(1) AS name')],
    ['a standby that lags', () => ofStandby.query('SELECT name FROM offer WHERE id = 1')],
  ])('follows %s', async (name, work) => {
    await hit(name, work);
    await rename(name);
    expect(await hit(name, work)).toBe(name);
  });

  it.each<[string, string, (tenant: string) => Settings]>([
    [
      'note',
      'note',
      (sub) => ({ 'request.jwt.claims': JSON.stringify({ sub }), role: 'authenticated' }),
    ],
    ['item', 'red.item', (tenant) => ({ search_path: tenant })],
  ])('keeps the tenants of %s apart, and follows their rows', async (table, written, sessionOf) => {
    const of = (tenant: string) =>
      hit(table, () => orm.query(`SELECT name FROM ${table}`, sessionOf(tenant)), {
        session: () => sessionOf(tenant),
      });
    expect(await Promise.all([of('red'), of('blue')])).toEqual(['red', 'blue']);
    await app.pool.query(`UPDATE ${written} SET name = 'rose' WHERE name = 'red'`);
    expect([await of('red'), await of('blue')]).toEqual(['rose', 'blue']);
  });
});
