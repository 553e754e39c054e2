import { expect, it, jest } from '@jest/globals';
import { Inject, Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { CacheGuardService, createCacheGuardStub, HotCache } from 'nestjs-cache-guard';

@Injectable()
class PriceService {
  constructor(
    @Inject('query') private readonly query: (id: number) => Promise<number>,
    private readonly cache: CacheGuardService,
  ) {}

  @HotCache({ ttl: '1m' })
  priceOf(id: number): Promise<number> {
    return this.query(id);
  }

  async changed(id: number): Promise<void> {
    await this.cache.of(PriceService, 'priceOf').evict(id);
    await this.cache.evictTags('offers');
  }
}

it('records evictions when you make the instance', async () => {
  const cache = createCacheGuardStub();
  await new PriceService(async () => 10, cache).changed(7);
  expect(cache.evicted).toEqual([{ method: 'PriceService.priceOf', args: [7] }, { tag: 'offers' }]);
});

it('runs uncached in a testing module', async () => {
  const query = jest.fn(async () => 10);
  const module = await Test.createTestingModule({
    imports: [createCacheGuardStub().module],
    providers: [PriceService, { provide: 'query', useValue: query }],
  }).compile();
  await module.get(PriceService).priceOf(1);
  await module.get(PriceService).priceOf(1);
  expect(query).toHaveBeenCalledTimes(2);
});
