import { setTimeout as sleep } from 'node:timers/promises';
import { Crowd, summarize, type Summary } from '../live/crowd.js';
import { AVALANCHE, LOOKUP, type Variant } from '../live/scenarios.js';
import { HOT_PRODUCTS } from '../products/product.service.js';
import type { Fleet } from './fleet.js';

/** Fewer than the 128 connections that macOS lets wait for a listener. */
const CONNECT_BATCH = 100;
const REFRESH_LIMIT_MS = 30_000;
const [HOT_ID] = HOT_PRODUCTS;

export interface Measurement extends Summary {
  queries: number;
  peak: number;
  misses: number;
}

/** Requests for one product, all at once, just after its entry has expired. */
export function stampede(fleet: Fleet, variant: Variant, requests: number): Promise<Measurement> {
  const key = variant.key?.(HOT_ID);
  return measure(fleet, Array<string>(requests).fill(variant.path(HOT_ID)), {
    before: async () => void (key && (await fleet.cache('expire', key))),
    // A background refresh may outlast the last answer, and its query counts.
    after: async () => {
      const deadline = performance.now() + REFRESH_LIMIT_MS;
      while (key && !(await fleet.cache('isFresh', key))) {
        if (performance.now() > deadline) throw new Error(`${key} was never loaded again.`);
        await sleep(10);
      }
    },
  });
}

/** One request for each of many products, all at once, when none is cached. */
export function avalanche(fleet: Fleet, products: number): Promise<Measurement> {
  const paths = AVALANCHE.ids(products).map(LOOKUP.path);
  return measure(fleet, paths, { before: () => fleet.cache('clear') });
}

async function measure(
  fleet: Fleet,
  paths: string[],
  { before, after }: { before: () => Promise<void>; after?: () => Promise<void> },
): Promise<Measurement> {
  const crowd = new Crowd();
  const visit = (url: string): ReturnType<Crowd['visit']> => crowd.visit(url);
  try {
    // Ever larger waves of hits open the connections and warm the code, so neither is timed.
    const hits = fleet.urls(paths.map(() => LOOKUP.path(HOT_ID)));
    for (let wave = CONNECT_BATCH; wave < hits.length + CONNECT_BATCH; wave += CONNECT_BATCH) {
      await Promise.all(hits.slice(0, wave).map(visit));
    }
    await before();
    await fleet.takeQueries();
    const missesBefore = await fleet.misses();

    const answers = await Promise.all(fleet.urls(paths).map(visit));
    await after?.();
    const misses = (await fleet.misses()) - missesBefore;
    return { ...summarize(answers), ...(await fleet.takeQueries()), misses };
  } finally {
    crowd.leave();
  }
}
