import { expect } from '@jest/globals';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, read, start } from './helpers.js';
import { overlapping } from './overlapping.js';

const policy = { memoryTtl: '10m' } as const;

async function startTwo(clientOptions?: object) {
  const redis = await RedisServer.start();
  const relay = await Relay.start(redis);
  const namespace = uniqueNamespace();
  const other = await start(redis.url, { namespace });
  const source = clientOptions ? redis.client({ port: relay.port, ...clientOptions }) : relay.url;
  const app = await start(source, { namespace });
  await read(app, 'key', 'old', policy);
  const get = () => read(app, 'key', 'new', policy);
  return { relay, app, other, get };
}

overlapping('the memory tier', (it) => {
  it('serves through an outage, and is emptied when the subscription is back', async () => {
    const { relay, app, other, get } = await startTwo();
    relay.partition();
    await app.cache.peek('key');
    await other.cache.evict('key');

    expect(changes(app)).toEqual(['degraded']);
    expect(await get()).toBe('old');
    relay.heal();
    await until(async () => (await get()) === 'new');
  });

  it('is emptied after a gap in the subscription alone, and hears notices again', async () => {
    const { relay, app, other, get } = await startTwo();
    relay.isRefusing = true;
    relay.subscriber!.cut();
    await other.cache.evict('key');
    expect(await get()).toBe('old');

    relay.heal();
    await until(async () => (await get()) === 'new');
    await other.cache.set('key', 'newer');
    await until(async () => (await get()) === 'newer');
    expect(changes(app)).toEqual([]);
  });

  it('is emptied when the subscription has died in silence, whatever `commandTimeout`', async () => {
    const { relay, other, get } = await startTwo({ commandTimeout: 1_500 });
    relay.subscriber!.stall();
    await other.cache.evict('key');

    expect(await get()).toBe('old');
    await until(async () => (await get()) === 'new');
  });
});
