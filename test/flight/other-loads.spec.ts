import { describe, expect, it } from '@jest/globals';
import type { Command } from 'ioredis';
import { randomUUID } from 'node:crypto';
import { Store } from '../../lib/store/store.interface.js';
import { type App, startApp, uniqueNamespace } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { argsOf } from '../support/commands.js';
import { urlAs } from '../support/redis-users.js';
import { countOf, pollEvery, server, startApps, useRedis } from '../support/stores.js';

useRedis();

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

/** A database whose loads end when the test says so. */
class HeldLoads {
  row = 0;
  began = 0;
  mostAtOnce = 0;
  /** Oldest first. */
  readonly running: { finish(): void; fail(): void }[] = [];

  readonly load = () =>
    new Promise<number>((resolve, reject) => {
      const { row } = this;
      this.began++;
      this.running.push({
        finish: () => resolve(row),
        fail: () => reject(new Error('The database is down.')),
      });
      this.mostAtOnce = Math.max(this.mostAtOnce, this.running.length);
    });
}

/** Notes the running loads that the store has named to an application, since the last `forget`. */
function watchClaims({ module }: App) {
  const { loads } = module.get(Store);
  const claim = loads.claim.bind(loads);
  const watch = { seen: new Set<string>(), forget: () => void (watch.seen = new Set()) };
  loads.claim = async (requests) => {
    const { seen } = watch;
    const replies = await claim(requests);
    for (const reply of replies)
      if ('retryIn' in reply) reply.running.forEach((token) => seen.add(token));
    return replies;
  };
  return watch;
}

const FLEET = 6;

describe.each(['evict', 'evictTags'] as const)('when %s overtakes every load', (operation) => {
  it('two run at once, and a call takes one of the next two', async () => {
    const apps = pollEvery(20, await startApps(FLEET));
    const watches = apps.map(watchClaims);
    const database = new HeldLoads();
    const rounds: Promise<number[]>[] = [];

    /** Updates and evicts, and then asks in every application. No running load can answer that. */
    async function evictAndAsk() {
      database.row++;
      await apps[0].cache[operation]('a');
      rounds.push(
        Promise.all(apps.map(({ cache }) => cache.getOrLoad('a', database.load, { tags: 'a' }))),
      );
      await until(() => countOf(apps, 'miss') === rounds.length * FLEET);
    }

    for (const loads of [1, 2]) {
      await evictAndAsk();
      await until(() => database.began === loads && countOf(apps, 'wait') >= FLEET - 1);
    }
    for (let row = 3; row <= 8; row++) {
      await evictAndAsk();
      for (const watch of watches) watch.forget();
      await until(() => watches.every(({ seen }) => seen.size >= 2));
      database.running.shift()!.finish();
      // Load n begins after round n and reads row n. The one that has just ended is `row - 2`.
      if (row > 5) await rounds[row - 4];
      await until(() => database.began === row);
    }
    for (const load of database.running) load.finish();

    const answers = await Promise.all(rounds);
    expect(answers.filter((rows, index) => Math.min(...rows) <= index)).toEqual([]);
    expect([database.began, database.mostAtOnce]).toEqual([8, 2]);
  });
});

it('a call that began just before one load ended may take the next, though it is fenced', async () => {
  const namespace = uniqueNamespace();
  const [loader, waiter] = pollEvery(3_600_000, await startApps(2, { namespace }));
  const database = new HeldLoads();
  const watch = watchClaims(waiter);
  const load = () => loader.cache.getOrLoad('a', database.load);
  const wait = () => waiter.cache.getOrLoad('a', () => Promise.reject(new Error('One too many')));
  const failure = rejection(load());
  await until(() => database.began === 1);
  const calls = [wait()];
  await until(() => watch.seen.size === 1);

  // The only reply between the second call's start and the next load's is the first load's result.
  const { loads } = waiter.module.get(Store);
  const { claim } = loads;
  loads.claim = async (requests) => {
    loads.claim = claim;
    database.running.shift()!.fail();
    await failure;
    const replies = await claim(requests);
    void load();
    await until(() => database.began === 2);
    return replies;
  };
  calls.push(wait());
  await until(() => watch.seen.size === 2);
  // The eviction goes unheard, or the waiter would begin a load of its own.
  await server.admin.del(await server.admin.keys(`${namespace}:{a}:[el]*`));
  database.running.shift()!.finish();
  expect(await Promise.all(calls)).toEqual([0, 0]);
});

describe('when a load fails', () => {
  /** One call in each application, of which one loads and the others wait. */
  async function stampede(apps: App[], database: HeldLoads, policy = {}) {
    const calls = apps.map(({ cache }) => cache.getOrLoad('a', database.load, policy));
    void Promise.allSettled(calls);
    await until(() => database.began === 1 && countOf(apps, 'wait') === FLEET - 1);
    return calls;
  }

  it('the whole fleet has its stale value after that one failure', async () => {
    const apps = await startApps(FLEET);
    const [database, policy] = [new HeldLoads(), { staleIfError: true }];
    await apps[0].cache.set('a', 'stale', policy);
    await apps[0].cache.expire('a');
    const calls = await stampede(apps, database, policy);

    database.running.shift()!.fail();
    expect(await Promise.all(calls)).toEqual(Array(FLEET).fill('stale'));
  });

  it('the rest load side by side after two, and each has its own error', async () => {
    const apps = await startApps(FLEET);
    const watches = apps.map(watchClaims);
    const database = new HeldLoads();
    const calls = await stampede(apps, database);

    database.running.shift()!.fail();
    await until(() => database.running.length === 1);
    await until(() => watches.filter(({ seen }) => seen.size === 2).length === FLEET - 2);
    expect(database.mostAtOnce).toBe(1);
    database.running.shift()!.fail();
    await until(() => database.running.length === FLEET - 2);
    for (const load of database.running) load.fail();
    for (const call of calls) expect((await rejection(call)).message).toBe('The database is down.');
  });
});

it('without pub/sub, two apps try a failing load in turn, and then the rest side by side', async () => {
  const apps = await startApps(6, { redis: urlAs(server, 'deaf') });
  const gates = apps.map(() => gate());
  let loads = 0;
  const calls = apps.map(({ cache }) =>
    rejection(cache.getOrLoad('k', () => gates[loads++]!.pass())),
  );
  const failure = new Error('The database is down.');
  const marks = () => server.commandsDuring(() => sleep(200));

  for (const turn of [1, 2]) {
    await until(() => loads === turn);
    // Every app that waits must have seen this load.
    await until(async () => (await marks()).byName.evalsha! >= 2 * apps.length);
    expect(loads).toBe(turn);
    gates[turn - 1]!.fail(failure);
  }
  await until(() => loads === 6);
  for (const rest of gates.slice(2)) rest.fail(failure);
  expect(await Promise.all(calls)).toEqual(Array(6).fill(failure));
});
