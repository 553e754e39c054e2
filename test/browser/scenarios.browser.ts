import { beforeAll, expect, it } from '@jest/globals';
import { type LivePage, type Site, startSite } from './live-page.js';

let site: Site;
let tab: LivePage;

beforeAll(async () => {
  site = await startSite();
  tab = await site.open();
});

it('opens on Changed row, and tells its story on the first screen, wide and narrow', async () => {
  await tab.page.getByRole('button', { name: 'Fire' }).click();

  expect(await tab.ended()).toBe('Changed row, 300 requests: done.');
  const [byTtl, followed] = await tab.numbers('stale');
  expect(await tab.story()).toEqual([
    'Another program changed the price from $16.99 to $17.99.',
    ...['ttl only', '$16.99', `Never served the new price: ${byTtl} old answers.`],
    ...['followed', '$17.99', expect.stringMatching(/^New price after [\d.]+ s, with no eviction/)],
  ]);
  expect(followed).toBeLessThan(byTtl!);
  expect(await tab.numbers('queries')).toEqual([0, 1]);
  for (const width of [375, 1200]) {
    await tab.resize(width);
    const { y, height } = (await tab.page.locator('.verdict').first().boundingBox())!;
    expect(y + height).toBeLessThan(640);
  }
});

it('an avalanche is 10 queries at once when guarded, and few in batches from the first run on', async () => {
  expect(await tab.run('Avalanche')).toMatch(/^Avalanche, 500 requests: done/);
  expect(await tab.numbers('answered')).toEqual([500, 500, 500]);
  expect((await tab.numbers('peak')).map((peak) => peak <= 10)).toEqual([false, true, true]);
  const [unguarded, guarded, batched] = await tab.numbers('queries');
  expect([unguarded, guarded]).toEqual([500, 500]);
  expect(batched).toBeLessThan(250);
  expect(await tab.results()).toContain('The faster they come, the fewer queries');
});

it('a flood of 3,000 unknown ids fails no request, and knownIds refuses most', async () => {
  expect(await tab.run('Unknown ids', 3_000)).toMatch(/done/);
  const [unguarded, guarded] = await tab.numbers('queries');
  expect(unguarded).toBe(3_000);
  expect(guarded).toBeLessThan(300);
  expect(await tab.numbers('answered')).toEqual([3_000, guarded]);
  expect(await tab.numbers('refused')).toEqual([0, 3_000 - guarded!]);
  expect(await tab.numbers('failed')).toEqual([0, 0]);
});

it('a stampede is one query under each guard', async () => {
  expect(await tab.run('Stampede', 300)).toBe(
    'Stampede, 300 requests: done. Queries: unguarded 300, mutex 1, logical-expire 1.',
  );
  expect(await tab.numbers('answered')).toEqual([300, 300, 300]);
  for (const time of await tab.row('p99')) expect(time).toMatch(/^[\d,.]+ ms$/);
});

it('nothing came from elsewhere, and neither the page nor the app logged an error', () => {
  expect(tab.problems).toEqual([]);
  expect(site.app.output()).not.toMatch(/error/i);
});
