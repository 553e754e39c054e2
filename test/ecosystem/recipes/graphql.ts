import { Inject, Injectable } from '@nestjs/common';
import { Field, Int, ObjectType, Parent, ResolveField, Resolver } from '@nestjs/graphql';
import { HotCacheMany } from 'nestjs-cache-guard';

@ObjectType()
export class Author {
  @Field(() => Int) id!: number;
  @Field() name!: string;
}

@ObjectType()
export class Post {
  @Field() title!: string;
  authorId!: number;
}

@Injectable()
export class AuthorService {
  constructor(@Inject('query') private readonly query: (ids: number[]) => Promise<Author[]>) {}

  @HotCacheMany({ ttl: '10m', key: (id) => `author:${id}`, idOf: ({ id }) => id, types: [Author] })
  findByIds(ids: number[]): Promise<Author[]> {
    return this.query(ids); // SELECT * FROM authors WHERE id = ANY($1)
  }
}

@Resolver(() => Post)
export class PostResolver {
  constructor(private readonly authors: AuthorService) {}

  @ResolveField(() => Author, { nullable: true })
  async author(@Parent() post: Post): Promise<Author | undefined> {
    const [author] = await this.authors.findByIds([post.authorId]);
    return author;
  }
}
