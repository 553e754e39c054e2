import { describe, expect, it } from '@jest/globals';
import { times, until } from '../support/async.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { startSentinel } from '../support/topologies.js';
import { closingProcess, expectCaching, isInstant, start } from './helpers.js';
import type { Source } from './worker.js';
import { overlapping } from './overlapping.js';

const nothing = () => {};

overlapping('app.close(), with a load, a waiter and a lock in flight', (it) => {
  it.each(['own', 'borrowed'])('lets the process exit in any state: %s client', async (kind) => {
    const { call, closeAfter, degraded, expectExit } = await closingProcess();
    const source = ({ url, port }: { url: string; port: number }): Source =>
      kind === 'own' ? { own: url } : { borrow: { host: HOST, port } };
    const [up, dead, frozen] = await times(3, () => RedisServer.start());
    const relay = await Relay.start(up!);

    const statuses = [
      await closeAfter(source(up!), nothing),
      await closeAfter(source(frozen!), () => frozen!.freeze()),
      await closeAfter(source(relay), () => relay.partition()),
      await closeAfter(source(dead!), async () => {
        await dead!.kill();
        await degraded();
        await expect(call.evict('owed')).rejects.toThrow();
      }),
      // Absent at boot.
      await closeAfter(source(dead!), nothing),
    ];
    if (kind === 'borrowed') expect(statuses.slice(0, 2)).toEqual(['ready', 'ready']);
    expect(statuses).not.toContain('end');
    await expectExit();
  });

  it('lets the process exit when Sentinel or quorum servers are away', async () => {
    const [{ closeAfter, degraded, expectExit }, watched, members] = await Promise.all([
      closingProcess(),
      startSentinel(),
      times(3, () => RedisServer.start()),
    ]);

    await closeAfter({ own: watched.options }, nothing);
    await closeAfter({ own: watched.options }, async () => {
      watched.sentinels[0]!.freeze();
      await watched.primary.kill();
      await degraded();
    });
    const lock = { quorum: members.map(({ url }) => url) };
    const lose = () => (members[1]!.freeze(), members[2]!.kill());
    await closeAfter({ own: members[0]!.url }, lose, { lock });
    await expectExit();
  });
});

describe('app.close()', () => {
  it('does not wait for a Redis that is known to be away', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    await app.locks.acquire('held');
    redis.freeze();
    await app.cache.peek('key');

    expect(await isInstant(app.close())).toBe(true);
  });

  it('leaves a borrowed client as it was, and closes its own connections', async () => {
    const redis = await RedisServer.start();
    const client = redis.client();
    await client.ping();
    const listeners = () => client.eventNames().map((name) => [name, client.listenerCount(name)]);
    const before = { options: { ...client.options }, listeners: listeners() };

    const app = await start(client);
    await expectCaching(app);
    await app.close();

    expect({ options: { ...client.options }, listeners: listeners() }).toEqual(before);
    await until(async () => /connected_clients:1\s/.test(await client.info('clients')));
  });
});
