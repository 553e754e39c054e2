import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';
import { describeBatches } from './contract.js';
import { keyOf, type Policy, range, type Row, rows, sorted, startShop } from './shop.js';

let redis: RedisServer;
let cluster: RedisCluster;

beforeAll(async () => {
  [redis, cluster] = await Promise.all([RedisServer.start(), RedisCluster.start()]);
});

describe.each([
  ['one server', () => redis.url],
  ['Cluster', () => cluster.client()],
])('A batch method on %s', (name, source) => {
  const common = name === 'Cluster' ? { namespace: 'shared' } : {};
  if (name === 'Cluster') beforeEach(() => cluster.keepOnlyLedgers());
  describeBatches(source, common);

  function startTwo(policy?: Policy) {
    const namespace = uniqueNamespace();
    const start = () => startShop({ redis: source(), namespace, ...common }, policy);
    return Promise.all([start(), start()]);
  }

  it('loads what it has won before it waits for the ids that another app loads', async () => {
    const [a, b] = await startTwo();
    const held = a.table.holdNext();
    const first = a.products.findByIds([1, 2]);
    await held.reached;
    const second = b.products.findByIds([4, 2, 3, 1]);
    await until(() => a.cache.peek(keyOf(3)));
    held.open();
    expect([await first, await second]).toEqual([rows([1, 2]), rows([4, 2, 3, 1])]);
    expect(b.table.queries).toEqual([[3, 4]]);
  });

  it('takes over the ids of a run that failed in another app', async () => {
    const [a, b] = await startTwo();
    const held = a.table.holdNext();
    const first = a.products.findByIds(range(300)).catch(() => 'failed');
    await held.reached;
    const second = b.products.findByIds(range(300));
    await until(() => b.eventsOf('wait').length === 300);
    held.fail(new Error('The database is down.'));
    expect([await first, await second]).toEqual(['failed', rows(range(300))]);
    expect(sorted(b.table.queries.flat())).toEqual(range(300));
  });

  it('does not store a nested load of an id that another app holds', async () => {
    const [a, b] = await startTwo();
    const held = a.table.holdNext();
    const first = a.products.findByIds([1]);
    await held.reached;
    b.table.after = async (found: Row[]) =>
      found[0]!.id === 1 ? found : (await b.products.findByIds([1]), found);
    await b.products.findByIds([2]);
    expect([b.table.queries, await b.cache.peek(keyOf(1))]).toEqual([[[2], [1]], undefined]);
    held.open();
    await first;
  });

  it('loads 1,200 ids in runs of 500', async () => {
    const [{ products, table }] = await startTwo({ tags: (id) => ['products', keyOf(id)] });
    expect(await products.findByIds(range(1_200))).toEqual(rows(range(1_200)));
    expect(await products.findByIds(range(1_200))).toEqual(rows(range(1_200)));
    expect(sorted(table.queries.map(({ length }) => length))).toEqual([200, 500, 500]);
  });
});

describe('A batch method while Redis is away', () => {
  it.each(['kill', 'freeze'] as const)('still shares runs after a %s', async (fault) => {
    const server = await RedisServer.start();
    const options = { redis: server.url, redisTimeout: 600, maxConcurrentLoads: 1 };
    const { products, table, cache } = await startShop(options, { maxBatch: 10 });
    await until(() => !cache.stats().degraded);
    await server[fault]();

    for (const round of [1, 2]) {
      const answers = await times(40, (index) => products.findByIds([(index % 20) + 1, -1]));
      expect(answers.flat()).toEqual(rows([...range(20), ...range(20)]));
      // One of them confirms that -1 has no row.
      expect(table.queries).toHaveLength(4 * round);
    }

    await (fault === 'kill' ? server.restart() : server.thaw());
    await until(async () => (await products.findByIds([1, 2]), cache.stats().hits > 0));
  });

  it('answers and stores the ids of the shards that are left', async () => {
    const own = await RedisCluster.start();
    const { products, table, cache } = await startShop({ redis: own.client(), redisTimeout: 600 });
    await own.primaries[0]!.kill();
    const lost = range(30).filter((id) => own.primaryOf(keyOf(id)) === 0);

    await until(async () => {
      expect(await products.findByIds(range(30))).toEqual(rows(range(30)));
      return String(table.queries.at(-1)) === String(lost);
    });
    expect(cache.stats().hits).toBeGreaterThanOrEqual(30 - lost.length);
  });
});
