import { createCache } from 'async-cache-dedupe';
import { Redis } from '../support/library.js';

/** It has one storage for each function, so with `memory` there is no Redis behind it. */
export async function open({ url, load, memory, timeout, pipelined = false }) {
  const client = new Redis(url, { commandTimeout: timeout, enableAutoPipelining: pipelined });
  await client.ping();
  const storage = memory
    ? { type: 'memory', options: { size: 10_000 } }
    : { type: 'redis', options: { client } };
  const cache = createCache({ ttl: 3600, storage }).define('find', (key) =>
    load(Number(key.slice('product:'.length))),
  );
  return {
    get: (id) => cache.find(`product:${id}`),
    evict: (id) => cache.clear('find', `product:${id}`),
  };
}
