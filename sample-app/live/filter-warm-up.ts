import { Injectable, type OnApplicationBootstrap } from '@nestjs/common';
import { CacheGuardService } from 'nestjs-cache-guard';
import { filter, firstValueFrom, timeout } from 'rxjs';
import { ProductService } from '../products/product.service.js';
import { unknownId } from './scenarios.js';

/** The app starts all the same if a filter is slow, or a method has none. */
const LIMIT_MS = 10_000;

/**
 * A method's first miss fetches its filter of known ids. This makes those misses at boot, so that
 * no run counts the filter's query, or floods a method that has no filter yet.
 */
@Injectable()
export class FilterWarmUp implements OnApplicationBootstrap {
  constructor(
    private readonly products: ProductService,
    private readonly cache: CacheGuardService,
  ) {}

  async onApplicationBootstrap(): Promise<void> {
    await Promise.allSettled([
      this.fetched('findOne'),
      this.fetched('findByIds'),
      this.products.findOne(unknownId()),
      this.products.findByIds([unknownId()]),
    ]);
  }

  /** Resolves once the filter was found in the cache, or this or another process builds it. */
  private fetched(name: keyof ProductService): Promise<unknown> {
    const method = `${ProductService.name}.${name}.knownIds`;
    const ofFilter = this.cache.events$.pipe(
      filter((event) => 'method' in event && event.method === method && event.type !== 'miss'),
      timeout(LIMIT_MS),
    );
    return firstValueFrom(ofFilter);
  }
}
