import { beforeAll, beforeEach, expect, it } from '@jest/globals';
import { holdLocks } from '../sample-app/postgres-faults.js';
import { until } from '../support/async.js';
import { PostgresServer } from '../support/postgres-server.js';
import { type LivePage, type Site, startSite } from './live-page.js';

let postgres: PostgresServer;
let site: Site;
let tab: LivePage;

beforeAll(async () => {
  postgres = await PostgresServer.start();
  site = await startSite({ DATABASE_URL: postgres.url });
  tab = await site.open();
});

beforeEach(() => tab.reload());

/** Holds every query of the app, and so its run, until the function that it returns is called. */
const holdQueries = () => holdLocks(postgres, 'LOCK cache_guard_sample_products');

it('a crowd that is too large is refused', async () => {
  await tab.fire('Stampede', 3_001);
  expect(await tab.page.locator('input:invalid').count()).toBe(1);
  expect(await tab.status()).toBe('Ready.');
});

it('the size stays when the scenario changes, and each result states its own', async () => {
  await tab.run('Avalanche', 7);
  await tab.select('Unknown ids');
  expect([await tab.size.inputValue(), await tab.status()]).toEqual(['7', 'Ready.']);
  expect(await tab.row('queries')).toEqual(['–', '–']);

  await tab.size.fill('900');
  await tab.select('Avalanche');
  expect([await tab.size.inputValue(), await tab.title()]).toEqual([
    '500',
    'Avalanche, 7 requests',
  ]);
  await tab.select('Stampede');
  expect(await tab.size.inputValue()).toBe('900');
});

it('the status describes the run, though another scenario is picked', async () => {
  const release = await holdQueries();
  await tab.fire('Avalanche', 5);

  await tab.select('Stampede');

  expect(await tab.status()).toBe('Avalanche, 5 requests: starting unguarded (1 of 3)…');
  await release();
  expect(await tab.ended()).toMatch(/^Avalanche, 5 requests: done/);
  expect([await tab.title(), await tab.row('queries')]).toEqual(['Stampede', ['–', '–', '–']]);
});

it('after Stop, the last results are back, and the next run waits for the database', async () => {
  await tab.run('Unknown ids', 2);
  const before = await tab.results();
  await tab.fire('Unknown ids', 1_000);
  await tab.says(/running unguarded/);
  const release = await holdQueries();
  await until(async () => (await tab.numbers('peak'))[0]! > 20);

  await tab.stop();

  expect(await tab.ended()).toBe('Unknown ids, 1,000 requests: stopped.');
  expect(await tab.results()).toBe(before);
  await tab.fire('Avalanche', 5);
  await tab.says(/waiting for the database to finish the last run’s queries/);
  await release();
  expect(await tab.ended()).toMatch(/done/);
  expect(await tab.numbers('answered')).toEqual([5, 5, 5]);
});

it('Fire right after Stop is not refused, though the app has not heard of the stop', async () => {
  // The app never hears of it: the page drops the request, but the connection stays open.
  await tab.page.evaluate(`{
    const send = fetch;
    window.fetch = (path, { signal, ...options }) => new Promise((resolve, reject) => {
      if (path !== '/runs') return resolve(send(path));
      window.fetch = send;
      signal.onabort = reject;
      send(path, options).then((response) => (window.unread = response));
    });
  }`);
  const release = await holdQueries();
  await tab.fire('Stampede', 5);
  await tab.page.waitForFunction('window.unread');
  await tab.stop();
  await tab.says(/stopped/);

  await tab.fire('Unknown ids');

  await release();
  expect([await tab.ended(), await tab.notice()]).toEqual([expect.stringMatching(/done/), '']);
});

it('a second tab says that a run is going on, until that has ended', async () => {
  const [first, second] = [tab, await site.open()];
  const release = await holdQueries();
  await Promise.all([first.page.waitForResponse('**/runs'), first.fire('Unknown ids', 5)]);

  const status = await second.run('Avalanche', 5);

  expect(status).toBe('Avalanche, 5 requests: not started, because another run was going on.');
  await second.page.waitForResponse('**/status');
  expect(await second.notice()).toMatch(/^Another run is under way/);
  await release();
  expect(await first.ended()).toMatch(/done/);
  await second.says(/You can fire again now/);
  expect(await second.notice()).toBe('');
});
