import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import DataLoader from 'dataloader';
import { HotCache } from 'nestjs-cache-guard';
import { gate, times } from '../../../test/support/async.js';
import type { Author, Blog } from '../../blogs/blog.js';
import { ORMS, ROUTES, useBlog } from './support.js';

const CASES = ORMS.flatMap(([name, setUp]) => ROUTES.map((route) => [name, route, setUp] as const));

type Loader = DataLoader<number, Author>;

function authorLoader(blog: Blog, options?: DataLoader.Options<number, Author>): Loader {
  return new DataLoader(async (ids) => {
    const authors = await blog.authors(ids);
    return ids.map((id) => authors.find((author) => author.id === id)!);
  }, options);
}

/** Methods that get an author from elsewhere than a query of their own. */
@Injectable()
class Bylines {
  blog!: Blog;

  @HotCache({ key: (id: number) => `byline:${id}` })
  async byLoader(id: number, loader: Loader) {
    const post = await this.blog.post(id);
    return `${post!.title} by ${(await loader.load(id)).name}`;
  }

  @HotCache({ key: (author: Author) => `posts:${author.id}` })
  async byEntity(author: Author) {
    return `${(await this.blog.postsBy(author.id)).total} by ${author.name}`;
  }
}

describe.each(CASES)('%s, %s', (_, route, setUp) => {
  const app = useBlog(setUp, route, { providers: [Bylines] });
  const title = async (id = app.id) => (await app.blog.post(id))?.title;
  const bylines = () => Object.assign(app.module.get(Bylines), { blog: app.blog });

  it('gives on a hit what the query gave, entities too', async () => {
    const { blog, id, hit } = app;
    const miss = await blog.page(id);
    expect(miss).toMatchObject({ author: { name: 'Ann' }, comments: [{ body: 'First' }] });
    expect(miss!.writtenAt.getTime()).toBeGreaterThan(0);
    expect(await hit(() => blog.page(id))).toStrictEqual(miss);
  });

  it('sees its own update, upsert and delete at once', async () => {
    const { blog, id, hit } = app;
    expect(await hit(title)).toBe('Old');
    await blog.retitle(id, 'New');
    expect(await title()).toBe('New');
    await hit(title);
    await blog.publish(id, id, 'Newer');
    expect(await title()).toBe('Newer');
    await hit(title);
    await blog.remove(id);
    expect(await title()).toBeUndefined();
  });

  it('sees a commit in its after-commit hook', async () => {
    const { blog, id, hit } = app;
    await hit(title);
    const seen: unknown[] = [];
    await blog.transaction(
      () => blog.retitle(id, 'New'),
      async () => seen.push(await title()),
    );
    expect(seen).toEqual(['New']);
  });

  it('sees a write from psql', async () => {
    const { id, hit, outside, caughtUp } = app;
    await hit(title);
    await outside(`UPDATE post SET title = 'New' WHERE id = ${id}`);
    await caughtUp();
    expect(await title()).toBe('New');
  });

  it('sees a row that was missing, and a new row of a list', async () => {
    const { blog, id, hit } = app;
    const later = 1_000 + id;
    expect(await hit(() => title(later))).toBeUndefined();
    expect(await hit(() => blog.postsBy(id))).toMatchObject({ total: 1 });
    await blog.publish(later, id, 'New');
    expect(await Promise.all([title(later), blog.postsBy(id)])).toMatchObject([
      'New',
      { posts: [{ title: 'Old' }, { title: 'New' }], total: 2 },
    ]);
  });

  it('sees a write to each relation', async () => {
    const { blog, id, hit } = app;
    const page = () => blog.page(id);
    await hit(page);
    await blog.rename(id, 'Bob');
    expect((await page())!.author.name).toBe('Bob');
    await hit(page);
    await blog.comment(1_000 + id, id, 'Second');
    expect((await page())!.comments).toHaveLength(2);
  });

  it('keeps its entries when other rows are written', async () => {
    const { blog, id, hit, isHit, caughtUp } = app;
    const calls: (() => Promise<unknown>)[] = [title, () => blog.page(id), () => blog.postsBy(id)];
    for (const call of calls) await hit(call);
    await blog.retitle(id + 1, 'New');
    await blog.rename(id + 1, 'Bob');
    await blog.comment(1_000 + id, id + 1, 'Second');
    await caughtUp();
    const kept = [];
    for (const call of calls) kept.push(await isHit(call));
    expect(kept).toEqual([true, true, true]);
  });

  it('shows an open transaction its own write, and nobody else, and keeps none of it', async () => {
    const { blog, id, hit, isHit, caughtUp } = app;
    await hit(title);
    const open = gate();
    const inside: unknown[] = [];
    const transaction = blog.transaction(async () => {
      await blog.retitle(id, 'New');
      await blog.retitle(id + 1, 'New');
      inside.push(await title(), await title(id + 1));
      await open.pass();
    });
    await Promise.race([open.reached, transaction]);
    const outside = [await title(), await title(id + 1)];
    open.fail(new Error('Undo'));
    await expect(transaction).rejects.toThrow('Undo');

    expect({ inside, outside }).toEqual({ inside: ['New', 'New'], outside: ['Old', 'Old'] });
    await caughtUp();
    expect(await isHit(title)).toBe(true);
    expect([await title(), await title(id + 1)]).toEqual(['Old', 'Old']);
  });

  it('ties each of many loads at once to its row', async () => {
    const { blog, id, hit } = app;
    // More than a pool has connections.
    const titles = () => times(20, async (n) => (await blog.page(id + n))!.title);
    await hit(titles);
    for (let n = 0; n < 20; n += 3) {
      await blog.retitle(id + n, 'New');
      expect((await blog.page(id + n))!.title).toBe('New');
    }
  });

  it('follows a query that a DataLoader sends for several loads', async () => {
    const { blog, id, hit } = app;
    const both = () => {
      let waiting = 0;
      const all = gate();
      const loader = authorLoader(blog, { batchScheduleFn: (send) => void all.reached.then(send) });
      const load = (key: number) => (++waiting === 2 && void all.pass(), loader.load(key));
      return times(2, (n) => bylines().byLoader(id + n, { load } as Loader));
    };
    await both();
    const byline = (n: number) => bylines().byLoader(id + n, authorLoader(blog));
    await hit(() => times(2, byline));
    for (const n of [1, 0]) {
      await blog.rename(id + n, 'Bob');
      expect(await byline(n)).toBe('Old by Bob');
    }
  });

  it('stores nothing that was built from the memory of a DataLoader', async () => {
    const { blog, id, errors } = app;
    const loader = authorLoader(blog);
    await loader.load(id);
    expect(await bylines().byLoader(id, loader)).toBe('Old by Ann');
    await blog.rename(id, 'Bob');
    expect(await bylines().byLoader(id, authorLoader(blog))).toBe('Old by Bob');
    expect(errors()).toEqual([expect.stringContaining('a row of public.author')]);
  });

  it('stores nothing that was built from an entity in an argument', async () => {
    const { blog, id, errors } = app;
    const byline = async () => bylines().byEntity((await blog.authors([id]))[0]!);
    expect(await byline()).toBe('1 by Ann');
    await blog.rename(id, 'Bob');
    expect(await byline()).toBe('1 by Bob');
    expect(errors()[0]).toContain('An argument looks like a row of public.author');
  });
});
