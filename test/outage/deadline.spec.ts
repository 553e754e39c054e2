import { describe, expect, it, jest } from '@jest/globals';
import { Redis } from 'ioredis';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, expectCaching, isInstant, read, recovered, start } from './helpers.js';
import { TIMEOUT, UNAVAILABLE } from './helpers.js';
import { overlapping } from './overlapping.js';

const block = (duration: number) =>
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);

describe('an outage', () => {
  it.each([
    ['killed', 'borrowed', 'kill', 'restart'],
    ['frozen', 'own', 'freeze', 'thaw'],
  ] as const)(
    '%s, on the %s client: only the first call waits, and it is told once',
    async (_, kind, fault, mend) => {
      const redis = await RedisServer.start();
      const app = await start(kind === 'own' ? redis.url : redis.client());
      await read(app, 'key', 'cached');
      await redis[fault]();

      const began = performance.now();
      expect(await read(app, 'key', 'loaded')).toBe('loaded');
      expect(performance.now() - began).toBeGreaterThan(TIMEOUT * 0.9);
      expect(performance.now() - began).toBeLessThan(TIMEOUT * 8);

      for (let call = 0; call < 50; call++) expect(await isInstant(read(app, 'key', 1))).toBe(true);
      const lock = app.locks.tryAcquire('lock');
      expect(await isInstant(lock)).toBe(true);
      await expect(lock).rejects.toMatchObject(UNAVAILABLE);

      await redis[mend]();
      await recovered(app);
      await expectCaching(app);
      expect(changes(app)).toEqual(['degraded', 'recovered']);
      expect(app.logs).toEqual([
        { level: 'warn', message: expect.stringContaining(`silent for ${TIMEOUT} ms`) },
        { level: 'log', message: 'Redis is back.' },
      ]);
    },
  );
});

overlapping('during an outage', (it) => {
  async function withoutRedis(options = {}) {
    const redis = await RedisServer.start();
    await redis.kill();
    return start(redis.url, options);
  }

  it('one load of a key runs at a time, and late calls share the next', async () => {
    const { cache, eventsOf } = await withoutRedis();
    const first = gate();
    let loads = 0;
    const call = () =>
      cache.getOrLoad('key', async () => (++loads === 1 && (await first.pass()), loads));

    const early = times(10, call);
    await first.reached;
    const late = times(10, call);
    await until(() => eventsOf('wait').length === 19);
    first.open();

    expect(await early).toEqual(Array(10).fill(1));
    expect(await late).toEqual(Array(10).fill(2));
  });

  it('`maxConcurrentLoads` holds within the process', async () => {
    const { cache } = await withoutRedis({ maxConcurrentLoads: 3 });
    let [running, peak] = [0, 0];
    const load = async () => {
      peak = Math.max(peak, ++running);
      await sleep(5);
      running--;
    };
    await times(30, (key) => cache.getOrLoad(`key-${key}`, load));
    expect(peak).toBe(3);
  });

  it('a load in flight answers its callers, and its lock is freed afterwards', async () => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const app = await start(relay.url, { lock: { lease: '10m' } });
    const load = gate<string>();
    const call = app.cache.getOrLoad('key', load.pass);
    await load.reached;

    relay.main!.stall();
    relay.isRefusing = true;
    load.open('loaded');
    expect(await call).toBe('loaded');
    expect(await redis.admin.keys('*:load')).toHaveLength(1);

    // The old socket stays half open, so the client has to give it up by itself.
    relay.heal();
    await recovered(app);
    expect(await redis.admin.keys('*:load')).toEqual([]);
  });

  it('a lock that was taken too late for its caller is freed', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url, { lock: { lease: '10m' } });
    await app.locks.withLock('so that Redis has the script', async () => {});
    redis.freeze();
    await expect(app.locks.tryAcquire('lock')).rejects.toMatchObject(UNAVAILABLE);

    redis.thaw();
    await recovered(app);
    expect(await app.locks.tryAcquire('lock')).not.toBeNull();
  });
});

