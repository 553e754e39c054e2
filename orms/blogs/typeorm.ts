import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import {
  Column,
  DataSource,
  Entity,
  type EntityManager,
  In,
  JoinColumn,
  ManyToOne,
  OneToMany,
  PrimaryColumn,
  type Relation,
  type TransactionCommitEvent,
} from 'typeorm';
import type { Blog, Setup } from './blog.js';

@Entity()
class Author {
  @PrimaryColumn() id!: number;
  @Column() name!: string;
  @Column() email!: string;
}

@Entity()
class Post {
  @PrimaryColumn() id!: number;
  @Column() title!: string;
  @Column('enum', { enum: ['draft', 'published'] }) status!: string;
  @Column('timestamptz', { name: 'written_at' }) writtenAt!: Date;
  @ManyToOne(() => Author) @JoinColumn({ name: 'author_id' }) author!: Author;
  @OneToMany(() => Comment, (comment) => comment.post) comments!: Comment[];
}

@Entity()
class Comment {
  @PrimaryColumn() id!: number;
  @Column() body!: string;
  @ManyToOne(() => Post) @JoinColumn({ name: 'post_id' }) post!: Relation<Post>;
}

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<EntityManager>();

  constructor(private readonly source: DataSource) {
    source.subscribers.push({
      afterTransactionCommit: ({ queryRunner }: TransactionCommitEvent) =>
        queryRunner.data.afterCommit?.(),
    });
  }

  private get db() {
    return this.current.getStore() ?? this.source.manager;
  }

  @HotCache()
  post(id: number) {
    return this.db.findOneBy(Post, { id });
  }

  @HotCache()
  page(id: number) {
    return this.db.findOne(Post, { where: { id }, relations: { author: true, comments: true } });
  }

  @HotCache()
  async postsBy(id: number) {
    const where = { author: { id }, status: 'published' };
    const [posts, total] = await this.db.findAndCount(Post, {
      where,
      order: { id: 'ASC' },
      take: 10,
    });
    return { posts, total };
  }

  authors(ids: readonly number[]) {
    return this.db.findBy(Author, { id: In(ids) });
  }

  publish(id: number, authorId: number, title: string) {
    return this.db.upsert(Post, { id, author: { id: authorId }, title }, ['id']);
  }

  async retitle(id: number, title: string) {
    const post = await this.db.findOneByOrFail(Post, { id });
    return this.db.save(Object.assign(post, { title }));
  }

  remove(id: number) {
    return this.db.delete(Post, id);
  }

  rename(id: number, name: string) {
    return this.db.update(Author, id, { name });
  }

  comment(id: number, postId: number, body: string) {
    return this.db.insert(Comment, { id, post: { id: postId }, body });
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    await this.source.transaction(async (manager) => {
      await this.current.run(manager, work);
      manager.queryRunner!.data.afterCommit = afterCommit;
    });
  }
}

export async function typeorm(url: string): Promise<Setup> {
  const entities = [Author, Post, Comment];
  const source = await new DataSource({ type: 'postgres', driver: pg, url, entities }).initialize();
  return {
    service: BlogService,
    providers: [{ provide: DataSource, useValue: source }],
    driver: pg,
    types: entities,
    migrate: (sql) => source.transaction((manager) => manager.query(sql)),
    close: () => source.destroy(),
  };
}
