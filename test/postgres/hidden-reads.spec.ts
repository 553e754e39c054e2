import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import DataLoader from 'dataloader';
import { Redis } from 'ioredis';
import { cacheTag, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import pg from 'pg';
import { startApp } from '../support/app.js';
import { gate, sleep, times } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { startWorker } from '../support/fleet.js';
import {
  BLOG,
  connect,
  createDatabase,
  openPool,
  type ReaderApp,
  retitle,
  TITLE,
  useServers,
} from './support.js';
import type { Commands } from './worker.js';

const { servers, start } = useServers();

const NAMES = 'SELECT id, name FROM author WHERE id = ANY ($1)';
type Batch = (app: ReaderApp, ids: readonly number[]) => Promise<{ id: number; name: string }[]>;

const between =
  (first: string, last: string): Batch =>
  async ({ pool }, ids) => {
    const client = await pool.connect();
    await client.query(first);
    const { rows } = await client.query(NAMES, [ids]);
    await client.query(last);
    client.release();
    return rows;
  };

const BATCHES = Object.entries<Batch>({
  'another query': between('SELECT 1', 'SELECT count(*) FROM comment'),
  COMMIT: between('BEGIN READ ONLY', 'COMMIT'),
  RESET: between('SET statement_timeout = 5000', 'RESET statement_timeout'),
  'a timer': async ({ pool }, ids) => (await pool.query(NAMES, [ids]).finally(() => sleep(2))).rows,
  'a cached call': async ({ load, pool }, ids) =>
    (await load(`names ${ids}`, async () => (await pool.query(NAMES, [ids])).rows)).value,
});

describe.each(BATCHES)('a batch for several callers that ends with %s', (ending, batch) => {
  /** It runs when `release` opens, in the context of its first caller. */
  const loaderOf = (app: ReaderApp, release: Promise<void>) =>
    new DataLoader(
      async (ids: readonly number[]) => {
        const rows = await batch(app, ids);
        return ids.map((id) => rows.find((row) => row.id === id)!.name);
      },
      { cache: false, batchScheduleFn: (send) => void release.then(send) },
    );

  it('counts for each load that waited for it', async () => {
    const app = await start();
    const all = gate();
    const loader = loaderOf(app, all.reached);
    let waiting = 0;
    const byline = (id: number) =>
      app.load(`byline:${id}`, async () => {
        const { rows } = await app.pool.query('SELECT title FROM post WHERE id = $1', [id]);
        const name = loader.load(id);
        if (++waiting === 2) void all.pass();
        return `${rows[0].title} by ${await name}`;
      });
    await Promise.all([byline(1), byline(2)]);
    expect(await Promise.all([byline(1), byline(2)])).toMatchObject([
      { ran: false },
      { ran: false },
    ]);

    await app.pool.query(`UPDATE author SET name = upper(name)`);
    const after = await Promise.all([byline(1), byline(2)]);
    expect(after.map(({ value }) => value)).toEqual(['One by ANN', 'Two by BOB']);
  });

  it('counts for a load that awaits its answer only later', async () => {
    const app = await start();
    const all = gate();
    const loader = loaderOf(app, all.reached);
    let [waiting, isAnswered] = [0, false];
    const name = (id: number) =>
      app.load(`name:${id}`, async () => {
        const answer = loader.load(id);
        if (++waiting === 2) void all.pass();
        while (id === 2 && !isAnswered) await sleep(1);
        const value = await answer;
        isAnswered = true;
        return value;
      });
    await Promise.all([name(1), name(2)]);
    expect(await name(2)).toEqual({ value: 'Bob', ran: false });
    await app.pool.query(`UPDATE author SET name = upper(name)`);
    expect((await name(2)).value).toBe('BOB');
  });

  it('leaves no old result if the load that began it has ended', async () => {
    const app = await start();
    const all = gate();
    const loader = loaderOf(app, all.reached);
    let waiting = 0;
    const ask = (id: number) => {
      if (++waiting === 2) void all.pass();
      return loader.load(id);
    };
    const name = () => app.load('name', () => ask(2));
    await Promise.all([app.load('hasty', async () => void ask(1)), name()]);
    await app.pool.query(`UPDATE author SET name = upper(name)`);
    expect((await name()).value).toBe('BOB');
  });

  it('leaves a load unstored if it ran outside any', async () => {
    const app = await start();
    const joined = gate();
    const loader = loaderOf(app, joined.reached);
    const uncached = loader.load(2);
    const work = async () => {
      await app.pool.query(TITLE);
      const name = loader.load(1);
      void joined.pass();
      return name;
    };
    await Promise.all([app.load('k', work), uncached]);
    const advice = ending === 'a cached call' ? 'Give it a tag' : 'shared DataLoader';
    expect(app.errors()).toEqual([expect.stringContaining(advice)]);
    expect((await app.load('k', work)).ran).toBe(true);
  });
});

it.each<[string, (app: ReaderApp) => Promise<string>]>([
  ['a query', async ({ pool }) => (await pool.query(TITLE)).rows[0].title],
  ['a cached call', (app) => app.title()],
])(
  'keeps no result that %s read before the load, and another load passed on',
  async (_, titleOf) => {
    const app = await start();
    const [middleBegan, read, lastBegan] = [gate(), gate(), gate()];
    let [ofFirst, ofMiddle]: Promise<string>[] = [];
    const relay = async () => (await middleBegan.pass(), ofFirst!);
    const readTitle = async () => {
      const title = await titleOf(app);
      await read.pass();
      return title;
    };
    const middle = app.load('middle', () => (ofMiddle = relay()));
    await middleBegan.reached;
    const first = app.load('first', () => (ofFirst = readTitle()));
    await read.reached;
    await app.pool.query(retitle('New'));
    const last = app.load('last', () => (void lastBegan.pass(), ofMiddle!));
    await lastBegan.reached;
    await sleep(0);
    middleBegan.open();
    read.open();
    await Promise.all([first, middle, last]);
    expect(await app.load('last', async () => 'New')).toEqual({ value: 'New', ran: true });
    expect(JSON.stringify(app.cache.stats().report)).toContain('had read before it began');
  },
);

it('stores no load that another has answered with data from elsewhere', async () => {
  const app = await start();
  const client = new Redis(servers.redis.url);
  onCleanUp(() => client.disconnect());
  const [mayRead, hasRead] = [gate(), gate()];
  let shared!: Promise<string>;
  const readRate = async () => {
    await mayRead.pass();
    const rate = await client.echo('old');
    await app.pool.query(TITLE);
    return rate;
  };
  const first = app.load('first', async () => {
    shared = readRate();
    await shared;
    await hasRead.pass();
  });
  await mayRead.reached;
  await app.load('second', () => {
    mayRead.open();
    return shared;
  });
  hasRead.open();
  await first;
  expect(await app.load('second', async () => 'new')).toEqual({ value: 'new', ran: true });
});

it('stores a load that uses a client which an earlier load has connected', async () => {
  const app = await start();
  const client = new Redis(servers.redis.url, { lazyConnect: true });
  onCleanUp(() => client.disconnect());
  const work = async () => (
    cacheTag('rates'),
    [await client.ping(), (await app.pool.query(TITLE)).rowCount]
  );
  await app.load('first', work);
  await app.load('later', work);
  expect((await app.load('later', work)).ran).toBe(false);
});

it('frees loads that have waited for each other in a chain', async () => {
  const { url } = await createDatabase(servers.postgres);
  const env = { REDIS: servers.redis.url, DATABASE: url, NAMESPACE: 'chain' };
  const { call } = await startWorker<Commands>(new URL('./worker.ts', import.meta.url), env);
  expect(await call.loadInChain(200)).toBeLessThan(50);
});

it('keeps loads apart that only wait for a connection or a slot', async () => {
  const app = await start(BLOG, { poolSize: 1, maxConcurrentLoads: 3 });
  const load = (id: number) =>
    app.load(`k${id}`, async () => {
      const client = id % 2 ? await app.pool.connect() : undefined;
      const { rows } = await (client ?? app.pool).query('SELECT * FROM post WHERE id = $1', [id]);
      client?.release();
      return rows;
    });
  await Promise.all([times(12, load), times(30, () => app.pool.query('SELECT now()'))]);
  for (let id = 0; id < 12; id++) {
    const { dependsOn } = await app.cache.inspect(`k${id}`);
    expect(dependsOn?.sort()).toEqual(['pg all', 'pg public.post', `pg public.post id=${id}`]);
  }
});

describe('a row that was read before the load', () => {
  class Author {
    constructor(
      public id: number,
      public name: string,
      public karma = 0,
    ) {}
  }

  it.each([
    ['of a table that it did not read', TITLE],
    ['beside another row of its table', 'SELECT * FROM author WHERE id = 2'],
  ])('leaves the result unstored, %s', async (_, text) => {
    const app = await start();
    const work = (query: string) => async () => {
      await app.pool.query(query);
      return [{ author: { ...new Author(1, 'Ann') } }];
    };
    await app.load('k', work(text));
    expect(app.errors()).toEqual([
      expect.stringMatching(/a row of public.author that no query .* \(at result\[\]\.author\)/),
    ]);
    const read = work('SELECT * FROM author WHERE id = 1');
    expect([await app.load('k', read), await app.load('k', read)]).toMatchObject([
      { ran: true },
      { ran: false },
    ]);
  });

  it.each<[string, string, (row: Record<string, unknown>) => unknown]>([
    ['a DTO', 'SELECT * FROM post', ({ id, title, views }) => ({ id, name: title, karma: views })],
    [
      'a join',
      'SELECT p.id + 5 AS id, name, karma FROM post p JOIN author a ON a.id = 1',
      (it) => it,
    ],
    [
      'JSON',
      `SELECT json_build_object('id', id, 'name', title, 'karma', 1.50) FROM post`,
      (it) => it,
    ],
  ])('is not seen in %s that only looks like one', async (_, text, map) => {
    const app = await start();
    const work = async () => (await app.pool.query(text)).rows.map(map);
    await app.load('k', work);
    expect(app.errors()).toEqual([]);
    expect((await app.load('k', work)).ran).toBe(false);
  });

  it('is seen though a row that the load read has a copy of its values', async () => {
    const app = await start();
    const remembered = Promise.resolve({ id: 1, name: 'One', karma: 0 });
    await app.load('k', async () => [(await app.pool.query('TABLE post')).rows, await remembered]);
    expect(app.errors()).toEqual([expect.stringContaining('a row of public.author that no query')]);
  });

  it('leaves it unstored as an argument, unless all of it is in the key', async () => {
    const { url } = await createDatabase(servers.postgres);
    const pool = openPool(url);
    const count = async (author: Author) => `${author.name}: ${(await pool.query(TITLE)).rowCount}`;
    @Injectable()
    class Authors {
      @HotCache({ ttl: '1h', key: (author: Author) => `summary:${author.id}` })
      summary(author: Author) {
        return count(author);
      }
      @HotCache({ ttl: '1h' })
      whole(author: Author) {
        return count(author);
      }
      @HotCache({ ttl: '1h', key: ({ id, page }: { id: number; page: number }) => `${id}:${page}` })
      async page(_query: { id: number; page: number }) {
        return (await pool.query(TITLE)).rows;
      }
    }
    const options = { redis: servers.redis.url, postgres: { url, driver: pg }, settleTime: 0 };
    const app = await startApp(options, { providers: [Authors] });
    const authors = app.module.get(Authors);
    for (const name of ['Ann', 'Anna', 'Anna']) {
      expect(await authors.summary(new Author(1, name))).toBe(`${name}: 1`);
      expect(await authors.whole({ ...new Author(1, name) })).toBe(`${name}: 1`);
      await authors.page({ id: 1, page: 1 });
    }
    expect(app.logs).toEqual([
      {
        level: 'error',
        message: expect.stringContaining('An argument looks like a row of public.author'),
      },
    ]);
    expect(app.cache.stats().methods).toMatchObject({
      'Authors.summary': { loads: 1 },
      'Authors.whole': { hits: 1 },
      'Authors.page': { hits: 2 },
    });
  });
});

it('follows the queries of a nested call and of a batch', async () => {
  const { url } = await createDatabase(servers.postgres);
  const pool = openPool(url);
  @Injectable()
  class Posts {
    @HotCacheMany({
      ttl: '1h',
      key: (id: number) => `post:${id}`,
      idOf: (row: { id: number }) => row.id,
    })
    async many(ids: number[]): Promise<{ id: number; title: string }[]> {
      return (await pool.query('SELECT * FROM post WHERE id = ANY ($1)', [ids])).rows;
    }
    @HotCache({ ttl: '1h' })
    async page(size: number) {
      return this.many(Array.from({ length: size }, (_, id) => id));
    }
  }
  const options = { redis: servers.redis.url, postgres: { url, driver: pg }, settleTime: 0 };
  const app = await startApp(options, { providers: [Posts] });
  const posts = app.module.get(Posts);
  for (const size of [3, 90]) {
    await posts.page(size);
    await posts.page(size);
    await pool.query(retitle(`Of ${size}`));
    expect((await posts.page(size))[0]).toMatchObject({ title: `Of ${size}` });
  }
  expect(app.cache.stats().methods['Posts.page']).toMatchObject({ hits: 2, errors: 0 });
  expect((await app.cache.inspect('post:80')).dependsOn).toContain('pg public.post * [rows]');
});

it('follows the values that a query was sent with', async () => {
  const app = await start();
  const client = await connect(app.url);
  const work = async () => {
    const ids = [1];
    const sent = client.query('SELECT title FROM post WHERE id = ANY ($1)', [ids]);
    ids.pop();
    return (await sent).rows;
  };
  await app.load('k', work);
  await app.pool.query(retitle('New'));
  expect((await app.load('k', work)).value).toEqual([{ title: 'New' }]);
});

it('stores a load that only calls a method which has opted out', async () => {
  const app = await start();
  const work = () => app.cache.getOrLoad('rate', async () => 2, { ttl: '1h', postgres: false });
  await app.load('k', work);
  expect(await app.load('k', work)).toEqual({ value: 2, ran: false });
});
