import { describe, expect, it } from '@jest/globals';
import { times } from '../../../test/support/async.js';
import { prisma } from '../../blogs/prisma.js';
import { useBlog } from './support.js';

describe('Prisma', () => {
  const app = useBlog(prisma, 'directly');

  /** Lets its callers go on in one tick, so that Prisma merges their next queries. */
  function meeting(size: number) {
    const waiting: (() => void)[] = [];
    return () =>
      new Promise<void>((resolve) => {
        if (waiting.push(resolve) === size) setImmediate(() => waiting.forEach((go) => go()));
      });
  }

  const byline = (id: number, meet?: () => Promise<void>) =>
    app.cache.getOrLoad(`byline:${id}`, async () => {
      const { client } = app.setup;
      const post = await client.post.findFirstOrThrow({ where: { id } });
      await meet?.();
      return `${post.title} by ${(await client.author.findUnique({ where: { id } }))!.name}`;
    });

  it('follows the `findUnique` calls that it merges, for each of their loads', async () => {
    const { id, blog, cache, hit } = app;
    const meet = meeting(8);
    await times(8, (n) => byline(id + n, meet));
    // That shows that one query read the authors of all.
    const { dependsOn } = await cache.inspect(`byline:${id + 7}`);
    expect(dependsOn).toContain(`pg public.author id=${id}`);

    for (let n = 7; n >= 0; n--) {
      await hit(() => byline(id + n));
      await blog.rename(id + n, 'Bob');
      expect(await byline(id + n)).toBe('Old by Bob');
    }
  });

  it('stores nothing from a query that it merges into that of an uncached caller', async () => {
    const { id, blog, errors, setup } = app;
    const meet = meeting(2);
    const uncached = meet().then(() => setup.client.author.findUnique({ where: { id: id + 1 } }));
    await Promise.all([uncached, byline(id, meet)]);
    expect(errors()).toEqual([expect.stringContaining('ran outside the followed methods')]);
    await blog.rename(id, 'Bob');
    expect(await byline(id)).toBe('Old by Bob');
  });

  it('follows a relation that is read by the fluent API, counted or filtered by', async () => {
    const { id, blog, cache, hit, setup } = app;
    const { post } = setup.client;
    const summary = () =>
      cache.getOrLoad(`summary:${id}`, async () => [
        (await post.findUnique({ where: { id } }).author())!.name,
        (await post.findUnique({ where: { id }, select: { _count: true } }))!._count.comments,
        await post.count({ where: { id, comments: { some: { body: 'Second' } } } }),
      ]);
    expect(await hit(summary)).toEqual(['Ann', 1, 0]);
    await blog.rename(id, 'Bob');
    expect(await hit(summary)).toEqual(['Bob', 1, 0]);
    await blog.comment(1_000 + id, id, 'Second');
    expect(await summary()).toEqual(['Bob', 2, 1]);
  });

  it('follows `$transaction([findMany, count])`, also beside another load of its tick', async () => {
    const { id, blog, cache, hit, setup } = app;
    const { client } = setup;
    const where = { id };
    const both = () =>
      cache.getOrLoad(`both:${id}`, () =>
        client.$transaction([
          client.post.findMany({ where, select: { id: true } }),
          client.post.count({ where }),
        ]),
      );
    const author = () => client.author.findUnique({ where });
    await Promise.all([cache.getOrLoad(`author:${id}`, author), both()]);
    expect((await cache.inspect(`both:${id}`)).dependsOn).toContain('pg public.post');
    expect(await hit(both)).toMatchObject([[{ id }], 1]);
    await blog.remove(id);
    expect(await both()).toEqual([[], 0]);
  });
});
