import { type INestApplicationContext, Injectable } from '@nestjs/common';
import { type CacheGuardOptions, CacheGuardService, HotCacheMany } from 'nestjs-cache-guard';
import { gate, sleep } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';

let app: INestApplicationContext | undefined;
let queries: { method: string; ids: number[] }[];
let held: ReturnType<typeof gate<void>>;

async function select(method: string, ids: number[]) {
  queries.push({ method, ids });
  await held.pass();
  await sleep(5);
  return ids.map((id) => ({ id }));
}

@Injectable()
class Catalogue {
  @HotCacheMany({ key: (id) => `product:${id}`, idOf: (row) => row.id })
  products(ids: number[]) {
    return select('products', ids);
  }

  /** Each run needs ids of its own kind and of another, which other runs may hold. */
  @HotCacheMany({ key: (id) => `bundle:${id}`, idOf: (row) => row.id, maxBatch: 8 })
  async bundles(ids: number[]): Promise<{ id: number }[]> {
    const found = await select('bundles', ids);
    await this.bundles(ids.map((id) => id >> 1).filter((id) => id > 0));
    await this.products(ids.map((id) => 41 - id));
    return found;
  }
}

const idsOf = (found: { id: number }[]) => found.map(({ id }) => id);

const commands = {
  async start(options: CacheGuardOptions) {
    await app?.close();
    [queries, held] = [[], gate()];
    app = await bootstrap(options, { providers: [Catalogue] });
  },
  async oneCallEach(ids: number[]) {
    const catalogue = app!.get(Catalogue);
    return idsOf((await Promise.all(ids.map((id) => catalogue.products([id])))).flat());
  },
  bundles: async (ids: number[]) => idsOf(await app!.get(Catalogue).bundles(ids)),
  /** Lets queries end. Until then they are held. */
  open: () => held.open(),
  queries: () => queries,
  stats: () => app!.get(CacheGuardService).stats(),
};
export type Commands = typeof commands;

serve(commands);
