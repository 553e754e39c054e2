import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core';
import { serve } from '../sample-app/program.js';
import { onCleanUp } from '../support/cleanup.js';
import { chromiumBinary } from './chromium-binary.js';

export type Site = Awaited<ReturnType<typeof startSite>>;

/** The built sample app, and a browser to open its page in. */
export async function startSite(env: NodeJS.ProcessEnv = {}) {
  const [app, browser] = await Promise.all([serve('sample-app/dist/main.js', env), launch()]);
  return {
    app,
    open: (options?: BrowserContextOptions) => LivePage.open(browser, app.origin, options),
  };
}

async function launch() {
  const browser = await chromium.launch({ executablePath: chromiumBinary() });
  onCleanUp(() => browser.close());
  return browser;
}

/** One tab with the live page, as a user sees and works it. */
export class LivePage {
  /** Errors of the page's scripts and its console, and requests to other hosts. */
  readonly problems: string[] = [];

  private constructor(readonly page: Page) {}

  static async open(browser: Browser, origin: string, options?: BrowserContextOptions) {
    const page = await browser.newPage({ viewport: { width: 1200, height: 820 }, ...options });
    onCleanUp(() => page.close());
    page.setDefaultTimeout(60_000);
    const tab = new LivePage(page);
    const { problems } = tab;
    page.on('request', (sent) => sent.url().startsWith(origin) || problems.push(sent.url()));
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('console', (line) => line.type() === 'error' && problems.push(line.text()));
    await page.goto(origin);
    await tab.says(/Ready/);
    return tab;
  }

  /** Starts anew, at far less cost than a new tab. */
  async reload() {
    await this.page.reload();
    await this.says(/Ready/);
  }

  get size() {
    return this.page.getByLabel('Requests, up to');
  }

  select(scenario: string) {
    return this.page.getByRole('radio', { name: scenario }).check();
  }

  /** Fires by keyboard. Without a number, the size stays as it is. */
  async fire(scenario: string, requests?: number) {
    await this.select(scenario);
    if (requests) await this.size.fill(String(requests));
    await this.size.press('Tab');
    await this.page.keyboard.press('Enter');
  }

  /** Fires, and returns the status once the run has ended. */
  async run(scenario: string, requests?: number) {
    await this.fire(scenario, requests);
    return this.ended();
  }

  async ended() {
    await this.page.locator('#fire[aria-disabled="false"]').waitFor();
    return this.status();
  }

  stop() {
    return this.page.getByRole('button', { name: 'Stop' }).click();
  }

  says(text: RegExp) {
    return this.page.getByRole('status').getByText(text).waitFor();
  }

  status() {
    return this.page.getByRole('status').textContent();
  }

  notice() {
    return this.page.getByRole('alert').textContent();
  }

  /** The heading of Changed row's story, and each cache's name, price and verdict. */
  story() {
    return this.page.locator('#story :is(h2, h3, p)').allTextContents();
  }

  footer() {
    return this.page.getByRole('contentinfo');
  }

  title() {
    return this.page.locator('#results-title').textContent();
  }

  /** The table and the charts. */
  results() {
    return this.page.locator('#results').innerHTML();
  }

  row(field: string) {
    return this.page.locator(`[data-field="${field}"] td`).allTextContents();
  }

  async numbers(field: string) {
    return (await this.row(field)).map((text) => parseFloat(text.replaceAll(',', '')));
  }

  /** The charts are drawn anew in the frame after a resize. */
  async resize(width: number) {
    await this.page.setViewportSize({ width, height: 820 });
    await this.page.evaluate(
      'new Promise((done) => requestAnimationFrame(() => setTimeout(done)))',
    );
  }
}
