import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import { DataTypes, Model, Sequelize, type Transaction } from 'sequelize';
import type { Blog, Setup } from './blog.js';

class Author extends Model {
  declare id: number;
  declare name: string;
  declare email: string;
}
class Post extends Model {}
class Comment extends Model {}

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<Transaction>();

  constructor(private readonly sequelize: Sequelize) {}

  private get joined() {
    return { transaction: this.current.getStore() };
  }

  @HotCache()
  async post(id: number) {
    return (await Post.findByPk(id, this.joined))?.get({ plain: true });
  }

  @HotCache()
  async page(id: number) {
    const post = await Post.findByPk(id, { include: ['author', 'comments'], ...this.joined });
    return post?.get({ plain: true });
  }

  @HotCache()
  async postsBy(authorId: number) {
    const query = { where: { authorId, status: 'published' }, order: ['id'], limit: 10 };
    const { rows, count } = await Post.findAndCountAll({ ...query, ...this.joined });
    return { posts: rows.map((row) => row.get({ plain: true })), total: count };
  }

  authors(ids: readonly number[]) {
    return Author.findAll({ where: { id: ids }, ...this.joined });
  }

  publish(id: number, authorId: number, title: string) {
    return Post.upsert({ id, authorId, title }, this.joined);
  }

  async retitle(id: number, title: string) {
    await (await Post.findByPk(id, this.joined))!.update({ title }, this.joined);
  }

  remove(id: number) {
    return Post.destroy({ where: { id }, ...this.joined });
  }

  rename(id: number, name: string) {
    return Author.update({ name }, { where: { id }, ...this.joined });
  }

  comment(id: number, postId: number, body: string) {
    return Comment.create({ id, postId, body }, this.joined);
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    await this.sequelize.transaction((transaction) => {
      transaction.afterCommit(async () => void (await afterCommit?.()));
      return this.current.run(transaction, work);
    });
  }
}

export async function sequelize(url: string): Promise<Setup> {
  const define = { underscored: true, timestamps: false, freezeTableName: true };
  const db = new Sequelize(url, { dialectModule: pg, logging: false, define });
  const { TEXT, DATE, ENUM } = DataTypes;
  const named = (modelName: string) => ({ sequelize: db, modelName });
  Author.init({ name: TEXT, email: TEXT }, named('author'));
  Post.init({ title: TEXT, status: ENUM('draft', 'published'), writtenAt: DATE }, named('post'));
  Comment.init({ body: TEXT }, named('comment'));
  Post.belongsTo(Author);
  Post.hasMany(Comment);
  return {
    service: BlogService,
    providers: [{ provide: Sequelize, useValue: db }],
    driver: pg,
    migrate: (sql) => db.query(sql),
    close: () => db.close(),
  };
}
