import type { Cluster, Redis, RedisOptions } from 'ioredis';

export const IN_PROCESS = 'in-process';

/** A URL, ioredis options, your own `Redis` or `Cluster`, or `'in-process'`. */
export type RedisSource = string | RedisOptions | Redis | Cluster;

export function isClient(source: object): source is Redis | Cluster {
  return 'sendCommand' in source && 'defineCommand' in source;
}
