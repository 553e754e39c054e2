import { describe, expect, it } from '@jest/globals';
import { type EntityManager, RequestContext, wrap } from '@mikro-orm/postgresql';
import { createRequire } from 'node:module';
import { Author, mikroOrm, Post } from '../../blogs/mikro-orm.js';
import { useBlog } from './support.js';

type Read = (em: EntityManager, id: number) => Promise<unknown>;

const findAuthor: Read = (em, id) => em.findOneOrFail(Author, id);
const findPage: Read = (em, id) => em.findOneOrFail(Post, id, { populate: ['author', 'comments'] });

/** What a request has read before it calls the cached method, and that method. */
const TRAPS: [string, Read, Read][] = [
  [
    'its only row',
    findAuthor,
    async (em, id) => wrap(await em.findOneOrFail(Author, id)).toObject(),
  ],
  [
    'a field of a second row',
    findAuthor,
    async (em, id) => [await em.count(Post, { id }), (await em.findOneOrFail(Author, id)).name],
  ],
  [
    'a field of a row, after a query of another row of its table',
    findAuthor,
    async (em, id) => {
      const other = await em.findOneOrFail(Author, id + 1);
      return [other.email, (await em.findOneOrFail(Author, id)).name];
    },
  ],
  [
    'a relation that it populates',
    findAuthor,
    async (em, id) => {
      const options = { populate: ['author'], strategy: 'select-in' } as const;
      return (await em.findOneOrFail(Post, id, options)).author.name;
    },
  ],
  [
    'a relation that is loaded already',
    findPage,
    async (em, id) => (await em.find(Post, { id }))[0]!.author.name,
  ],
  [
    'a collection that is loaded already',
    findPage,
    async (em, id) => (await (await em.find(Post, { id }))[0]!.comments.loadItems()).length,
  ],
];

describe("MikroORM with the request's entity manager", () => {
  const app = useBlog(mikroOrm, 'directly');
  const request = <T>(work: (em: EntityManager) => Promise<T>) =>
    RequestContext.create(app.setup.orm.em, () => work(app.setup.orm.em));
  const cached = (em: EntityManager, read: Read) =>
    app.cache.getOrLoad(`k${app.id}`, () => read(em, app.id));

  it.each(TRAPS)('stores nothing if the identity map gives %s', async (_, earlier, read) => {
    const { id, blog, errors, events, hit } = app;
    const before = await request((em) => earlier(em, id).then(() => cached(em, read)));
    expect(errors()).toEqual([expect.stringContaining('an identity map')]);
    await blog.rename(id, 'Bob');
    await blog.comment(1_000 + id, id, 'Second');
    events.length = 0;

    // A request whose identity map is empty may store its result.
    const fresh: Read = (em) => findPage(em, id).then(() => read(em, id));
    const expected = await request((em) => fresh(em, id));
    expect(expected).not.toEqual(before);
    expect(await hit(() => request((em) => cached(em, fresh)))).toEqual(expected);
  });

  it('never stores an edit that has not been flushed', async () => {
    const title: Read = async (em, id) => (await em.find(Post, { author: id }))[0]!.title;
    const undone = request((em) =>
      em.transactional(async () => {
        (await em.findOneOrFail(Post, app.id)).title = 'Draft';
        expect(await cached(em, title)).toBe('Draft');
        throw new Error('Undo');
      }),
    );
    await expect(undone).rejects.toThrow('Undo');
    expect(await request((em) => cached(em, title))).toBe('Old');
  });
});

describe("MikroORM with a copy of pg that is not the application's", () => {
  const otherPg = createRequire(new URL('../../../package.json', import.meta.url))('pg');

  describe('if `driver` lacks it', () => {
    const app = useBlog(mikroOrm, 'directly', { driver: () => otherPg });

    it('finds that copy by itself', async () => {
      const { id, blog, hit } = app;
      await hit(() => blog.post(id));
      await blog.retitle(id, 'New');
      expect((await blog.post(id))!.title).toBe('New');
    });
  });

  describe('if `driver` lists both', () => {
    const app = useBlog(mikroOrm, 'directly', { driver: ({ driver }) => [otherPg, driver] });

    it('sees a write through either at once', async () => {
      const { id, blog, hit, setup } = app;
      const title = async () => (await blog.post(id))!.title;
      await hit(title);
      await blog.retitle(id, 'New');
      expect(await title()).toBe('New');

      await hit(title);
      const client = new otherPg.Client(setup.orm.config.get('clientUrl'));
      await client.connect();
      await client.query(`UPDATE post SET title = 'Newer' WHERE id = $1`, [id]);
      const seen = await title();
      await client.end();
      expect(seen).toBe('Newer');
    });
  });
});
