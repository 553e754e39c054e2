import { randomInt } from 'node:crypto';
import { SEEDED_PRODUCTS } from '../products/product.repository.js';
import { HOT_PRODUCTS, productKey, saleKey } from '../products/product.service.js';

/** One way to serve a scenario's requests. */
export interface Variant {
  name: string;
  description: string;
  path: (id: number) => string;
  /** The key that the route caches an id under. A run evicts these first, so all start alike. */
  key?: (id: number) => string;
}

/** One failure, as a crowd of requests. The page is built from these, and knows none by name. */
export interface Scenario {
  name: string;
  title: string;
  summary: string;
  description: string;
  /** The figure that tells the variants apart. */
  headline: 'queries' | 'peak';
  requests: { default: number; max: number };
  /** The requests are sent at an even rate over this time. */
  arrivalMs: number;
  /** If given, the entries are cached before the run, and expire this long into it. */
  expiryMs?: number;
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
export const LOOKUP = { path: (id: number): string => `/products/${id}`, key: productKey };

const idsFrom = (first: number, count: number): number[] =>
  Array.from({ length: count }, (_, index) => first + index);

export const STAMPEDE: Scenario = {
  name: 'stampede',
  title: 'Stampede',
  summary: 'One hot entry expires',
  description: 'A crowd asks for one product for three seconds. One second in, its entry expires.',
  headline: 'queries',
  requests: { default: 1_500, max: 3_000 },
  arrivalMs: 3_000,
  expiryMs: 1_000,
  ids: (requests) => Array<number>(requests).fill(HOT_PRODUCTS[0]),
  status: 200,
  variants: [
    UNGUARDED,
    { name: 'mutex', description: 'Callers wait for one load.', ...LOOKUP },
    {
      name: 'logical-expire',
      description: 'Callers get the stale value while one load runs.',
      path: (id) => `/sale/${id}`,
      key: saleKey,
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
  ],
};

const FLOOD: Scenario = {
  name: 'flood',
  title: 'Unknown ids',
  summary: 'A flood of ids that do not exist',
  description:
    'For one second, each request asks for a different id that does not exist. The right answer is 404.',
  headline: 'peak',
  requests: { default: 600, max: 3_000 },
  arrivalMs: 1_000,
  // New ids for each run: the cache has heard of none of them.
  ids: (requests) => idsFrom(randomInt(1e9, 2e9), requests),
  status: 404,
  variants: [
    UNGUARDED,
    {
      name: 'guarded',
      description: 'Each new id is one load, within maxConcurrentLoads. Its 404 is cached.',
      // No key to evict: the ids are new, and an eviction says that a row may exist.
      path: LOOKUP.path,
    },
  ],
};

export const SCENARIOS: readonly Scenario[] = [STAMPEDE, AVALANCHE, FLOOD];
