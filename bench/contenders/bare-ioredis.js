import { Redis } from '../support/library.js';
import { revive } from '../support/rows.js';

/** Cache-aside with no protection: `GET` and `JSON.parse`, and entities revived by hand. */
export async function open({ url, load, timeout, entities, pipelined = false }) {
  const redis = new Redis(url, { commandTimeout: timeout, enableAutoPipelining: pipelined });
  await redis.ping();
  const parse = entities ? (text) => revive(JSON.parse(text)) : JSON.parse;
  return {
    async get(id) {
      const text = await redis.get(`bare:product:${id}`);
      if (text !== null) return parse(text);
      const value = await load(id);
      await redis.set(`bare:product:${id}`, JSON.stringify(value), 'EX', 3600);
      return value;
    },
    async getMany(ids) {
      const texts = await redis.mget(ids.map((id) => `bare:product:${id}`));
      const values = texts.map((text) => text && parse(text));
      if (!values.includes(null)) return values;
      const loaded = await Promise.all(ids.map((id, index) => values[index] ?? load(id)));
      const writes = redis.pipeline();
      ids.forEach((id, index) => {
        if (!values[index])
          writes.set(`bare:product:${id}`, JSON.stringify(loaded[index]), 'EX', 3600);
      });
      await writes.exec();
      return loaded;
    },
    evict: (id) => redis.del(`bare:product:${id}`),
  };
}
