// Drives the built sample app's live page in Chromium. With --screenshot, saves the docs' picture.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { chromium, type Page } from 'playwright-core';
import { serve } from '../sample-app/program.js';
import { until } from '../support/async.js';
import { cleanUp, onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';

type App = Awaited<ReturnType<typeof serve>>;

const SCREENSHOT = fileURLToPath(new URL('../../docs/images/live-page.png', import.meta.url));
const { values: flags } = parseArgs({ options: { screenshot: { type: 'boolean' } } });

function findChromium() {
  const onPath = ['chromium', 'chromium-browser', 'google-chrome'].flatMap((name) =>
    (process.env.PATH ?? '').split(delimiter).map((directory) => join(directory, name)),
  );
  const path = process.env.CHROMIUM || onPath.find((file) => existsSync(file));
  assert(path, 'Install Chromium, or set CHROMIUM to the path of a Chromium or Chrome binary.');
  return path;
}

async function check(name: string, work: () => Promise<unknown>) {
  await work();
  console.log(`ok  ${name}`);
}

const button = (page: Page, name = 'Fire') => page.getByRole('button', { name });
const status = (page: Page, text: RegExp) => page.getByRole('status').getByText(text).waitFor();
const alert = (page: Page, text: RegExp) => page.getByRole('alert').getByText(text).waitFor();
const finished = (page: Page) => page.locator('#fire[aria-disabled="false"]').waitFor();
const row = (page: Page, field: string) =>
  page.locator(`[data-field="${field}"] td`).allTextContents();
const numbers = async (page: Page, field: string) => (await row(page, field)).map(Number);
const states = (page: Page) => page.locator('thead small').allTextContents();
const results = (page: Page) => page.locator('#results').innerHTML();

/** Fires by keyboard. Without a number, the crowd has the page's default size. */
async function fire(page: Page, scenario: string, requests?: number) {
  await page.getByRole('radio', { name: scenario }).check();
  const input = page.getByLabel('Requests', { exact: true });
  if (requests) await input.fill(String(requests));
  await input.press('Tab');
  await page.keyboard.press('Enter');
}

/** Waits until the first variant has drawn a line, and has not ended. */
async function midRun(page: Page) {
  await status(page, /Running unguarded/);
  await page.locator('#answered polyline:not([points=""])').waitFor({ state: 'attached' });
  assert.deepEqual(await states(page), ['running', 'not fired', 'not fired']);
}

async function checkScenarios(page: Page, origin: string) {
  await check('an avalanche is 10 queries at once when guarded, and fewer in batches', async () => {
    await fire(page, 'Avalanche', 200);
    await status(page, /Avalanche done/);
    assert.deepEqual(await row(page, 'answered'), ['200', '200', '200']);
    const [queries, peaks] = [await numbers(page, 'queries'), await numbers(page, 'peak')];
    assert.deepEqual(queries.slice(0, 2), [200, 200]);
    assert(queries[2]! < 200, `The batches took ${queries[2]} queries.`);
    assert(peaks[0]! > 10 && Math.max(...peaks.slice(1)) <= 10, `The peaks are ${peaks.join()}.`);
  });

  await check(
    'a flood of unknown ids takes 404 as an answer, and knownIds refuses most',
    async () => {
      await fire(page, 'Unknown ids');
      await status(page, /Unknown ids done/);
      const [unguarded, guarded] = await numbers(page, 'queries');
      assert(unguarded === 600 && guarded! < 100, `The queries are ${unguarded} and ${guarded}.`);
      assert.deepEqual(await numbers(page, 'answered'), [600, guarded]);
      assert.deepEqual(await numbers(page, 'refused'), [0, 600 - guarded!]);
    },
  );

  await check("another scenario shows none of the last one's results", async () => {
    await page.getByRole('radio', { name: 'Stampede' }).check();
    assert.equal(await page.getByRole('status').textContent(), 'Ready.');
    assert.deepEqual(await row(page, 'queries'), ['–', '–', '–']);
  });

  await check('a stampede is one query under each guard, beside other traffic', async () => {
    await fire(page, 'Stampede');
    await midRun(page);
    while (await button(page).isDisabled()) await (await fetch(`${origin}/unguarded/2`)).text();
    assert.deepEqual(await row(page, 'queries'), ['1,500', '1', '1']);
    assert.deepEqual(await row(page, 'answered'), ['1,500', '1,500', '1,500']);
    assert.deepEqual(await states(page), ['complete', 'complete', 'complete']);
    for (const time of await row(page, 'p99')) assert.match(time, /^[\d,.]+ ms$/);
  });
}

async function checkLooks(page: Page) {
  await check('Fire keeps the keyboard focus through a run, and shows it', async () => {
    assert.equal(await page.evaluate('document.activeElement.id'), 'fire');
    const style = (name: string) =>
      page.evaluate<string>(`getComputedStyle(document.activeElement).${name}`);
    assert.equal(await style('outlineStyle'), 'solid');
    // Apart from the button, so that it shows whatever the button's colour.
    assert(parseFloat(await style('outlineOffset')) > 0);
  });

  await check('the charts have a legend, and no line hides another', async () => {
    const legend = page.getByRole('list', { name: 'Legend' }).getByRole('listitem');
    assert.deepEqual(await legend.allTextContents(), ['unguarded', 'mutex', 'logical-expire']);
    for (const chart of ['queries', 'peak', 'answered', 'latency']) {
      const onTop = await page.evaluate(`[...document.querySelectorAll('#${chart} g')].map((line) =>
        [...line.querySelectorAll('path')].some((mark) => {
          mark.scrollIntoView({ block: 'center' });
          const { x, y, width, height } = mark.getBoundingClientRect();
          return document.elementFromPoint(x + width / 2, y + height / 2 - 2) === mark;
        }))`);
      assert.deepEqual(onTop, [true, true, true], `A line of the ${chart} chart is hidden.`);
    }
  });

  for (const width of [375, 320]) {
    await check(`at ${width} px every figure is whole, and nothing scrolls sideways`, async () => {
      await page.setViewportSize({ width, height: 740 });
      const cut = await page.evaluate(`[...document.querySelectorAll('th, td')]
        .filter((cell) => cell.scrollWidth > cell.clientWidth ||
          cell.getBoundingClientRect().right > cell.closest('.card').getBoundingClientRect().right)
        .map((cell) => cell.textContent)`);
      assert.deepEqual(cut, []);
      assert.equal(await page.evaluate('document.documentElement.scrollWidth'), width);
    });
  }
}

async function checkTrouble(page: Page, app: App, postgres: PostgresServer) {
  const good = await results(page);
  const expectLastGood = async (word: string) => {
    await status(page, new RegExp(`${word}. The last complete results are shown`));
    await finished(page);
    assert.equal(await results(page), good);
  };
  const free = () =>
    until(async () => {
      const body = JSON.stringify({ scenario: 'avalanche', variant: 'unguarded', requests: 1 });
      const headers = { 'Content-Type': 'application/json' };
      const response = await fetch(`${app.origin}/runs`, { method: 'POST', headers, body });
      await response.text();
      return response.ok;
    });

  await check('Stop brings back the last complete results', async () => {
    await fire(page, 'Stampede', 30);
    await midRun(page);
    await button(page, 'Stop').click();
    await expectLastGood('Stopped');
    await free();
  });

  await check('it says that a run is starting, and then that the app is frozen', async () => {
    app.signal('SIGSTOP');
    await fire(page, 'Stampede', 30);
    await status(page, /Starting unguarded/);
    await alert(page, /has not answered for 10 seconds.*restart it/);
    await expectLastGood('Interrupted');
    app.signal('SIGCONT');
    await free();
  });

  await check('it says so when the app freezes in mid-run', async () => {
    await fire(page, 'Stampede', 30);
    await midRun(page);
    app.signal('SIGSTOP');
    await alert(page, /has not answered/);
    await expectLastGood('Interrupted');
    app.signal('SIGCONT');
    await free();
    assert.doesNotMatch(app.output(), /error/i);
  });

  await check('with the database down, nothing is answered and nothing is fast', async () => {
    await postgres.kill();
    await fire(page, 'Avalanche', 10);
    await alert(page, /30 of the requests failed.*Check that the database is up/);
    assert.deepEqual(await row(page, 'answered'), ['0', '0', '0']);
    assert.deepEqual(await row(page, 'p50'), ['–', '–', '–']);
    assert.deepEqual(await states(page), ['failures', 'failures', 'failures']);
    await postgres.restart();
  });

  await check('a run that the app cuts short replaces nothing', async () => {
    const printed = app.output().length;
    await fire(page, 'Stampede', 30);
    await midRun(page);
    app.signal('SIGINT');
    assert.equal(await app.exited, 'SIGINT');
    await alert(page, /ended the run early|cannot be reached/);
    await expectLastGood('Interrupted');
    assert.doesNotMatch(app.output().slice(printed), /error/i);
  });

  await check('with the app gone, it says what to do', async () => {
    await fire(page, 'Stampede', 30);
    await alert(page, /cannot be reached. Check that “npm start” is still running/);
    await expectLastGood('Interrupted');
  });
}

async function main() {
  const executablePath = findChromium();
  const postgres = await PostgresServer.start();
  const app = await serve('sample-app/dist/main.js', { DATABASE_URL: postgres.url });
  const browser = await chromium.launch({ executablePath });
  onCleanUp(() => browser.close());
  const viewport = { width: 1200, height: 820 };
  const page = await browser.newPage({ viewport, deviceScaleFactor: 1.5, colorScheme: 'dark' });
  page.setDefaultTimeout(60_000);
  const requested: string[] = [];
  const problems: string[] = [];
  page.on('request', (request) => requested.push(request.url()));
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (line) => line.type() === 'error' && problems.push(line.text()));
  await page.goto(app.origin);

  await check('it refuses a crowd that is too large', async () => {
    await fire(page, 'Stampede', 3_001);
    assert.equal(await page.locator('input:invalid').count(), 1);
    assert.equal(await page.getByRole('status').textContent(), 'Ready.');
  });
  await checkScenarios(page, app.origin);
  if (flags.screenshot) await page.screenshot({ path: SCREENSHOT, fullPage: true });
  await checkLooks(page);
  await check('it loads nothing from elsewhere, and logs no error', async () => {
    const foreign = requested.filter((url) => !url.startsWith(`${app.origin}/`));
    assert.deepEqual([foreign, problems], [[], []]);
  });
  // The charts are drawn anew in the frame after a resize.
  await page.evaluate('new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))');
  await checkTrouble(page, app, postgres);
}

process.once('SIGINT', () => void cleanUp());
try {
  await main();
} finally {
  await cleanUp();
}
