// `npm run check:install` runs applications in which the package is really not installed.
import { expect, it, jest } from '@jest/globals';

const resolve = jest.fn(() => {
  throw Object.assign(new Error('Cannot find package'), { code: 'ERR_MODULE_NOT_FOUND' });
});
jest.unstable_mockModule('@opentelemetry/api', resolve);

it('works, and logs nothing, when @opentelemetry/api cannot be imported', async () => {
  const { startApp } = await import('../support/app.js');
  const { cache, logs } = await startApp({ redis: 'in-process', defaults: { ttl: '1h' } });
  expect(await cache.getOrLoad('key', async () => 'first')).toBe('first');
  expect(await cache.getOrLoad('key', async () => 'second')).toBe('first');
  expect(resolve).toHaveBeenCalledTimes(1);
  expect(logs).toEqual([]);
});
