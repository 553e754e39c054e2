import { expect, it } from '@jest/globals';
import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { serveApp } from '../ecosystem/http.js';
import { Author, AuthorService, Post, PostResolver } from '../ecosystem/recipes/graphql.js';
import { range, sorted } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';

const DELETED = 7;
const posts = range(1, 200).map((id) => ({ title: `Post ${id}`, authorId: (id % 50) + 1 }));

@Resolver()
class Feed {
  @Query(() => [Post])
  posts() {
    return posts;
  }
}

it('The GraphQL recipe loads the authors of 200 posts in one query, and then in none', async () => {
  const queries: number[][] = [];
  const query = async (ids: number[]) => {
    queries.push(sorted(ids));
    const found = ids.filter((id) => id !== DELETED);
    return found.map((id) => Object.assign(new Author(), { id, name: `Author ${id}` }));
  };
  const graphql = { driver: ApolloDriver, autoSchemaFile: true };
  const { send, cache } = await serveApp(
    { redis: (await RedisServer.start()).url },
    {
      imports: [GraphQLModule.forRoot<ApolloDriverConfig>(graphql)],
      providers: [Feed, PostResolver, AuthorService, { provide: 'query', useValue: query }],
    },
  );
  const expected = posts.map(({ title, authorId }) => ({
    title,
    author: authorId === DELETED ? null : { name: `Author ${authorId}` },
  }));
  const expectFeed = async () => {
    const request = JSON.stringify({ query: '{ posts { title author { name } } }' });
    const { body } = await send(
      'POST',
      '/graphql',
      { 'content-type': 'application/json' },
      request,
    );
    expect(JSON.parse(body)).toEqual({ data: { posts: expected } });
  };

  await expectFeed();
  await expectFeed();
  await cache.evict('author:3');
  await expectFeed();

  // An id that a merged run leaves out is asked for again before it is cached as missing.
  expect(queries).toEqual([range(1, 50), [DELETED], [3]]);
});
