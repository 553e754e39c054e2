import {
  Collection,
  Entity,
  EntityManager,
  Enum,
  ManyToOne,
  MikroORM,
  OneToMany,
  type Opt,
  PrimaryKey,
  Property,
  type Rel,
  wrap,
} from '@mikro-orm/postgresql';
import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncResource } from 'node:async_hooks';
import type { Blog, Setup } from './blog.js';

@Entity()
export class Author {
  @PrimaryKey() id!: number;
  @Property() name!: string;
  @Property() email: string = '';
}

@Entity()
export class Post {
  @PrimaryKey() id!: number;
  @Property() title!: string;
  @Enum({ items: ['draft', 'published'], nativeEnumName: 'status' }) status!: Opt<string>;
  @Property({ type: 'datetime', defaultRaw: 'now()' }) writtenAt!: Opt<Date>;
  @ManyToOne(() => Author) author!: Author;
  @OneToMany(() => Comment, 'post') comments = new Collection<Comment>(this);
}

@Entity()
export class Comment {
  @PrimaryKey() id!: number;
  @Property() body!: string;
  @ManyToOne(() => Post) post!: Rel<Post>;
}

@Injectable()
class BlogService implements Blog {
  constructor(private readonly em: EntityManager) {}

  /** Its identity map is empty. */
  private fork() {
    return this.em.fork({ keepTransactionContext: true });
  }

  @HotCache()
  async post(id: number) {
    const post = await this.fork().findOne(Post, id);
    return post && wrap(post).toObject();
  }

  @HotCache()
  async page(id: number) {
    const post = await this.fork().findOne(Post, id, { populate: ['author', 'comments'] });
    return post && wrap(post).toObject();
  }

  @HotCache()
  async postsBy(author: number) {
    const where = { author, status: 'published' };
    const options = { orderBy: { id: 'asc' }, limit: 10 } as const;
    const [posts, total] = await this.fork().findAndCount(Post, where, options);
    return { posts: posts.map((post) => wrap(post).toObject()), total };
  }

  authors(ids: readonly number[]) {
    return this.fork().find(Author, [...ids]);
  }

  publish(id: number, author: number, title: string) {
    return this.fork().upsert(Post, { id, author, title });
  }

  async retitle(id: number, title: string) {
    const em = this.fork();
    (await em.findOneOrFail(Post, id)).title = title;
    await em.flush();
  }

  remove(id: number) {
    return this.fork().nativeDelete(Post, id);
  }

  rename(id: number, name: string) {
    return this.fork().nativeUpdate(Author, id, { name });
  }

  async comment(id: number, post: number, body: string) {
    const em = this.fork();
    em.create(Comment, { id, post, body });
    await em.flush();
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    const em = this.em.fork({ freshEventManager: true });
    // The hook still runs in the context of the transaction, which can take no more queries.
    const outside = AsyncResource.bind(async () => void (await afterCommit?.()));
    em.getEventManager().registerSubscriber({
      afterTransactionCommit: outside,
    });
    await em.transactional(work);
  }
}

export async function mikroOrm(url: string): Promise<Setup & { orm: MikroORM }> {
  const orm = await MikroORM.init({ clientUrl: url, entities: [Author, Post, Comment] });
  return {
    orm,
    service: BlogService,
    providers: [{ provide: EntityManager, useValue: orm.em }],
    // MikroORM pins its own version of pg, which may not be the one that `import` finds.
    driver: orm.em.getKnex().client.driver,
    migrate: (sql) => orm.em.fork().transactional((em) => em.execute(sql)),
    close: () => orm.close(),
  };
}
