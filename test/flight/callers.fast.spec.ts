import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { CacheLoadTimeoutError, HotCache } from 'nestjs-cache-guard';
import { Observable, firstValueFrom, of } from 'rxjs';
import { Runtime } from '../../lib/runtime/runtime.js';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { HIDING, secretOf } from '../values/hidden.js';

class Query {
  limit?: number;
  constructor(public page: number) {}
}

@Injectable()
class Pages {
  seen: unknown[] = [];
  pause: () => Promise<unknown> = async () => {};

  @HotCache()
  async list(query: { page: number; limit?: number }) {
    query.limit ??= 20;
    await this.pause();
    return query.page;
  }

  @HotCache()
  async next(query: { page: number }) {
    const page = ++query.page;
    await this.pause();
    return page;
  }

  @HotCache()
  async first(queries: Set<{ page: number }>) {
    return [...queries][0]!.page;
  }

  @HotCache()
  watch(query: { page: number }): Observable<number> {
    return of(query.page);
  }

  @HotCache({ key: 'echo' })
  async echo(...args: unknown[]) {
    this.seen = args;
  }

  @HotCache({ key: 'report' })
  report(options: AbortSignal | { signal: AbortSignal }) {
    const signal = 'signal' in options ? options.signal : options;
    this.seen.push(signal);
    return new Promise((resolve, reject) => {
      signal.addEventListener('abort', () => reject(signal.reason));
      void this.pause().then(() => resolve('report'));
    });
  }
}

async function start(defaults = {}) {
  const options = { redis: 'in-process', defaults: { ttl: '1h', ...defaults } };
  const app = await startApp(options, { providers: [Pages] });
  return { ...app, pages: app.module.get(Pages) };
}

describe('an object that the caller reuses', () => {
  it('gives each call its own page, now and from the cache', async () => {
    const { pages, cache } = await start();
    const query = { page: 0 };
    const calls = [1, 2, 3].map((page) => ((query.page = page), pages.list(query)));

    expect(await Promise.all(calls)).toEqual([1, 2, 3]);
    expect(await times(3, (index) => pages.list({ page: index + 1 }))).toEqual([1, 2, 3]);
    expect(cache.stats().loads).toBe(3);
  });

  it.each([
    ['an expired entry', { strategy: 'logical-expire' }],
    ['a hit in memory', { memoryTtl: '1h', refreshAhead: '50m', ttl: '1h', jitter: 0 }],
  ])('gives the refresh of %s its own page', async (_, policy) => {
    const { module, pages, cache, eventsOf } = await start(policy);
    const keys = [1, 2, 3].map((page) => cache.keyFor(pages, 'list', { page }));
    for (const key of keys) await cache.set(key, 0, { ttl: '1m' });
    if ('strategy' in policy) await cache.expire(keys);
    else for (const key of keys) await cache.getOrLoad(key, async () => 0, { refreshAhead: 0 });
    const refreshes = gate();
    pages.pause = refreshes.pass;

    const runtime = module.get(Runtime);
    const now = runtime.now.bind(runtime);
    runtime.now = () => now() + 40_000;
    for (const query = { page: 1 }; query.page <= 3; query.page++) await pages.list(query);
    refreshes.open();

    await until(() => eventsOf('load').length === 3);
    const stored = () => Promise.all(keys.map(async (key) => (await cache.peek(key))?.value));
    await until(async () => !(await stored()).includes(0));
    expect(await stored()).toEqual([1, 2, 3]);
  });

  it('is read at the call of a method that returns an Observable', async () => {
    const { pages } = await start();
    const query = { page: 0 };
    const calls = [1, 2, 3].map((page) => ((query.page = page), pages.watch(query)));
    expect(await Promise.all(calls.map((call) => firstValueFrom(call)))).toEqual([1, 2, 3]);
  });

  it.each(['before', 'during'])(
    'of a class is not stored if it changes %s the load',
    async (when) => {
      const { pages, logs } = await start();
      const [query, slow] = [new Query(1), gate()];
      pages.pause = slow.pass;
      const [first, other] = [pages.list(query), pages.list(new Query(1))];
      if (when === 'during') await slow.reached;
      query.page = 2;
      slow.open();

      await first;
      expect([await other, await pages.list(new Query(1))]).toEqual([1, 1]);
      expect(logs).toEqual([{ level: 'error', message: expect.stringContaining('was changed') }]);
    },
  );

  it('is not stored if a member of its Set changes during the load', async () => {
    const { pages } = await start();
    const member = { page: 1 };
    const call = pages.first(new Set([member]));
    member.page = 2;
    await call;
    expect(await pages.first(new Set([{ page: 1 }]))).toBe(1);
  });

  it('of a class is stored if only the method fills in its defaults', async () => {
    const { pages, cache, logs } = await start();
    await pages.list(new Query(1));
    await pages.list(new Query(1));
    expect([cache.stats().loads, logs]).toEqual([1, []]);
  });
});

