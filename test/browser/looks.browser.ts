import { beforeAll, expect, it } from '@jest/globals';
import { type LivePage, startSite } from './live-page.js';

let tab: LivePage;

beforeAll(async () => {
  tab = await (await startSite()).open();
  // A real run, whose latencies the page is told are all over ten seconds.
  await tab.page.route('**/runs', async (route) => {
    const report = await (await route.fetch()).text();
    const body = report.replace(/("p\d\d":)([\d.]+)/g, (_, name, ms) => name + (+ms + 10_000));
    await route.fulfill({ body });
  });
  expect(await tab.run('Avalanche', 100)).toMatch(/done/);
});

it('Fire keeps the keyboard focus through a run, and shows it', async () => {
  const style = (name: string) =>
    tab.page.evaluate<string>(`getComputedStyle(document.activeElement).${name}`);
  expect(await tab.page.evaluate('document.activeElement.id')).toBe('fire');
  expect(await style('outlineStyle')).toBe('solid');
  // Apart from the button, so that it shows whatever the button's colour.
  expect(parseFloat(await style('outlineOffset'))).toBeGreaterThan(0);
});

it('the charts have a legend, and no line hides another', async () => {
  const legend = tab.page.getByRole('list', { name: 'Legend' }).getByRole('listitem');
  expect(await legend.allTextContents()).toEqual(['unguarded', 'guarded', 'batched']);
  const onTop = await tab.page.evaluate(`[...document.querySelectorAll('figure g')].map((line) =>
    [...line.querySelectorAll('path')].some((mark) => {
      mark.scrollIntoView({ block: 'center' });
      const { x, y, width, height } = mark.getBoundingClientRect();
      return document.elementFromPoint(x + width / 2, y + height / 2 - 2) === mark;
    }))`);
  expect(onTop).toEqual(Array(12).fill(true));
});

it.each([1200, 375, 320])('at %i px every label and figure is whole', async (width) => {
  await tab.resize(width);
  expect(await tab.page.locator('#latency text').allTextContents()).toContain('100,000');
  const cut = await tab.page.evaluate(`[...document.querySelectorAll('th, td, svg text')]
    .filter((part) => {
      const [own, frame] = [part, part.closest('svg, .card')].map((it) => it.getBoundingClientRect());
      const overflows = part.matches('th, td') && part.scrollWidth > part.clientWidth;
      return overflows || own.left < frame.left || own.right > frame.right;
    })
    .map((part) => part.textContent)`);
  expect(cut).toEqual([]);
  expect(await tab.page.evaluate('document.documentElement.scrollWidth')).toBe(width);
});
