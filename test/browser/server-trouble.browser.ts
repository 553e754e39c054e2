import { beforeAll, expect, it } from '@jest/globals';
import { TABLE } from '../../sample-app/products/product.js';
import { holdLocks } from '../sample-app/postgres-faults.js';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { type LivePage, startSite } from './live-page.js';

let postgres: PostgresServer;
let redis: RedisServer;
let tab: LivePage;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([PostgresServer.start(), RedisServer.start()]);
  const servers = { DATABASE_URL: `${postgres.url}&lock_timeout=200`, REDIS_URL: redis.url };
  tab = await (await startSite({ ...servers, REDIS_TIMEOUT_MS: '2000' })).open();
});

async function expectRecovery() {
  await tab.says(/You can fire again now/);
  expect(await tab.notice()).toBe('');
  expect(await tab.run('Avalanche', 5)).toMatch(/done/);
  expect(await tab.numbers('answered')).toEqual([5, 5, 5]);
}

it('a Redis that has stopped is named, until it is back', async () => {
  await redis.kill();

  expect(await tab.run('Stampede', 30)).toMatch(/not started, because Redis did not answer/);

  expect(await tab.notice()).toMatch(/^Redis does not answer.*REDIS_URL/);
  await redis.restart();
  await expectRecovery();
});

it('a PostgreSQL that stops during a run is named, until it is back', async () => {
  await tab.fire('Stampede', 30);
  await tab.says(/running unguarded/);

  await postgres.kill();

  expect(await tab.ended()).toMatch(/interrupted, because PostgreSQL did not answer/);
  expect(await tab.notice()).toMatch(/^PostgreSQL at 127.0.0.1:\d+ does not answer/);
  expect(await tab.row('failed')).toEqual(['–', '–', '–']);
  await postgres.restart();
  await expectRecovery();
});

it('a row that is locked or deleted is named, with the remedy', async () => {
  const release = await holdLocks(postgres, `SELECT FROM ${TABLE} WHERE id = 7 FOR UPDATE`);
  expect(await tab.run('Changed row', 5)).toMatch(/interrupted, because a query waited too long/);
  expect(await tab.notice()).toMatch(/^Another transaction holds a lock.*roll it back/);
  await release();

  await postgres.psql('postgres', `DELETE FROM ${TABLE} WHERE id = 7`);
  expect(await tab.run('Changed row')).toMatch(/not started, because a product was deleted/);
  expect(await tab.notice()).toMatch(/^There is no product 7\..*Restart the app/);
});
