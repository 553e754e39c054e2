import { Injectable } from '@nestjs/common';
import { CamelCasePlugin, type Generated, Kysely, PostgresDialect, sql } from 'kysely';
import { jsonArrayFrom, jsonObjectFrom } from 'kysely/helpers/postgres';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import type { Author, Blog, Setup } from './blog.js';

interface Tables {
  author: Author;
  post: {
    id: number;
    authorId: number;
    title: string;
    status: Generated<'draft' | 'published'>;
    writtenAt: Generated<Date>;
  };
  comment: { id: number; postId: number; body: string };
}

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<Kysely<Tables>>();

  constructor(private readonly root: Kysely<Tables>) {}

  private get db() {
    return this.current.getStore() ?? this.root;
  }

  @HotCache()
  post(id: number) {
    return this.db.selectFrom('post').selectAll().where('id', '=', id).executeTakeFirst();
  }

  @HotCache()
  page(id: number) {
    return this.db
      .selectFrom('post')
      .selectAll()
      .select(({ selectFrom }) => [
        jsonObjectFrom(selectFrom('author').selectAll().whereRef('id', '=', 'post.authorId'))
          .$notNull()
          .as('author'),
        jsonArrayFrom(selectFrom('comment').selectAll().whereRef('postId', '=', 'post.id')).as(
          'comments',
        ),
      ])
      .where('id', '=', id)
      .executeTakeFirst();
  }

  @HotCache()
  async postsBy(authorId: number) {
    const all = this.db
      .selectFrom('post')
      .where('authorId', '=', authorId)
      .where('status', '=', 'published');
    const posts = await all.selectAll().orderBy('id').limit(10).execute();
    const { total } = await all
      .select((it) => it.fn.countAll().as('total'))
      .executeTakeFirstOrThrow();
    return { posts, total: Number(total) };
  }

  authors(ids: readonly number[]) {
    return this.db.selectFrom('author').selectAll().where('id', 'in', ids).execute();
  }

  publish(id: number, authorId: number, title: string) {
    const insert = this.db.insertInto('post').values({ id, authorId, title });
    return insert.onConflict((it) => it.column('id').doUpdateSet({ title })).execute();
  }

  retitle(id: number, title: string) {
    return this.db.updateTable('post').set({ title }).where('id', '=', id).execute();
  }

  remove(id: number) {
    return this.db.deleteFrom('post').where('id', '=', id).execute();
  }

  rename(id: number, name: string) {
    return this.db.updateTable('author').set({ name }).where('id', '=', id).execute();
  }

  comment(id: number, postId: number, body: string) {
    return this.db.insertInto('comment').values({ id, postId, body }).execute();
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    await this.root.transaction().execute((trx) => this.current.run(trx, work));
    await afterCommit?.();
  }
}

export async function kysely(url: string): Promise<Setup> {
  const dialect = new PostgresDialect({ pool: new pg.Pool({ connectionString: url }) });
  const db = new Kysely<Tables>({ dialect, plugins: [new CamelCasePlugin()] });
  return {
    service: BlogService,
    providers: [{ provide: Kysely, useValue: db }],
    driver: pg,
    migrate: (text) => db.transaction().execute((trx) => sql.raw(text).execute(trx)),
    close: () => db.destroy(),
  };
}
