import { expect, it } from '@jest/globals';
import { startApp, uniqueNamespace } from '../support/app.js';
import { sleep, until } from '../support/async.js';
import { delay } from '../support/commands.js';
import { Origin } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';

// A client sends its unanswered commands again, to a server that may have gone back in time.

it('an eviction whose count is answered by another server is not lost', async () => {
  const server = await RedisServer.start();
  const relay = await Relay.start(server);
  const client = server.client({ port: relay.port });
  const namespace = uniqueNamespace();
  const { cache } = await startApp({ redis: client, namespace, defaults: { ttl: '1h' } });
  let row = 'old';
  const read = () => cache.getOrLoad('key', async () => row);
  await cache.evict('other');
  await read();
  await server.admin.save();

  row = 'new';
  // The count is in a later packet than the eviction, and the server dies between the two.
  const count = delay(client, (_, args) => args.includes('count'));
  const evicting = cache.evict('key');
  await count.reached;
  await until(async () => !(await server.admin.exists(`${namespace}:{key}:entry`)));
  await sleep(20);
  relay.main!.stall();
  count.open();
  await sleep(20);
  await server.kill();
  relay.partition();
  await server.restart();
  relay.heal();
  await evicting;
  expect(await read()).toBe('new');
});

it('a server that has not been checked confirms nothing to a late caller', async () => {
  const server = await RedisServer.start();
  const relay = await Relay.start(server);
  const namespace = uniqueNamespace();
  const options = { namespace, defaults: { ttl: '1h' } } as const;
  const app = await startApp({ ...options, redis: server.client({ port: relay.port }) });
  const writer = await startApp({ ...options, redis: server.client() });
  const db = new Origin<string>('old');
  const read = () => app.cache.getOrLoad('key', () => db.load());
  const slow = db.holdNext();
  const early = read();
  await slow.reached;
  await server.admin.save();

  relay.subscriber!.stall(); // The notice is slow.
  db.answer = 'new';
  await writer.cache.evict('key');
  await writer.close();
  await app.cache.evict('other'); // So this process knows the count, and its check will doubt.
  const late = read();
  await until(() => app.eventsOf('wait').length);
  relay.main!.stall();
  slow.open();
  await sleep(20);
  await server.kill();
  relay.partition();
  await server.restart();
  // As on a replica, or where another application came first, the scripts are there.
  const other = await startApp({ redis: server.client(), defaults: { ttl: '1h' } });
  await other.cache.getOrLoad('key', async () => 1);
  relay.heal();
  expect([await early, await late]).toEqual(['old', 'new']);
});
