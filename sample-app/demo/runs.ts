import { setTimeout as sleep } from 'node:timers/promises';
import { Crowd } from '../live/crowd.js';
import { AVALANCHE, FLOOD, LOOKUP, type Route } from '../live/scenarios.js';
import { summarize, type Summary } from '../live/visits.js';
import { HOT_PRODUCTS } from '../products/product.js';
import type { Fleet } from './fleet.js';

const REFRESH_LIMIT_MS = 30_000;
const [HOT_ID] = HOT_PRODUCTS;

export interface Measurement extends Summary {
  queries: number;
  peak: number;
  misses: number;
}

interface Steps {
  before?: () => Promise<void>;
  after?: () => Promise<void>;
  /** The status of a right answer. */
  status?: number;
}

/** Requests for one product, all at once, just after its entry has expired. */
export function stampede(fleet: Fleet, route: Route, requests: number): Promise<Measurement> {
  const { method } = route;
  const paths = Array<string>(requests).fill(route.path(HOT_ID));
  if (!method) return measure(fleet, paths);
  return measure(fleet, paths, {
    before: () => fleet.cache('expire', method, HOT_ID),
    // A background refresh may outlast the last answer, and its query counts.
    after: async () => {
      const deadline = performance.now() + REFRESH_LIMIT_MS;
      while (!(await fleet.cache('isFresh', method, HOT_ID))) {
        if (performance.now() > deadline) throw new Error(`${method} never loaded it again.`);
        await sleep(10);
      }
    },
  });
}

/** One request for each of many products, all at once, when none is cached. */
export function avalanche(fleet: Fleet, route: Route, products: number): Promise<Measurement> {
  const ids = AVALANCHE.ids(products);
  return measure(fleet, ids.map(route.path), { before: () => fleet.cache('evict', ids) });
}

/** One request for each of many ids that do not exist, all at once. */
export function flood(fleet: Fleet, route: Route, requests: number): Promise<Measurement> {
  return measure(fleet, FLOOD.ids(requests).map(route.path), { status: FLOOD.status });
}

/** Kills Redis, and asks for products that each process has seen, and then for as many others. */
export async function outage(
  fleet: Fleet,
  products: number,
  killRedis: () => Promise<void>,
): Promise<{ seen: Measurement; unseen: Measurement }> {
  const ids = AVALANCHE.ids(2 * products);
  const [seen, unseen] = [ids.slice(0, products), ids.slice(products)];
  await fleet.cache('evict', unseen);
  await measure(fleet, seen.map(LOOKUP.path));
  return {
    seen: await measure(fleet, seen.map(LOOKUP.path), { before: killRedis }),
    unseen: await measure(fleet, unseen.map(LOOKUP.path)),
  };
}

async function measure(fleet: Fleet, paths: string[], steps: Steps = {}): Promise<Measurement> {
  const crowd = new Crowd();
  try {
    // Hits open the connections and warm the code, so neither is timed.
    await crowd.connect(fleet.urls(paths.map(() => LOOKUP.path(HOT_ID))));
    await steps.before?.();
    await fleet.takeQueries();
    const missesBefore = await fleet.misses();

    const answers = await Promise.all(
      fleet.urls(paths).map((url) => crowd.visit(url, steps.status)),
    );
    await steps.after?.();
    const misses = (await fleet.misses()) - missesBefore;
    return { ...summarize(answers), ...(await fleet.takeQueries()), misses };
  } finally {
    crowd.leave();
  }
}
