import { Redis } from 'ioredis';
import { createNotificationPair, Loader, RedisCache } from 'layered-loader';

const HOUR = 3_600_000;

const idOf = (key) => Number(key.slice('product:'.length));

export async function open({ url, load, memory, timeout, pipelined = false }) {
  const redis = new Redis(url, { commandTimeout: timeout, enableAutoPipelining: pipelined });
  await redis.ping();
  const loader = new Loader({
    asyncCache: new RedisCache(redis, { json: true, ttlInMsecs: HOUR }),
    dataSourceGetOneFn: (key) => load(idOf(key)),
    dataSourceGetManyFn: (keys) => Promise.all(keys.map((key) => load(idOf(key)))),
    cacheKeyFromValueResolver: ({ id }) => `product:${id}`,
    logger: { error() {} },
    ...(memory && memoryTier(url)),
  });
  await loader.init();
  return {
    get: (id) => loader.get(`product:${id}`),
    getMany: (ids) => loader.getMany(ids.map((id) => `product:${id}`)),
    evict: (id) => loader.invalidateCacheFor(`product:${id}`),
  };
}

function memoryTier(url) {
  const { publisher, consumer } = createNotificationPair({
    channel: 'products',
    publisherRedis: new Redis(url),
    consumerRedis: new Redis(url),
  });
  return {
    inMemoryCache: { cacheType: 'lru-map', ttlInMsecs: HOUR, maxItems: 10_000 },
    notificationPublisher: publisher,
    notificationConsumer: consumer,
  };
}
