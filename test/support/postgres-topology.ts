import { beforeAll } from '@jest/globals';
import { BLOG, createDatabase, startReader } from '../postgres/support.js';
import { PostgresServer } from './postgres-server.js';
import { RedisServer } from './redis-server.js';
import { RedisCluster, startSentinel } from './topologies.js';

type Options = Parameters<typeof startReader>[2];

/** The servers of a test file. `TOPOLOGY=sentinel` or `cluster` puts `start` and `join` on that. */
export function useServers() {
  const servers = {} as { postgres: PostgresServer; redis: RedisServer };
  let address: () => any = () => servers.redis.url;
  beforeAll(async () => {
    const [postgres, redis] = await Promise.all([PostgresServer.start(), RedisServer.start()]);
    Object.assign(servers, { postgres, redis });
    if (process.env.TOPOLOGY === 'sentinel') {
      const { options } = await startSentinel();
      address = () => options;
    } else if (process.env.TOPOLOGY === 'cluster') {
      const cluster = await RedisCluster.start();
      address = () => cluster.client();
    }
  });
  /** An application on a database that exists. */
  const join = (url: string, options: Options = {}) => startReader(address(), url, options);
  const start = async (schema = BLOG, options: Options = {}) => {
    const database = await createDatabase(servers.postgres, schema);
    return { ...database, ...(await join(database.url, options)) };
  };
  return { servers, start, join };
}
