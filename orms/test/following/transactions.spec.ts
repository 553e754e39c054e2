import { describe, expect, it } from '@jest/globals';
import { times, until } from '../../../test/support/async.js';
import { ORMS, useBlog } from './support.js';

/** More than the pool of any of these ORMs has connections. */
const TRANSACTIONS = 12;

describe.each(ORMS)('%s', (_, setUp) => {
  const app = useBlog(setUp, 'directly', { options: { maxConcurrentLoads: 2 } });
  const title = async (id: number) => (await app.blog.post(id))?.title;

  it('stores every clean load, while its pool opens and with nested calls', async () => {
    const { id, cache, blog, errors } = app;
    const nested = (n: number) =>
      cache.getOrLoad(`nested:${n}`, async () => [
        await title(id + n),
        (await blog.page(id + n))!.title,
      ]);
    await times(20, nested);
    expect(errors()).toEqual([]);
    expect(await times(20, async (n) => (await cache.inspect(`nested:${n}`)).state)).toEqual(
      Array(20).fill('fresh'),
    );
  });

  it('runs calls inside transactions uncached with a full pool, and leaves the others alone', async () => {
    const { id, blog, cache, hit } = app;
    await hit(() => title(id));
    let [begun, isAsked] = [0, false];
    const inside: unknown[] = [];
    const transactions = times(TRANSACTIONS, (n) =>
      blog.transaction(async () => {
        await blog.retitle(id + 1 + n, 'New');
        begun++;
        await until(() => isAsked);
        inside.push(await title(id + 1 + n), await title(id), await title(id + 15));
      }),
    );
    await until(() => begun >= 5);

    // These take both slots, and wait for a connection.
    const outside = times(3, (n) => title(id + 15 + n));
    const before = cache.stats();
    expect(new Set(await times(50, () => title(id)))).toEqual(new Set(['Old']));
    expect(cache.stats().hits - before.hits).toBe(50);
    isAsked = true;
    await transactions;

    expect(await outside).toEqual(['Old', 'Old', 'Old']);
    // A COMMIT has freed their connections, and has told them nothing.
    expect(app.errors()).toEqual([]);
    expect(inside.filter((it) => it === 'New')).toHaveLength(TRANSACTIONS);
    expect(app.events.filter(({ type }) => type === 'bypass')).toHaveLength(3 * TRANSACTIONS);
  });

  it('follows a transaction that a load begins and that only reads', async () => {
    const { id, blog, cache, hit } = app;
    const both = () =>
      cache.getOrLoad(`both:${id}`, async () => {
        const titles: unknown[] = [];
        await blog.transaction(async () => titles.push(await title(id), await title(id + 1)));
        return titles;
      });
    expect(await hit(both)).toEqual(['Old', 'Old']);
    await blog.retitle(id + 1, 'New');
    expect(await both()).toEqual(['Old', 'New']);
  });
});
