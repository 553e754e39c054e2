import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { CacheLoadTimeoutError } from 'nestjs-cache-guard';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { startApp } from '../support/app.js';
import { gate, rejection, times } from '../support/async.js';

const start = (options = {}) =>
  startApp({ redis: 'in-process', defaults: { ttl: '1m' }, ...options });

describe('a result that can be read only once', () => {
  function* letters() {
    yield* 'abc';
  }
  async function* slowLetters() {
    yield* 'abc';
  }

  it.each<[string, () => unknown, (result: any) => unknown]>([
    ['a stream', () => Readable.from('abc'), text],
    ['a stream in an object', () => ({ body: Readable.from('abc') }), ({ body }) => text(body)],
    ['a web stream', () => new Blob(['abc']).stream(), text],
    ['a fetch response', () => new Response('abc'), (response) => response.text()],
    ['an iterator', letters, (iterator) => [...iterator].join('')],
    ['an async iterator', slowLetters, text],
  ])('is made for each caller, with one log line: %s', async (_, make, read) => {
    const { cache, logs } = await start();
    const results = await times(3, () => cache.getOrLoad('key', async () => make()));

    expect(await Promise.all(results.map(read))).toEqual(['abc', 'abc', 'abc']);
    expect(logs).toEqual([{ level: 'error', message: expect.stringContaining('read only once') }]);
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
    const app = await start(options);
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