describe('the load gets', () => {
  it('its own copy, so that what it changes reaches no later load', async () => {
    const { pages, cache, module } = await start({ softTimeout: 0, tags: 'pages' });
    const key = cache.keyFor(pages, 'next', { page: 1 });
    await cache.set(key, 0);
    await cache.expire(key);
    const slow = gate();
    pages.pause = slow.pass;
    // The soft timeout adds a refresh. That needs a second load only if it comes during the first.
    const runtime = module.get(Runtime);
    const after = runtime.after.bind(runtime);
    jest
      .spyOn(runtime, 'after')
      .mockImplementation((delay, action) => after(delay, () => void slow.reached.then(action)));
    expect(await pages.next({ page: 1 })).toBe(0);
    await slow.reached;

    await cache.evictTags('pages');
    await until(() => slow.arrivals === 2);
    slow.open();

    expect(await until(() => cache.peek(key))).toMatchObject({ value: 2 });
  });

  it('a copy of plain data, at any depth', async () => {
    const { pages } = await start();
    const operator = Symbol('in');
    const make = () => ({
      list: [{ at: new Date(0) }],
      map: new Map([['a', { n: 1 }]]),
      set: new Set([1]),
      where: { [operator]: [1] },
      bare: Object.assign(Object.create(null), { n: 1 }),
    });
    const given = make();
    const call = pages.echo(given);
    given.list[0]!.at.setTime(1);
    given.map.get('a')!.n = given.bare.n = given.where[operator][0] = 2;
    given.set.add(2);

    await call;
    expect(pages.seen).toStrictEqual([make()]);
  });

  it.each(HIDING)('what is hidden in %s', async (_, make) => {
    const { pages } = await start();
    await pages.echo({ part: make(7) });
    expect(secretOf((pages.seen[0] as any).part)).toBe(7);
  });

  it('every other argument itself', async () => {
    const { pages } = await start();
    const cycle: any = {};
    cycle.self = cycle;
    const getter = Object.defineProperty({}, 'user', {
      enumerable: true,
      get: () => JSON.parse('{'),
    });
    const args = [new Query(1), { query() {} }, new Proxy({}, {}), getter, cycle, Buffer.from('a')];

    await pages.echo(...args, { manager: args[0] });

    args.forEach((argument, index) => expect(pages.seen[index] === argument).toBe(true));
    expect((pages.seen.at(-1) as any).manager).toBe(args[0]);
  });
});

describe("the abort of the leading caller's signal", () => {
  it.each([
    ['an argument', (signal: AbortSignal) => signal],
    ['in an argument', (signal: AbortSignal) => ({ signal })],
  ])('fails only that caller, when it is %s', async (_, wrap) => {
    const { pages } = await start();
    const slow = gate();
    pages.pause = slow.pass;
    const callers = await times(5, () => new AbortController());
    const calls = callers.map(({ signal }) => pages.report(wrap(signal)).catch((error) => error));

    for (const [index, caller] of callers.slice(0, 4).entries()) {
      await until(() => pages.seen.length === index + 1);
      caller.abort(`caller ${index} left`);
    }
    await until(() => pages.seen.length === 5);
    slow.open();

    expect(await Promise.all(calls)).toEqual(
      [0, 1, 2, 3].map((n) => `caller ${n} left`).concat('report'),
    );
  });

  it('fails only that caller, when the load holds it in a closure', async () => {
    const { cache } = await start();
    const { reason } = AbortSignal.abort();
    const first = rejection(cache.getOrLoad('key', () => Promise.reject(reason)));
    expect(await cache.getOrLoad('key', async () => 'row')).toBe('row');
    expect(await first).toBe(reason);
  });

  it('is not assumed for ever of a method that always throws an AbortError', async () => {
    const { cache } = await start();
    const { reason } = AbortSignal.abort();
    await times(50, () => rejection(cache.getOrLoad('key', () => Promise.reject(reason))));
    expect(cache.stats().loads).toBe(3);
  });
});

describe('a logger that throws', () => {
  it('keeps no call from its answer', async () => {
    const { cache } = await start();
    const fail = jest.fn(() => JSON.parse('{'));
    Logger.overrideLogger({ log: fail, warn: fail, error: fail });
    const unstorable = { run() {} };

    expect(await cache.getOrLoad('key', async () => unstorable)).toBe(unstorable);
    expect(await cache.getOrLoad('key', async () => 'row')).toBe('row');
    expect(fail).toHaveBeenCalledTimes(1);
  });
});

describe.each(['before', 'after'])('fake timers, set %s the boot', (when) => {
  afterEach(() => void jest.useRealTimers());

  async function startFaked(options = {}) {
    if (when === 'before') jest.useFakeTimers();
    const app = await startApp({ redis: 'in-process', defaults: { ttl: '1m' }, ...options });
    if (when === 'after') jest.useFakeTimers();
    return app;
  }

  it.each([{}, { maxConcurrentLoads: 1 }, { defaults: { ttl: '1m', memoryTtl: '1h' } }])(
    'answer calls, and expire entries as the clock advances: %j',
    async (options) => {
      const { cache } = await startFaked(options);
      let loads = 0;
      const read = () => cache.getOrLoad('key', async () => ++loads, { jitter: 0 });
      expect(await times(2, read)).toEqual([1, 1]);

      jest.advanceTimersByTime(59_000);
      expect(await read()).toBe(1);
      jest.advanceTimersByTime(2_000);
      expect(await read()).toBe(2);

      jest.useRealTimers();
      expect(await cache.getOrLoad('other', async () => 'row')).toBe('row');
    },
  );

  it('end a load at loadTimeout', async () => {
    const { cache } = await startFaked();
    const slow = gate();
    const call = rejection(cache.getOrLoad('key', slow.pass));
    await slow.reached;
    jest.advanceTimersByTime(30_000);
    expect(await call).toBeInstanceOf(CacheLoadTimeoutError);
  });
});
