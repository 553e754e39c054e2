import { describe, expect, it } from '@jest/globals';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type App, PATIENT, uniqueNamespace } from '../support/app.js';
import { sleep, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, read, recovered, start, TIMEOUT } from './helpers.js';

const MB = 1_000_000;
/** `bytesPerStep` for a link of at most 2 MB/s. */
const SLOW = 20_000;

const said = ({ eventsOf }: App, pattern: RegExp) =>
  eventsOf('error').some(({ error }) => pattern.test(`${String(error)} ${(error as Error).cause}`));
const lengthOf = async (app: App, key: string) => (await read(app, key, 'loaded')).length;
const expectSmallHit = async (app: App) => expect(await read(app, 'small', 'new')).toBe('stored');

describe.each(['own', 'borrowed'])('on the %s client', (kind) => {
  /** `writer` goes past the relay, and `app` has not seen what it writes. */
  async function setUp(redisTimeout: string | number, config: string[] = []) {
    const redis = await RedisServer.start({ config });
    // Valkey 9 sends large replies without a copy, and they then escape the output buffer limit.
    const noCopy = 'min-string-size-avoid-copy-reply';
    const hasSetting = ((await redis.admin.config('GET', noCopy)) as string[]).length > 0;
    if (hasSetting) await redis.admin.config('SET', noCopy, '0');
    const relay = await Relay.start(redis);
    const namespace = uniqueNamespace();
    const source = kind === 'own' ? relay.url : redis.client({ port: relay.port });
    const app = await start(source, { namespace, redisTimeout });
    const writer = await start(redis.url, { namespace, ...PATIENT });
    await read(app, 'small', 'stored');
    return { redis, relay, app, writer };
  }

  it('a value that the link cannot carry in time is sent once, and small keys hit again', async () => {
    const { relay, app } = await setUp(TIMEOUT);
    const value = 'x'.repeat(10 * MB);
    relay.bytesPerStep = SLOW;
    expect(await read(app, 'large', value)).toHaveLength(value.length);
    await until(() => !app.cache.stats().degraded, 20_000);
    await expectSmallHit(app);

    // On a borrowed client, which is never disconnected, the write has arrived after all.
    await app.cache.evict('large');
    relay.bytesSent = 0;
    expect(await read(app, 'large', value)).toHaveLength(value.length);
    await expectSmallHit(app);
    expect(relay.bytesSent).toBeLessThan(MB);
    expect(said(app, /10000 kB.*not sent/)).toBe(true);
    expect(changes(app)).toEqual(['degraded', 'recovered']);
  });

  it('a value that makes Redis close the connection fails alone', async () => {
    const { app } = await setUp('10s', ['client-query-buffer-limit 1mb']);
    for (let call = 0; call < 2; call++) await read(app, 'large', 'x'.repeat(3 * MB));
    await expectSmallHit(app);
    expect(said(app, /3000 kB.*not sent/)).toBe(true);
    expect(changes(app)).toEqual([]);
  }, 15_000);

  it('hits that together pass the output buffer limit are all served', async () => {
    const { redis, app, writer } = await setUp('10s', [
      'client-output-buffer-limit normal 8mb 0 0',
    ]);
    await times(20, (key) => writer.cache.set(`large-${key}`, 'x'.repeat(MB / 2)));
    const readAll = async () => {
      const [lengths] = await Promise.all([
        times(20, (key) => lengthOf(app, `large-${key}`)),
        expectSmallHit(app),
      ]);
      expect(lengths).toEqual(Array(20).fill(MB / 2));
    };
    const connections = async () => /connections_received:\d+/.exec(await redis.admin.info())![0];

    await readAll();
    const before = await connections();
    await readAll();
    expect(await connections()).toBe(before);
    expect(said(app, /client-output-buffer-limit/)).toBe(true);
    expect(changes(app)).toEqual([]);
  }, 15_000);

  it('a value that alone passes that limit is left unread', async () => {
    const { redis, app, writer } = await setUp('10s', [
      'client-output-buffer-limit normal 1mb 0 0',
    ]);
    await writer.cache.set('large', 'x'.repeat(2 * MB));
    await Promise.all([read(app, 'large', 'loaded'), expectSmallHit(app)]);

    const { byName } = await redis.commandsDuring(() => app.cache.peek('large'));
    expect(byName.mget).toBeUndefined();
    await expectSmallHit(app);
    expect(changes(app)).toEqual([]);
  }, 15_000);

  it('a command that was given up on is not sent on the next connection', async () => {
    const { redis, relay, app } = await setUp(TIMEOUT);
    const { byName } = await redis.commandsDuring(async () => {
      const link = relay.main!;
      link.stall();
      await app.cache.peek('small');
      link.cut();
      await recovered(app);
    });
    expect(byName.mget).toBeUndefined();
  });

  if (kind === 'borrowed') return;

  it('a hot, large value is on the link once at a time, and an event says so', async () => {
    const { redis, relay, app, writer } = await setUp('10s');
    await writer.cache.set('hot', 'x'.repeat(MB));
    await lengthOf(app, 'hot');
    relay.bytesPerStep = SLOW * 5;

    const { byName } = await redis.commandsDuring(async () => {
      const calls = [];
      for (let call = 0; call < 30; call++, await nextTurn()) calls.push(lengthOf(app, 'hot'));
      await expectSmallHit(app);
      expect(await Promise.all(calls)).toEqual(Array(30).fill(MB));
    });
    expect(byName.mget).toBeLessThan(10);
    expect(said(app, /1000 kB.*memoryTtl/)).toBe(true);
  });

  it('a call never shares a read of a large value that was sent before it began', async () => {
    const { redis, relay, app, writer } = await setUp('10s');
    await writer.cache.set('hot', 'x'.repeat(MB / 10));
    await lengthOf(app, 'hot');
    relay.bytesPerStep = 1;
    await redis.admin.config('RESETSTAT');
    const early = lengthOf(app, 'hot');
    await until(async () => /cmdstat_mget/.test(await redis.admin.info('commandstats')));

    await writer.cache.set('hot', 'new');
    const late = read(app, 'hot', 'loaded');
    await nextTurn();
    relay.bytesPerStep = 0;
    expect([await early, await late]).toEqual([MB / 10, 'new']);
  });

  it('a value that holds the link for seconds is left unread for a while', async () => {
    const { redis, relay, app, writer } = await setUp(TIMEOUT);
    await writer.cache.set('large', 'x'.repeat(6 * MB));
    await lengthOf(app, 'large');
    relay.bytesPerStep = SLOW;
    await app.cache.peek('large');
    await until(() => said(app, /6000 kB.*not read/), 20_000);

    const { byName } = await redis.commandsDuring(() => app.cache.peek('large'));
    expect(byName.mget).toBeUndefined();
    await expectSmallHit(app);
  });

  it('a hot value that is not yet known to be large does not fill the queue', async () => {
    const { redis, relay, app, writer } = await setUp(TIMEOUT / 2);
    await writer.cache.set('hot', 'x'.repeat(6 * MB));
    relay.bytesPerStep = SLOW;

    // Each copy takes the link for three seconds. The first ten are asked for before any is late.
    const calls: Promise<unknown>[] = [];
    const { byName } = await redis.commandsDuring(async () => {
      for (let call = 0; call < 10; call++, await nextTurn()) calls.push(app.cache.peek('hot'));
      await until(
        () => (calls.push(app.cache.peek('hot')), said(app, /6000 kB.*not read/)),
        20_000,
      );
    });
    expect(byName.mget).toBeLessThan(calls.length / 4);
    await until(() => app.cache.peek('small'), 15_000);
  });

  it('a large value is not blamed for the time that it waited behind others', async () => {
    const { relay, app, writer } = await setUp(TIMEOUT);
    await times(15, (key) => writer.cache.set(`large-${key}`, 'x'.repeat(0.4 * MB)));
    await lengthOf(app, 'large-0');
    relay.bytesPerStep = SLOW;
    const others = times(14, (key) => lengthOf(app, `large-${key + 1}`));
    await nextTurn();
    await Promise.all([others, lengthOf(app, 'large-0')]);
    expect(said(app, /not read/)).toBe(false);
  });

  it('reads stop waiting behind a queue that moves too slowly, and hit once it is gone', async () => {
    const { relay, app, writer } = await setUp(TIMEOUT / 2);
    await writer.cache.set('medium', 'x'.repeat(50_000));
    // The queue would take minutes.
    relay.bytesPerStep = 200;
    const calls = [];
    for (let call = 0; call < 50; call++, await sleep(1)) calls.push(lengthOf(app, 'medium'));

    expect(await app.cache.peek('small')).toBeUndefined();
    expect(said(app, /link to Redis is saturated/)).toBe(true);
    relay.bytesPerStep = 0;
    await Promise.all(calls);
    await until(() => app.cache.peek('small'));
  }, 20_000);
});
