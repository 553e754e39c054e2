import type { Provider, Type } from '@nestjs/common';
import type { CacheType, PostgresDriver } from 'nestjs-cache-guard';

/** Post `n` is by author `n`, and has comment `n`. */
export const SCHEMA = `
  CREATE TYPE status AS ENUM ('draft', 'published');
  CREATE TABLE author (id int PRIMARY KEY, name text NOT NULL, email text NOT NULL);
  CREATE TABLE post (
    id int PRIMARY KEY, author_id int NOT NULL REFERENCES author, title text NOT NULL,
    status status NOT NULL DEFAULT 'published', written_at timestamptz NOT NULL DEFAULT now());
  CREATE TABLE comment (
    id int PRIMARY KEY, post_id int NOT NULL REFERENCES post ON DELETE CASCADE, body text NOT NULL);
  CREATE INDEX ON post (author_id);
  CREATE INDEX ON comment (post_id);
  INSERT INTO author SELECT n, 'Ann', n || '@example.com' FROM generate_series(1, 500) n;
  INSERT INTO post SELECT n, n, 'Old' FROM generate_series(1, 500) n;
  INSERT INTO comment SELECT n, n, 'First' FROM generate_series(1, 500) n;`;

export interface Author {
  id: number;
  name: string;
  email: string;
}

export interface Post {
  id: number;
  title: string;
  writtenAt: Date;
}

export interface Page extends Post {
  author: Author;
  comments: { body: string }[];
}

type Maybe<T> = Promise<T | null | undefined>;

/** The service that each ORM's blog has. None has any eviction code. */
export interface Blog {
  /** Cached. */
  post(id: number): Maybe<Post>;
  /** Cached, with its relations. */
  page(id: number): Maybe<Page>;
  /** Cached: the first ten published posts of an author, and the number of them all. */
  postsBy(authorId: number): Promise<{ posts: Post[]; total: number }>;

  /** As the ORM gives them: entities, if it has any. */
  authors(ids: readonly number[]): Promise<Author[]>;
  /** Inserts the post, or changes its title. */
  publish(id: number, authorId: number, title: string): Promise<unknown>;
  retitle(id: number, title: string): Promise<unknown>;
  remove(id: number): Promise<unknown>;
  rename(authorId: number, name: string): Promise<unknown>;
  comment(id: number, postId: number, body: string): Promise<unknown>;
  /** The other methods join it. `afterCommit` runs in the ORM's hook, if it has one. */
  transaction(work: () => Promise<unknown>, afterCommit?: () => Promise<unknown>): Promise<void>;
}

/** What an application sets up for its ORM. */
export interface Setup {
  service: Type<Blog>;
  providers: Provider[];
  driver: PostgresDriver;
  types?: CacheType[];
  /** Runs SQL as a migration of this ORM does. */
  migrate(sql: string): Promise<unknown>;
  close(): Promise<unknown>;
}
