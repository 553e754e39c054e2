import { Inject, Injectable } from '@nestjs/common';
import { and, eq, inArray, relations, sql } from 'drizzle-orm';
import * as nodePostgres from 'drizzle-orm/node-postgres';
import { integer, type PgDatabase, pgEnum, pgTable, text, timestamp } from 'drizzle-orm/pg-core';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import type { Blog, Setup } from './blog.js';

const status = pgEnum('status', ['draft', 'published']);
const author = pgTable('author', {
  id: integer().primaryKey(),
  name: text().notNull(),
  email: text().notNull(),
});
const post = pgTable('post', {
  id: integer().primaryKey(),
  authorId: integer('author_id').notNull(),
  title: text().notNull(),
  status: status().notNull().default('published'),
  writtenAt: timestamp('written_at', { withTimezone: true }).notNull().defaultNow(),
});
const comment = pgTable('comment', {
  id: integer().primaryKey(),
  postId: integer('post_id').notNull(),
  body: text().notNull(),
});
const schema = {
  author,
  post,
  comment,
  ofPost: relations(post, ({ one, many }) => ({
    author: one(author, { fields: [post.authorId], references: [author.id] }),
    comments: many(comment),
  })),
  ofComment: relations(comment, ({ one }) => ({
    post: one(post, { fields: [comment.postId], references: [post.id] }),
  })),
};

type Database = PgDatabase<nodePostgres.NodePgQueryResultHKT, typeof schema>;

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<Database>();

  constructor(@Inject('DB') private readonly root: Database) {}

  private get db() {
    return this.current.getStore() ?? this.root;
  }

  @HotCache()
  async post(id: number) {
    const [row] = await this.db.select().from(post).where(eq(post.id, id));
    return row;
  }

  @HotCache()
  async page(id: number) {
    const where = eq(post.id, id);
    return this.db.query.post.findFirst({ where, with: { author: true, comments: true } });
  }

  @HotCache()
  async postsBy(authorId: number) {
    const where = and(eq(post.authorId, authorId), eq(post.status, 'published'));
    const posts = await this.db.select().from(post).where(where).orderBy(post.id).limit(10);
    return { posts, total: await this.db.$count(post, where) };
  }

  async authors(ids: readonly number[]) {
    return this.db.select().from(author).where(inArray(author.id, ids));
  }

  async publish(id: number, authorId: number, title: string) {
    const insert = this.db.insert(post).values({ id, authorId, title });
    await insert.onConflictDoUpdate({ target: post.id, set: { title } });
  }

  async retitle(id: number, title: string) {
    await this.db.update(post).set({ title }).where(eq(post.id, id));
  }

  async remove(id: number) {
    await this.db.delete(post).where(eq(post.id, id));
  }

  async rename(id: number, name: string) {
    await this.db.update(author).set({ name }).where(eq(author.id, id));
  }

  async comment(id: number, postId: number, body: string) {
    await this.db.insert(comment).values({ id, postId, body });
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    await this.root.transaction((tx) => this.current.run(tx, work));
    await afterCommit?.();
  }
}

export async function drizzle(url: string): Promise<Setup> {
  const db = nodePostgres.drizzle(url, { schema });
  return {
    service: BlogService,
    providers: [{ provide: 'DB', useValue: db }],
    driver: pg,
    migrate: (text) => db.transaction((tx) => tx.execute(sql.raw(text))),
    close: () => db.$client.end(),
  };
}