describe('in the process itself', () => {
  it('a borrowed client with no error listener crashes nothing in an outage', async () => {
    const printed = jest.spyOn(console, 'error').mockImplementation(() => {});
    const redis = await RedisServer.start();
    const client = new Redis({ host: HOST, port: redis.port, disconnectTimeout: 50 });
    onCleanUp(() => (client.disconnect(), printed.mockRestore()));
    const app = await start(client);

    await redis.kill();
    expect(await read(app, 'key', 'loaded')).toBe('loaded');
    expect(client.listenerCount('error')).toBe(0);
    await redis.restart();
    await recovered(app);
    await expectCaching(app);
  });

  it('a blocked event loop is no outage, however often', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    // The reply is still on its way when the first timer runs after each block.
    redis.freeze();
    const call = read(app, 'key', 'stored');
    for (let round = 0; round < 2; round++) {
      await nextTurn();
      block(TIMEOUT * 1.2);
    }
    await sleep(1);
    redis.thaw();

    await call;
    expect(await read(app, 'key', 'loaded again')).toBe('stored');
    expect(changes(app)).toEqual([]);
  });
});

overlapping('no outage', (it) => {
  async function slowLine(borrow = false) {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const client = redis.client({ port: relay.port });
    return { relay, client, app: await start(borrow ? client : relay.url) };
  }
  /** At this pace, `SLOW` bytes take more than twice the timeout. */
  const STEP = 200;
  const SLOW = STEP * (TIMEOUT / 10) * 2.5;

  it('is a long queue that moves', async () => {
    const { relay, app } = await slowLine();
    const value = 'x'.repeat(SLOW / 30);
    await app.cache.set('key', value);

    relay.bytesPerStep = STEP;
    const calls = [];
    for (let call = 0; call < 30; call++, await nextTurn()) calls.push(read(app, 'key', 'loaded'));

    expect(await Promise.all(calls)).toEqual(Array(30).fill(value));
    expect(changes(app)).toEqual([]);
  });

  it('is one large reply that takes long to arrive', async () => {
    const { relay, app } = await slowLine();
    await app.cache.set('key', 'x'.repeat(SLOW));
    relay.bytesPerStep = STEP;

    expect(await read(app, 'key', 'loaded')).toHaveLength(SLOW);
    expect(changes(app)).toEqual([]);
  });

  it("is a borrowed client's own queue, though it makes a `set` miss its deadline", async () => {
    const { relay, client, app } = await slowLine(true);
    await app.cache.set('key', 'old');
    relay.bytesPerStep = STEP;

    let done = false;
    const keepQueueFull = times(30, async () => {
      while (!done) await client.echo('x'.repeat(SLOW / 60));
    });
    await app.cache.set('key', 'new').finally(() => (done = true));
    relay.bytesPerStep = 0;
    await keepQueueFull;
    expect(await read(app, 'key', 'loaded')).toBe('new');
    expect(changes(app)).toEqual([]);
  });
});

overlapping('a connection that is cut in mid-command', (it) => {
  it.each([
    ['the claim', ':load'],
    ['the commit', 'cg1|'],
  ])('lets %s run twice to no harm', async (_, text) => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const app = await start(relay.url, { redisTimeout: '10s', lock: { lease: '10m' } });
    await expectCaching(app);

    const cut = relay.cutDuring(text);
    await expectCaching(app);
    await cut;
    expect(app.cache.stats().loads).toBe(2);
    expect(await redis.admin.keys('*:load')).toEqual([]);
  });

  it("does not make a user's lock busy for its own taker", async () => {
    const relay = await Relay.start(await RedisServer.start());
    const { locks } = await start(relay.url, { redisTimeout: '10s' });
    await locks.withLock('so that Redis has the script', async () => {});

    const cut = relay.cutDuring(':lock');
    const lock = await locks.tryAcquire('lock');
    await cut;
    expect(await lock?.isHeld()).toBe(true);
  });

  // ioredis 5 never settles such a command, and the other replies hide the silence.
  it('hangs no read on a client that does not resend, while others are answered', async () => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const app = await start(
      redis.client({ port: relay.port, autoResendUnfulfilledCommands: false }),
    );

    const cut = relay.cutDuring('mget');
    let answer: string | undefined;
    void read(app, 'lost', 'loaded').then((value) => (answer = value));
    await cut;
    await until(() => !relay.main);
    await until(async () => (await read(app, 'other', 1), answer));
    expect(answer).toBe('loaded');
  });
});
