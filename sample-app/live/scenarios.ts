import { randomInt } from 'node:crypto';
import { HOT_PRODUCTS, SEEDED_PRODUCTS } from '../products/product.js';

/** The methods of `ProductService` that have an entry for each id. */
export type CachedMethod = 'findOne' | 'findOnSale' | 'findByTtl';

export interface Route {
  path: (id: number) => string;
  /** The method whose entries it serves. A run evicts these first, so all start alike. */
  method?: CachedMethod;
}

/** One way to serve a scenario's requests. */
export interface Variant extends Route {
  name: string;
  description: string;
}

/** What happens to a cached product, `atMs` into a run. */
export interface ScenarioEvent {
  kind: 'expiry' | 'change';
  label: string;
  atMs: number;
}

/** One failure, as a crowd of requests. The page is built from these, and knows none by name. */
export interface Scenario {
  name: string;
  title: string;
  summary: string;
  description: string;
  /** The figure that tells the variants apart. */
  headline: 'queries' | 'peak' | 'stale';
  requests: { default: number; max: number };
  /** The requests are sent at an even rate over this time. */
  arrivalMs: number;
  /** The variants get their crowds at the same time, and so meet one event. Otherwise, in turn. */
  together?: boolean;
  /** With one, the product is cached before the run. */
  event?: ScenarioEvent;
  /** The id that each request asks for. */
  ids: (requests: number) => number[];
  /** The status of a right answer. */
  status: number;
  variants: readonly Variant[];
}

const UNGUARDED: Variant = {
  name: 'unguarded',
  description: 'Every request is a query.',
  path: (id) => `/unguarded/${id}`,
};

/** The app's ordinary cached lookup. */
export const LOOKUP: Route = { path: (id) => `/products/${id}`, method: 'findOne' };

/** A cart of one product, which has the same entry as the lookup. */
export const CART: Route = { path: (id) => `/cart?ids=${id}`, method: 'findOne' };

/** An id that no product has, and that the cache has not heard of. */
export const unknownId = (): number => randomInt(1e9, 2e9);

const idsFrom = (first: number, count: number): number[] =>
  Array.from({ length: count }, (_, index) => first + index);

export const STAMPEDE: Scenario = {
  name: 'stampede',
  title: 'Stampede',
  summary: 'One hot entry expires',
  description: 'A crowd asks for one product for two seconds. One second in, its entry expires.',
  headline: 'queries',
  requests: { default: 1_000, max: 3_000 },
  arrivalMs: 2_000,
  event: { kind: 'expiry', label: 'entry expires', atMs: 1_000 },
  ids: (requests) => Array<number>(requests).fill(HOT_PRODUCTS[0]),
  status: 200,
  variants: [
    UNGUARDED,
    { name: 'mutex', description: 'Callers wait for one load.', ...LOOKUP },
    {
      name: 'logical-expire',
      description: 'Callers get the stale value while one load runs.',
      path: (id) => `/sale/${id}`,
      method: 'findOnSale',
    },
  ],
};

export const AVALANCHE: Scenario = {
  name: 'avalanche',
  title: 'Avalanche',
  summary: 'Many entries are gone at once',
  description:
    'No product is cached, as after a deploy. Within half a second, each request asks for a different one.',
  headline: 'peak',
  requests: { default: SEEDED_PRODUCTS, max: SEEDED_PRODUCTS },
  arrivalMs: 500,
  ids: (requests) => idsFrom(1, requests),
  status: 200,
  variants: [
    UNGUARDED,
    {
      name: 'guarded',
      description: 'Loads queue for maxConcurrentLoads: slower, but the database stays free.',
      ...LOOKUP,
    },
    {
      name: 'batched',
      description:
        'The cart route uses @HotCacheMany, so the ids that queue share a query. The faster they come, the fewer queries.',
      ...CART,
    },
  ],
};

export const FLOOD: Scenario = {
  name: 'flood',
  title: 'Unknown ids',
  summary: 'A flood of ids that do not exist',
  description:
    'For one second, each request asks for a different id that does not exist. The right answer is 404.',
  headline: 'queries',
  requests: { default: 600, max: 3_000 },
  arrivalMs: 1_000,
  ids: (requests) => idsFrom(unknownId(), requests),
  status: 404,
  variants: [
    UNGUARDED,
    {
      name: 'knownIds',
      description: 'Ten unknown ids a second are loaded. The rest are refused, with no query.',
      // Nothing to evict: the ids are new, and an eviction says that a row may exist.
      path: LOOKUP.path,
    },
  ],
};

export const CHANGED_ID = 7;

export const CHANGED_ROW: Scenario = {
  name: 'changed-row',
  title: 'Changed row',
  summary: 'A write behind the app’s back',
  description:
    'A crowd asks two caches for one product. One second in, another program changes its price in PostgreSQL.',
  headline: 'stale',
  requests: { default: 300, max: 1_500 },
  arrivalMs: 3_000,
  together: true,
  event: { kind: 'change', label: 'row changes', atMs: 1_000 },
  ids: (requests) => Array<number>(requests).fill(CHANGED_ID),
  status: 200,
  variants: [
    {
      name: 'ttl only',
      description:
        'An ordinary cache. Nothing tells it of the write, so it waits for its five-minute ttl.',
      path: (id) => `/ttl-only/${id}`,
      method: 'findByTtl',
    },
    {
      name: 'followed',
      description: 'This cache follows PostgreSQL. It knows which row it read, and loads it again.',
      ...LOOKUP,
    },
  ],
};

export const SCENARIOS: readonly Scenario[] = [CHANGED_ROW, STAMPEDE, AVALANCHE, FLOOD];
