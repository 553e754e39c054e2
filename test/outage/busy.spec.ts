import { describe, expect, it } from '@jest/globals';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { times } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { read, start, TIMEOUT } from './helpers.js';

const block = (duration: number) =>
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);

async function stored(count: number, size: number) {
  const redis = await RedisServer.start();
  const namespace = uniqueNamespace();
  const writer = await start(redis.url, { namespace, ...PATIENT });
  const keys = Array.from({ length: count }, (_, index) => `key-${index}`);
  const value = 'x'.repeat(size);
  for (let from = 0; from < count; from += 50) {
    await Promise.all(keys.slice(from, from + 50).map((key) => writer.cache.set(key, value)));
  }
  return { redis, namespace, writer, keys };
}

describe('with Redis healthy, a stored key causes no load', () => {
  it('when callers work on their answers for longer than a read may wait', async () => {
    const { redis, namespace, keys } = await stored(600, 55_000);
    const app = await start(redis.url, { namespace, redisTimeout: 400 });
    await Promise.all(keys.map((key) => read(app, key, 'loaded').then(() => block(6))));
    expect(app.cache.stats().loads).toBe(0);
    expect(app.logs).toEqual([]);
  }, 60_000);

  it('when other work leaves the process little time to take in replies', async () => {
    const { redis, namespace, keys } = await stored(4, 2_500);
    const relay = await Relay.start(redis);
    const app = await start(relay.url, { namespace, redisTimeout: 250 });
    // The relay runs in this process, so it passes on one step in each turn.
    relay.bytesPerStep = 200;
    let isDone = false;
    const calls = Promise.all(keys.map((key) => read(app, key, 'loaded')));
    void calls.then(() => (isDone = true));
    for (; !isDone; await nextTurn()) block(55);
    expect(app.cache.stats().loads).toBe(0);
    expect(app.logs).toEqual([]);
  });

  it('when another process expires hundreds of large entries', async () => {
    const { redis, namespace, writer, keys } = await stored(200, 100_000);
    const app = await start(redis.url, { namespace, redisTimeout: TIMEOUT });
    await read(app, 'bystander', 'stored');

    let isDone = false;
    const [{ byName }] = await Promise.all([
      redis.commandsDuring(() => writer.cache.expire(keys).finally(() => (isDone = true))),
      times(4, async () => {
        while (!isDone) expect(await read(app, 'bystander', 'loaded')).toBe('stored');
      }),
    ]);
    // No value was written again as a whole.
    expect(byName.setrange).toBe(200);
    expect([...app.logs, ...writer.logs]).toEqual([]);
  }, 60_000);
});
