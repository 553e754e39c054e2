import { beforeAll, expect, it } from '@jest/globals';
import { PostgresServer } from '../support/postgres-server.js';
import { RedisServer } from '../support/redis-server.js';
import { type LivePage, startSite } from './live-page.js';

let postgres: PostgresServer;
let redis: RedisServer;
let tab: LivePage;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([PostgresServer.start(), RedisServer.start()]);
  const servers = { DATABASE_URL: postgres.url, REDIS_URL: redis.url };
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
  expect(await tab.notice()).toMatch(/^PostgreSQL does not answer/);
  expect(await tab.row('failed')).toEqual(['–', '–', '–']);
  await postgres.restart();
  await expectRecovery();
});
