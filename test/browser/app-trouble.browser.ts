import { beforeAll, expect, it } from '@jest/globals';
import { serve } from '../sample-app/program.js';
import { sleep } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { type LivePage, type Site, startSite } from './live-page.js';

let DATABASE_URL: string;
let site: Site;
let tab: LivePage;
let lastResults: string;

beforeAll(async () => {
  DATABASE_URL = (await PostgresServer.start()).url;
  site = await startSite({ DATABASE_URL });
  tab = await site.open();
  await tab.run('Unknown ids', 2);
  lastResults = await tab.results();
});

function freeze() {
  site.app.signal('SIGSTOP');
  const thaw = () => site.app.signal('SIGCONT');
  onCleanUp(thaw);
  return thaw;
}

it('an app that stands still for a moment is named, and no guard is blamed', async () => {
  await tab.fire('Stampede', 30);
  await tab.says(/running mutex/);

  const thaw = freeze();
  await sleep(2_000);
  thaw();

  expect(await tab.ended()).toMatch(/interrupted, because the app did not answer for a moment/);
  expect(await tab.notice()).toMatch(/no fault of a guard/);
  expect(await tab.row('failed')).toEqual(['–', '–', '–']);
});

it('an app that stays frozen is given up on, until it answers again', async () => {
  const hasty = await site.open();
  await hasty.page.clock.install();
  await hasty.fire('Stampede', 30);
  await hasty.says(/running unguarded/);

  const thaw = freeze();
  while (!(await hasty.notice())) await hasty.page.clock.fastForward(10_000);

  expect(await hasty.notice()).toMatch(/The app does not answer.*restart it/);
  expect(await hasty.ended()).toMatch(/interrupted, because the app did not answer\.$/);
  thaw();
  await hasty.says(/You can fire again now/);
  expect(await hasty.notice()).toBe('');
});

it('a run that the app cuts short replaces nothing', async () => {
  await tab.fire('Unknown ids', 30);
  await tab.says(/running unguarded/);

  site.app.signal('SIGINT');

  expect(await site.app.exited).toBe('SIGINT');
  expect(await tab.ended()).toMatch(/interrupted, because the app/);
  expect(await tab.results()).toBe(lastResults);
  expect(site.app.output()).not.toMatch(/error/i);
});

it('with the app gone, the notice stays through other scenarios until it is back with new settings', async () => {
  const status = await tab.run('Stampede');
  expect(status).toMatch(/not started, because the app could not be reached/);

  await tab.select('Avalanche');
  await tab.page.waitForEvent('requestfailed');

  expect(await tab.status()).toBe(status);
  expect(await tab.notice()).toMatch(/cannot be reached. Check that “npm start” is still running/);
  const PORT = new URL(site.app.origin).port;
  await serve('sample-app/dist/main.js', {
    DATABASE_URL,
    PORT,
    QUERY_LATENCY_MS: '1000',
    RUN_TIMEOUT_MS: '500',
  });
  await tab.page.getByRole('alert').getByText(/./).waitFor({ state: 'detached' });
  await tab.footer().getByText('1,000 ms added to each query').waitFor();
  await tab.select('Unknown ids');
  expect(await tab.row('queries')).toEqual(['–', '–']);
  expect(await tab.run('Stampede')).toMatch(/because it took too long/);
  expect(await tab.notice()).toMatch(
    /within 0.5 s. Each query takes at least 1,000 ms.*QUERY_LATENCY_MS/,
  );
});
