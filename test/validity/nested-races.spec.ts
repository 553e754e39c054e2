import { expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { delay } from '../support/commands.js';
import { Relay } from '../support/relay.js';
import { Rows, useServers } from './harness.js';

const { servers } = useServers();

it('clear beats three nested entries that are built while it runs', async () => {
  const namespace = uniqueNamespace();
  const client = servers.single.client();
  const clearer = await startApp({ redis: client, namespace });
  const { cache } = await startApp({
    redis: servers.single.url,
    namespace,
    defaults: { ttl: '1h' },
  });
  let row = 'old';
  let afterCard = async () => {};
  const price = () => cache.getOrLoad('price', async () => row);
  const card = () => cache.getOrLoad('card', price);
  const page = () =>
    cache.getOrLoad('page', async () => {
      const value = await card();
      await afterCard();
      return value;
    });
  await price();
  row = 'new';

  const scanOf = (kind: string) =>
    delay(client, (name, args) => name === 'scan' && args.some((arg) => arg.endsWith(kind)));
  const [entries, stamps] = [scanOf(':entry'), scanOf(':stamp')];
  const unlink = delay(client, (name) => name === 'unlink');
  const clearing = clearer.cache.clear();
  await entries.reached;
  entries.open();
  await unlink.reached;
  await card(); // Written behind the scan's cursor.
  unlink.open();
  await stamps.reached;
  const slow = gate();
  afterCard = slow.pass;
  const early = page();
  await slow.reached;
  stamps.open();
  await clearing;
  slow.open();
  await early;

  expect([await price(), await card(), await page()]).toEqual(['new', 'new', 'new']);
});

it('an outer load that outlasts an inner ttl runs once for the fleet, and is fresh for a while', async () => {
  const options = { redis: servers.single.url, namespace: uniqueNamespace() };
  const apps = await times(4, () => startApp({ ...options, defaults: { ttl: '1h' } }));
  const slow = gate();
  let loads = 0;
  const reports = apps.map(({ cache }) =>
    cache
      .getOrLoad('report', async () => {
        loads++;
        await cache.getOrLoad('rate', async () => 1, { ttl: '50ms' });
        await Promise.all([slow.pass(), sleep(2_000)]);
        return 'report';
      })
      .then(() => cache),
  );
  await until(() => apps.filter(({ eventsOf }) => eventsOf('wait').length > 0).length === 3);
  slow.open();
  const [cache] = await Promise.all(reports);

  expect(loads).toBe(1);
  expect(await cache!.inspect('report')).toMatchObject({ state: 'fresh' });
});

it.each(['hit', 'miss'])(
  'an outer entry ends with the 404 that it caught, on a %s',
  async (how) => {
    const { cache } = await startApp({ redis: servers.single.url, defaults: { ttl: '1h' } });
    const notFound = () => Promise.reject(new NotFoundException());
    const inner = () => cache.getOrLoad('inner', notFound, { emptyTtl: '1m' }).catch(() => 'none');
    if (how === 'hit') await inner();
    await cache.getOrLoad('outer', inner);
    expect((await cache.inspect('outer')).freshFor).toBeLessThanOrEqual(60_000);
  },
);

it('an outer load does not store as fresh what outageTtl gave it from an older load', async () => {
  const relay = await Relay.start(servers.single);
  const options = { namespace: uniqueNamespace(), defaults: { ttl: '1h' } } as const;
  const app = await startApp({ ...options, redis: relay.url, redisTimeout: 200 });
  const writer = await startApp({ ...options, redis: servers.single.url });
  const rows = new Rows();
  const inner = () => app.cache.getOrLoad('inner', () => rows.read(1), { outageTtl: '1m' });
  const slow = rows.holdNext();
  const early = inner();
  await slow.reached;
  relay.subscriber!.stall();
  rows.values.set(1, 'new');
  await writer.cache.evict('inner');

  const [before, after] = [gate(), gate()];
  const outer = app.cache.getOrLoad('outer', async () => {
    await before.pass();
    const value = await inner();
    await after.pass();
    return value;
  });
  await before.reached;
  const main = relay.main!;
  main.stall();
  before.open();
  await until(() => app.eventsOf('wait').length);
  slow.open();
  await early;
  await after.reached;
  await main.resume();
  await until(() => app.eventsOf('recovered').length);
  after.open();
  await outer;
  expect(await writer.cache.getOrLoad('outer', async () => 'new')).toBe('new');
});

it('a load that bypasses an inner method is evicted by its resultTags', async () => {
  const { cache } = await startApp({ redis: servers.single.url, defaults: { ttl: '1h' } });
  let row = 'old';
  const policy = { resultTags: () => ['row'], bypass: () => true };
  const outer = () =>
    cache.getOrLoad('outer', () => cache.getOrLoad('inner', async () => row, policy));
  await outer();
  row = 'new';
  await cache.evictTags('row');
  expect(await outer()).toBe('new');
});
