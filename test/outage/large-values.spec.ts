import { expect, type test } from '@jest/globals';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { inspect } from 'node:util';
import { type App, PATIENT, uniqueNamespace } from '../support/app.js';
import { sleep, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, read, recovered, start, TIMEOUT, UNAVAILABLE } from './helpers.js';
import { overlapping } from './overlapping.js';

const MB = 1_000_000;
/** `bytesPerStep` for a link of at most 2 MB/s. */
const SLOW = 20_000;

const said = ({ eventsOf }: App, pattern: RegExp) =>
  eventsOf('error').some(({ error }) => pattern.test(`${String(error)} ${(error as Error).cause}`));
const troubles = (app: App) => [...changes(app), ...app.eventsOf('error')];
const lengthOf = async (app: App, key: string) => (await read(app, key, 'loaded')).length;
const expectSmallHit = async (app: App) => expect(await read(app, 'small', 'new')).toBe('stored');

const onClient = (kind: string) => (it: typeof test) => {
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

  it('a value that takes many timeouts to send is stored, and small keys hit meanwhile', async () => {
    const { relay, app, writer } = await setUp(TIMEOUT);
    relay.bytesPerStep = SLOW;
    let isStored = false;
    const storing = read(app, 'large', 'x'.repeat(4 * MB)).then(() => (isStored = true));
    // A write gets time for 1 MB/s, and on a busy machine the relay is slower than that.
    const slowPart = sleep(3 * TIMEOUT);
    await until(() => relay.bytesSent > MB / 10);
    await expectSmallHit(app);
    expect(isStored).toBe(false);

    await slowPart;
    relay.bytesPerStep = 0;
    await storing;
    expect(await lengthOf(writer, 'large')).toBe(4 * MB);
    expect(troubles(app)).toEqual([]);
  });

  it('a value that makes Redis close the connection fails alone', async () => {
    const { app } = await setUp('10s', ['client-query-buffer-limit 1mb']);
    for (let call = 0; call < 2; call++) await read(app, 'large', 'x'.repeat(3 * MB));
    await expectSmallHit(app);
    expect(said(app, /client-query-buffer-limit/)).toBe(true);
    expect(changes(app)).toEqual([]);
  });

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

    // It takes a few tries to learn how much may be asked for at once.
    await until(async () => {
      const before = await connections();
      await readAll();
      return (await connections()) === before;
    });
    expect(said(app, /client-output-buffer-limit/)).toBe(true);
    expect(changes(app)).toEqual([]);
  });

  it('a value that alone passes that limit costs other keys nothing', async () => {
    const { relay, app, writer } = await setUp('10s', [
      'client-output-buffer-limit normal 1mb 0 0',
    ]);
    await writer.cache.set('large', 'x'.repeat(2 * MB));
    await Promise.all([read(app, 'large', 'loaded'), expectSmallHit(app)]);

    const { main } = relay;
    expect(await app.cache.peek('large')).toBeUndefined();
    await expectSmallHit(app);
    expect(relay.main).toBe(main);
    expect(changes(app)).toEqual([]);
  });

  it('a command that was given up on is not sent on the next connection', async () => {
    const { relay, app } = await setUp(TIMEOUT);
    const link = relay.main!;
    link.stall();
    await app.cache.peek('small');
    let sent = '';
    relay.onRequest = (chunk) => void (sent += String(chunk));
    link.cut();
    await recovered(app);
    expect(sent).toContain('{probe}');
    expect(sent).not.toContain('{small}');
  });

  if (kind === 'borrowed') return;

  it('a hot, large value is on the link once at a time', async () => {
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
  });

  it('a call never shares a read of a large value that was sent before it began', async () => {
    const { redis, relay, app, writer } = await setUp('10s');
    await writer.cache.set('hot', 'x'.repeat(MB / 10));
    for (let call = 0; call < 2; call++) await lengthOf(app, 'hot');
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

  it('a value that takes many timeouts to arrive is a hit, and holds up no small key', async () => {
    const { relay, app, writer } = await setUp(TIMEOUT);
    await writer.cache.set('large', 'x'.repeat(6 * MB));
    for (let call = 0; call < 2; call++) await lengthOf(app, 'large');
    relay.bytesPerStep = SLOW;
    let length: number | undefined;
    const reading = lengthOf(app, 'large').then((value) => (length = value));
    await nextTurn();
    await expectSmallHit(app);
    expect(length).toBeUndefined();
    expect(await reading).toBe(6 * MB);
    expect(troubles(app)).toEqual([]);
  });

  it('many values are on their way from a distant Redis at once', async () => {
    const { redis, relay, app, writer } = await setUp('10s');
    await times(100, (key) => writer.cache.set(`large-${key}`, 'x'.repeat(70_000)));
    const readAll = () => times(100, (key) => lengthOf(app, `large-${key}`));
    for (let round = 0; round < 2; round++) await readAll();

    const side = relay.side!;
    side.stall();
    relay.bytesSent = 0;
    const lengths = readAll();
    await until(() => relay.bytesSent > 100 * 'mget test-12345678:{large-0}:entry'.length);
    await expectSmallHit(app);
    const { byName } = await redis.commandsDuring(() => side.resume());
    expect(byName.mget).toBeGreaterThan(50);
    expect(await lengths).toEqual(Array(100).fill(70_000));
  });

  it.each([
    ['is cut', (relay: Relay) => relay.side!.cut()],
    ['is half open', (relay: Relay) => relay.side!.stall()],
    ['is refused', (relay: Relay) => ((relay.isRefusing = true), relay.side!.cut())],
  ])('a second connection that %s costs no load', async (_, fault) => {
    const { relay, app, writer } = await setUp(TIMEOUT);
    await writer.cache.set('large', 'x'.repeat(MB));
    for (let call = 0; call < 2; call++) await lengthOf(app, 'large');
    fault(relay);
    expect(await lengthOf(app, 'large')).toBe(MB);
    expect(troubles(app)).toEqual([]);
  });

  it('a frozen Redis is noticed during a write that has time for a long upload', async () => {
    const { redis, app } = await setUp(TIMEOUT);
    await app.cache.set('large', 'x'.repeat(MB));
    redis.freeze();
    await expect(app.cache.set('large', 'x'.repeat(8 * MB))).rejects.toMatchObject(UNAVAILABLE);
    expect(inspect(app.eventsOf('degraded'))).toContain(`silent for ${TIMEOUT} ms`);
  });

  it('a hot value that is not yet known to be large does not fill the queue', async () => {
    const { redis, relay, app, writer } = await setUp(TIMEOUT);
    await writer.cache.set('hot', 'x'.repeat(2 * MB));
    relay.bytesPerStep = SLOW;

    const calls = [lengthOf(app, 'hot')];
    const { byName } = await redis.commandsDuring(async () => {
      await sleep(TIMEOUT);
      for (let call = 0; call < 30; call++, await nextTurn()) calls.push(lengthOf(app, 'hot'));
      relay.bytesPerStep = 0;
      expect(await Promise.all(calls)).toEqual(Array(31).fill(2 * MB));
    });
    expect(byName.mget).toBeLessThan(15);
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
  });
};

for (const kind of ['own', 'borrowed']) overlapping(`on the ${kind} client`, onClient(kind));
