import { Inject, Injectable } from '@nestjs/common';
import connect, { type Knex } from 'knex';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import type { Blog, Setup } from './blog.js';

const POST = ['post.id', 'title', 'written_at as writtenAt'];

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<Knex>();

  constructor(@Inject('KNEX') private readonly root: Knex) {}

  private get db() {
    return this.current.getStore() ?? this.root;
  }

  @HotCache()
  async post(id: number) {
    return this.db('post').where({ id }).first(POST);
  }

  @HotCache()
  async page(id: number) {
    const post = await this.db('post')
      .join('author', 'author.id', 'post.author_id')
      .where('post.id', id)
      .first(...POST, 'author_id', this.db.raw('to_json(author) as author'));
    return post && { ...post, comments: await this.db('comment').where({ post_id: id }) };
  }

  @HotCache()
  async postsBy(authorId: number) {
    const all = this.db('post').where({ author_id: authorId, status: 'published' });
    const posts = await all.clone().select(POST).orderBy('id').limit(10);
    return { posts, total: Number((await all.count().first())!.count) };
  }

  async authors(ids: readonly number[]) {
    return this.db('author').whereIn('id', ids);
  }

  async publish(id: number, authorId: number, title: string) {
    await this.db('post').insert({ id, author_id: authorId, title }).onConflict('id').merge();
  }

  async retitle(id: number, title: string) {
    await this.db('post').where({ id }).update({ title });
  }

  async remove(id: number) {
    await this.db('post').where({ id }).delete();
  }

  async rename(id: number, name: string) {
    await this.db('author').where({ id }).update({ name });
  }

  async comment(id: number, postId: number, body: string) {
    await this.db('comment').insert({ id, post_id: postId, body });
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    let hook: Promise<unknown> | undefined;
    await this.root.transaction((trx) => {
      hook = trx.executionPromise.then(afterCommit, () => {});
      return this.current.run(trx, work);
    });
    await hook;
  }
}

export async function knex(url: string): Promise<Setup> {
  const db = connect({ client: 'pg', connection: url });
  return {
    service: BlogService,
    providers: [{ provide: 'KNEX', useValue: db }],
    driver: pg,
    migrate: (sql) => db.transaction((trx) => trx.raw(sql)),
    close: () => db.destroy(),
  };
}
