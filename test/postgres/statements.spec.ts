import { describe, expect, it } from '@jest/globals';
import type { EventEmitter } from 'node:events';
import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import pg from 'pg';
import { startApp } from '../support/app.js';
import { BLOG, createDatabase, openPool, useServers } from './support.js';

const { servers } = useServers();

/** Counts the statements that a pool's connections complete, whoever sent them. */
async function startCounting(config: pg.PoolConfig = {}) {
  const { url } = await createDatabase(servers.postgres, BLOG);
  const pool = openPool(url, { max: 1, ...config });
  let count = 0;
  pool.on('connect', (client) => {
    const { connection } = client as unknown as { connection: EventEmitter };
    connection.on('commandComplete', () => count++);
  });
  @Injectable()
  class Reader {
    @HotCache({ ttl: '1h' })
    async read(text: string, id: number) {
      const isGiven = text.includes('$1');
      return (await pool.query(text.replace('?', String(id)), isGiven ? [id] : [])).rows.length;
    }
  }
  const options = { redis: servers.redis.url, postgres: { url, driver: pg } };
  const { module, cache } = await startApp(options, { providers: [Reader] });
  const missesCost = async (text: string, from: number, misses: number) => {
    const before = count;
    for (let id = from; id < from + misses; id++) await module.get(Reader).read(text, id);
    return count - before;
  };
  return { pool, cache, missesCost };
}

describe('what a miss sends on the connection of the application', () => {
  it.each([
    ['a row', 'SELECT * FROM post WHERE id = $1'],
    ['a join', 'SELECT * FROM post p JOIN author a ON a.id = author_id WHERE p.id = $1'],
    ['values in the text', 'SELECT * FROM post WHERE id = ?'],
    ['a query that is refused', 'SELECT random() FROM post WHERE id = $1'],
  ])('is the query alone, for %s', async (_, text) => {
    const { pool, missesCost } = await startCounting();
    await missesCost(text, 0, 1);
    await pool.query('UPDATE post SET views = coalesce(views, 0) + 1');
    expect(await missesCost(text, 1, 20)).toBe(20);
  });

  it('stays under 1.1 times the queries, though each has a new connection', async () => {
    const { missesCost } = await startCounting({ maxUses: 1 });
    const text = 'SELECT * FROM post WHERE id = $1';
    await missesCost(text, 0, 60);
    expect(await missesCost(text, 60, 60)).toBeLessThanOrEqual(66);
  });
});

it('reports a table that is followed whole, with the index that would narrow it', async () => {
  const { cache, missesCost } = await startCounting();
  await missesCost(`SELECT id FROM post WHERE title = $1`, 0, 1);
  expect(JSON.stringify(cache.stats().report)).toContain(
    'CREATE INDEX ON public.post (\\"title\\")',
  );
});
