import { expect, it } from '@jest/globals';
import { run } from '../cli/command.js';
import { createDatabase, startReader, useServers } from '../postgres/support.js';

const { servers } = useServers();

it('counts the statements of the fleet, and names the column and the table to act on', async () => {
  const { url } = await createDatabase(servers.postgres);
  const start = () => startReader(servers.redis.url, url, { namespace: 'blog' });
  const [loader, reader] = [await start(), await start()];
  const page = ({ load, pool }: typeof loader) =>
    load('page', async () => [
      (await pool.query('SELECT views FROM post WHERE slug = $1', ['one'])).rows,
      (await pool.query('SELECT id FROM author WHERE name = $1', ['Ann'])).rows,
    ]);

  await loader.caughtUp();
  await page(loader);
  await loader.pool.query("UPDATE post SET views = 1 WHERE slug = 'one'");
  expect((await page(loader)).ran).toBe(true);
  await loader.caughtUp();
  await page(loader);
  for (let call = 0; call < 10; call++) expect((await page(reader)).ran).toBe(false);

  // The one that only hits cannot know what a load costs.
  expect(reader.cache.stats().report[0]).not.toHaveProperty('statementsSpared');
  const [own] = loader.cache.stats().report;
  expect(own).toMatchObject({
    evictedBy: [{ text: 'public.post.views' }],
    wholeTables: [{ table: 'public.author', advice: expect.stringMatching(/index.*name/is) }],
  });
  // Each of the reader's hits spared two statements.
  const spared = own!.statementsSpared! + 20;
  const { out, err } = await run(['report', '--namespace=blog', '--wait=2s'], servers.redis.url);
  expect(out.slice(1)).toEqual([
    expect.stringMatching(new RegExp(`^getOrLoad +13 .* ${spared} statements +public.post.views`)),
    expect.stringMatching(/^ {2}Follows the whole table public.author\. .*index/i),
  ]);
  expect(err).toMatch(/Following PostgreSQL took \d+ more statements/);
  expect(JSON.stringify([own, out])).not.toMatch(/\bAnn\b|'one'|"one"/);
});
