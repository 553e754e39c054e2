import { beforeAll, describe, expect, it } from '@jest/globals';
import type { CachePolicy } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));

interface Code {
  policy?: CachePolicy;
  value: unknown;
}

/** The old and the new code of one method, side by side on one Redis. */
async function deploy(...codes: [old: Code, next: Code]) {
  const options = {
    redis: server.url,
    namespace: uniqueNamespace(),
    defaults: { ttl: '1h', jitter: 0 },
  };
  const run = async ({ policy, value }: Code) => {
    const app = await startApp(options);
    const get = (load = async () => value) => app.cache.getOrLoad('key', load, policy);
    return { ...app, get };
  };
  const [old, next] = [await run(codes[0]), await run(codes[1])];
  const alternate = async () => {
    const got = [];
    for (const side of [old, next, old, next, old, next]) got.push(await side.get());
    return got;
  };
  const loads = () => old.cache.stats().loads + next.cache.stats().loads;
  return { old, next, alternate, loads };
}

describe('a changed shape', () => {
  const versions = () => deploy({ value: 'old' }, { value: 'new', policy: { version: 2 } });

  it('without a version, reaches the other code in both directions', async () => {
    const { old, next } = await deploy({ value: 'old' }, { value: 'new' });
    await old.get();
    expect(await next.get()).toBe('old');
    await next.cache.evict('key');
    await next.get();
    expect(await old.get()).toBe('new');
  });

  it('with a version, never does, at the cost of a load at each change of side', async () => {
    const { alternate, loads, next } = await versions();

    expect(await alternate()).toEqual(['old', 'new', 'old', 'new', 'old', 'new']);
    expect([await next.get(), loads(), next.logs]).toEqual(['new', 6, []]);
  });

  it("with a version, a call that waits for the other code's load does not take it", async () => {
    const { old, next } = await versions();
    const slow = gate<string>();
    const early = old.get(slow.pass);
    await slow.reached;
    const late = next.get();
    await until(() => next.eventsOf('wait').length);

    slow.open('old');

    expect([await early, await late]).toEqual(['old', 'new']);
  });

  it("with a version, either code's eviction reaches the other's entry", async () => {
    const { old, next, loads } = await versions();
    for (const [reader, writer] of [
      [old, next],
      [next, old],
    ] as const) {
      await reader.get();
      await writer.cache.evict('key');
      await reader.get();
    }
    expect(loads()).toBe(4);
  });
});

describe('a renamed class', () => {
  class User {
    name = 'Ada';
  }
  class Account {
    name = 'Ada';
  }
  const renamed = (policy: CachePolicy) =>
    deploy({ value: new User(), policy: { types: [User] } }, { value: new Account(), policy });

  it.each([
    [undefined, 5],
    [2, 0],
  ])('with version %s, is a miss for the other code, with %i errors', async (version, errors) => {
    const { old, next, alternate, loads } = await renamed({ types: [Account], version });

    expect(await alternate()).toStrictEqual(Array(3).fill([new User(), new Account()]).flat());
    expect(loads()).toBe(6);
    expect([...old.eventsOf('error'), ...next.eventsOf('error')]).toHaveLength(errors);
  });

  it('is a miss, and no empty instance, where only one code has a codec for the name', async () => {
    const codec = {
      name: 'User',
      type: Account,
      encode: (account: Account) => ({ ...account }),
      decode: (fields: object) => Object.assign(new Account(), fields),
    };
    const { alternate, loads } = await renamed({ types: [codec] });

    expect(await alternate()).toStrictEqual(Array(3).fill([new User(), new Account()]).flat());
    expect(loads()).toBe(6);
  });
});

describe('changed tags', () => {
  it('a renamed tag costs one load, and an entry has both names only until it is evicted', async () => {
    const { old, next, alternate, loads } = await deploy(
      { value: 1, policy: { tags: 'a' } },
      { value: 1, policy: { tags: 'b' } },
    );
    await alternate();

    expect(loads()).toBe(2);
    expect((await old.cache.inspect('key')).tags).toEqual(['b', 'a']);
    await old.cache.evictTags('a');
    await next.get();
    // No old process has read it since, so the old name no longer reaches it.
    expect((await old.cache.inspect('key')).tags).toEqual(['b']);
  });

  it('a new result tag reaches what the old code stored', async () => {
    const policy = { resultTags: () => ['row'] };
    const { old, next } = await deploy({ value: 'old' }, { value: 'new', policy });
    await old.get();

    await next.cache.evictTags('row');

    expect(await next.get()).toBe('new');
  });
});

it.each([
  [undefined, 3_600_000],
  [2, 60_000],
])('with version %s, a shorter ttl finds an entry that lasts %i ms', async (version, life) => {
  const { old, next } = await deploy({ value: 1 }, { value: 1, policy: { ttl: '1m', version } });
  await old.get();
  await next.get();

  const { age, freshFor } = await next.cache.inspect('key');

  expect(Math.abs(age! + freshFor! - life)).toBeLessThan(1_000);
});
