import { Inject, Injectable } from '@nestjs/common';
import { PrismaPg } from '@prisma/adapter-pg';
import { HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import type { Blog, Setup } from './blog.js';
import { type Prisma, PrismaClient } from './generated/client.js';

@Injectable()
class BlogService implements Blog {
  private readonly current = new AsyncLocalStorage<Prisma.TransactionClient>();

  constructor(@Inject(PrismaClient) private readonly prisma: PrismaClient) {}

  private get db() {
    return this.current.getStore() ?? this.prisma;
  }

  @HotCache()
  async post(id: number) {
    return this.db.post.findUnique({ where: { id } });
  }

  @HotCache()
  async page(id: number) {
    return this.db.post.findUnique({ where: { id }, include: { author: true, comments: true } });
  }

  @HotCache()
  async postsBy(authorId: number) {
    const where = { authorId, status: 'published' } as const;
    const [posts, total] = await Promise.all([
      this.db.post.findMany({ where, orderBy: { id: 'asc' }, take: 10 }),
      this.db.post.count({ where }),
    ]);
    return { posts, total };
  }

  authors(ids: readonly number[]) {
    return this.db.author.findMany({ where: { id: { in: [...ids] } } });
  }

  publish(id: number, authorId: number, title: string) {
    const create = { id, authorId, title };
    return this.db.post.upsert({ where: { id }, create, update: { title } });
  }

  retitle(id: number, title: string) {
    return this.db.post.update({ where: { id }, data: { title } });
  }

  remove(id: number) {
    return this.db.post.delete({ where: { id } });
  }

  rename(id: number, name: string) {
    return this.db.author.update({ where: { id }, data: { name } });
  }

  comment(id: number, postId: number, body: string) {
    const data = { comments: { create: { id, body } } };
    return this.db.post.update({ where: { id: postId }, data });
  }

  async transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>) {
    const patient = { maxWait: 60_000, timeout: 60_000 };
    await this.prisma.$transaction((tx) => this.current.run(tx, work), patient);
    await afterCommit?.();
  }
}

export async function prisma(url: string): Promise<Setup & { client: PrismaClient }> {
  const client = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
  return {
    client,
    service: BlogService,
    providers: [{ provide: PrismaClient, useValue: client }],
    driver: pg,
    migrate: (sql) => client.$executeRawUnsafe(sql),
    close: () => client.$disconnect(),
  };
}
