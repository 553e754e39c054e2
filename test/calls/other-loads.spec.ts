import { beforeAll, describe, expect, it } from '@jest/globals';
import type { Command } from 'ioredis';
import { randomUUID } from 'node:crypto';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, times, until } from '../support/async.js';
import { argsOf } from '../support/commands.js';
import { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

/** Two applications. What `waiter` sends to Redis can be held back. */
async function startPair() {
  const [namespace, client] = [uniqueNamespace(), server.client()];
  const options = { namespace, lock: { lease: '10m' }, defaults: { ttl: '1h', tags: 'tag' } };
  const loader = await startApp({ ...options, redis: server.url });
  const waiter = await startApp({ ...options, redis: client });

  let held: Promise<unknown> | undefined;
  let replies = 0;
  const send = client.sendCommand.bind(client);
  client.sendCommand = async (command: Command) => {
    await held;
    const reply = await send(command);
    if (argsOf(command).includes('watch')) replies++;
    return reply;
  };
  /** Runs `work` while the waiter is held back, and resolves once it has looked at the loads again. */
  const meanwhile = async (work: () => Promise<unknown>) => {
    held = work();
    await held;
    const before = replies;
    await until(() => replies > before + 1 || waiter.cache.stats().loads > 0);
  };
  return { loader, waiter, client, meanwhile, lock: `${namespace}:{key}:load` };
}

describe.each(['evict', 'evictTags'] as const)('a load elsewhere that %s has fenced', (how) => {
  const name = how === 'evict' ? 'key' : 'tag';

  it('answers the calls that began before it, and no later one', async () => {
    const { loader, waiter, meanwhile } = await startPair();
    const [first, second] = [gate<string>(), gate<string>()];
    void loader.cache.getOrLoad('key', first.pass);
    await first.reached;
    const early = waiter.cache.getOrLoad('key', async () => 'own');
    await until(() => waiter.cache.stats().waits === 1);
    await meanwhile(async () => {
      await loader.cache[how](name);
      void loader.cache.getOrLoad('key', second.pass);
      await second.reached;
    });
    await loader.cache[how](name);
    const late = waiter.cache.getOrLoad('key', async () => 'own');
    await until(() => waiter.cache.stats().waits === 2);

    second.open('second');

    expect([await early, await late]).toEqual(['second', 'own']);
    first.open('first');
  });
});

describe('a call that two loads have left nothing', () => {
  it('loads beside the third, and stores nothing', async () => {
    const { waiter, meanwhile, lock } = await startPair();
    // Each holder ends with no result, as a load does whose caller has aborted.
    const takeLock = () => {
      const token = randomUUID().replaceAll('-', '');
      const running = [
        lock.replace(/load$/, 'running'),
        `${token}:${Date.now() + 60_000}`,
      ] as const;
      return server.admin
        .multi()
        .set(lock, token, 'PX', 60_000)
        .set(...running)
        .exec();
    };
    await takeLock();
    const calls = times(10, () => waiter.cache.getOrLoad('key', async () => 'own'));
    await until(() => waiter.cache.stats().waits === 10);

    for (let holder = 0; holder < 3; holder++) {
      expect(waiter.cache.stats().loads).toBe(0);
      await meanwhile(takeLock);
    }

    expect(await calls).toEqual(Array(10).fill('own'));
    expect(waiter.eventsOf('bypass')).toMatchObject([{ reason: 'starving' }]);
    expect(await waiter.cache.peek('key')).toBeUndefined();
  });
});

describe('a lock that holds no token', () => {
  it('is waited for, and does not disturb the keys that are claimed with it', async () => {
    const { waiter, lock } = await startPair();
    await server.admin.set(lock, 'not a token', 'PX', 60_000);
    const call = waiter.cache.getOrLoad('key', async () => 'own');
    await until(() => waiter.cache.stats().waits === 1);

    await server.admin.del(lock);

    expect(await call).toBe('own');
    expect([await waiter.cache.peek('key'), waiter.logs]).toMatchObject([{ value: 'own' }, []]);
  });
});

describe('a call whose entry was stored but cannot be read', () => {
  it('loads for itself, and does not ask again and again', async () => {
    const { loader, waiter, client } = await startPair();
    const slow = gate<string>();
    void loader.cache.getOrLoad('key', slow.pass);
    await slow.reached;
    const call = waiter.cache.getOrLoad('key', async () => 'own', { waitTimeout: '10s' });
    await until(() => waiter.cache.stats().waits === 1);

    const send = client.sendCommand.bind(client);
    const refuse = () => Promise.reject(new Error('TRYAGAIN The key is being moved.'));
    client.sendCommand = (command) => (command.name === 'mget' ? refuse() : send(command));
    slow.open('stored');

    expect(await call).toBe('own');
  });
});
