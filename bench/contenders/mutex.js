import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from '../support/library.js';

const RETRY_AFTER = 50;
const UNLOCK = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end";

/** The usual recipe: whoever wins `SET NX` loads, and the rest sleep and read again. */
export async function open({ url, load, timeout }) {
  const redis = new Redis(url, { commandTimeout: timeout });
  await redis.ping();

  async function rebuild(id, key) {
    const text = await redis.get(key);
    if (text !== null) return JSON.parse(text);
    const value = await load(id);
    await redis.set(key, JSON.stringify(value), 'EX', 3600);
    return value;
  }

  return {
    async get(id) {
      const key = `mutex:product:${id}`;
      for (;;) {
        const text = await redis.get(key);
        if (text !== null) return JSON.parse(text);
        const token = randomUUID();
        if (await redis.set(`${key}:lock`, token, 'PX', 10_000, 'NX')) {
          return rebuild(id, key).finally(() => redis.eval(UNLOCK, 1, `${key}:lock`, token));
        }
        await sleep(RETRY_AFTER);
      }
    },
    evict: (id) => redis.del(`mutex:product:${id}`),
  };
}
