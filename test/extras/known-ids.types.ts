import type { CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import type { Row } from '../support/database.js';

export class Products {
  constructor(
    private readonly table: {
      ids(): Promise<number[]>;
      stream(): AsyncIterable<string>;
      rows(): Promise<Row[]>;
    },
  ) {}

  @HotCache({
    knownIds: {
      all() {
        return this.table.ids();
      },
      refreshEvery: '5m',
    },
  })
  async findOne(_id: number, _locale?: string): Promise<Row | null> {
    return null;
  }

  @HotCacheMany({
    key: (id) => `product:${id}`,
    idOf: (row) => row.id,
    knownIds: {
      async *all() {
        yield* this.table.stream();
      },
    },
  })
  async findMany(_ids: number[]): Promise<Row[]> {
    return [];
  }

  @HotCache({
    knownIds: {
      // @ts-expect-error rows are not ids
      all() {
        return this.table.rows();
      },
    },
  })
  async withRows(_id: number): Promise<void> {}

  @HotCache({
    knownIds: {
      all() {
        // @ts-expect-error `this` is the instance
        return this.missing;
      },
    },
  })
  async withTypo(_id: number): Promise<void> {}
}

export const options: CacheGuardOptions = {
  redis: 'in-process',
  // @ts-expect-error it belongs to one method
  defaults: { knownIds: { all: () => [] } },
};

export const read = (cache: CacheGuardService) =>
  // @ts-expect-error it belongs to one method
  cache.getOrLoad('key', async () => 1, { knownIds: { all: () => [] } });
