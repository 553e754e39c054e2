import { beforeAll, expect } from '@jest/globals';
import type { Type } from '@nestjs/common';
import { startApp, uniqueNamespace } from '../../test/support/app.js';
import { RedisServer } from '../../test/support/redis-server.js';

let redis: RedisServer;
beforeAll(async () => {
  redis = await RedisServer.start();
});

export const WRITTEN_AT = new Date('2024-02-29T12:00:00.123Z');

export const redisServer = () => redis;

/** An application whose one provider is this service. */
export async function startWith<T extends object>(service: T, namespace = uniqueNamespace()) {
  const provide = service.constructor as Type<T>;
  const options = { redis: redis.url, namespace, defaults: { ttl: '1m' } };
  const app = await startApp(options, { providers: [{ provide, useValue: service }] });
  return { ...app, service: app.module.get(provide) };
}

/** Loads in one application, and returns the same call's result in another, which must be a hit. */
export async function hitOf<T extends object, R>(make: () => T, call: (service: T) => Promise<R>) {
  const namespace = uniqueNamespace();
  const [one, other] = [await startWith(make(), namespace), await startWith(make(), namespace)];
  const miss = await call(one.service);
  await call(other.service);
  // Later callers get a copy of the decoded value.
  await call(other.service);
  const hit = await call(other.service);
  expect(one.cache.stats()).toMatchObject({ loads: 1, errors: 0 });
  expect(other.cache.stats()).toMatchObject({ loads: 0, hits: 3, errors: 0 });
  expect(hit).toStrictEqual(miss);
  return hit as NonNullable<R>;
}
