import { Cluster, type RedisOptions } from 'ioredis';
import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { CacheUnavailableError } from '../errors.js';
import { NodeRuntime } from '../runtime/runtime.js';
import { isFromServer, ONE_OF_SEVERAL, reasonOf } from '../store/redis/link/reasons.js';
import type { RedisSource } from '../store/redis/redis-source.js';
import { RedisStore } from '../store/redis/redis.store.js';
import type { StoreObserver } from '../store/store.interface.js';
import { Failure } from './terminal.js';

/** How to reach Redis. With a `name`, the host is a Sentinel that watches that primary. */
export type Server = Omit<RedisOptions, 'tls'> & {
  tls?: ConnectionOptions;
  connectTimeout: number;
};

/** Opens the library's store on a URL, or on the whole Cluster if that is one node of several. */
export async function connect(server: Server, namespace: string): Promise<RedisStore> {
  let outage: Error | undefined;
  // Any other fault that matters fails its command, which reports it.
  const observer: StoreObserver = {
    degraded: (error) => void (outage ??= error),
    recovered: () => {},
    fault: () => {},
  };
  const open = async (source: RedisSource): Promise<RedisStore> => {
    const options = { namespace, redisTimeout: server.connectTimeout, subscribe: false };
    const store = new RedisStore(source, options, observer, new NodeRuntime());
    await store.open();
    return store;
  };
  if (server.name !== undefined) return open(throughSentinel(server));
  try {
    return await open(server);
  } catch (error) {
    if (!(error as Error).message.endsWith(ONE_OF_SEVERAL)) throw error;
  }
  const cluster = clusterOf(server);
  const store = await open(cluster);
  // Its commands would say only that it is not connected, and not why.
  if (outage && cluster.status !== 'ready') throw outage;
  return store;
}

function clusterOf(options: Server): Cluster {
  const { host = '', port, keyPrefix, family, username, password, connectTimeout } = options;
  // Nodes often give their IP addresses, while their certificate has the name in the URL.
  const tls = options.tls && { ...options.tls, ...(!isIP(host) && { servername: host }) };
  const cluster = new Cluster([{ host, port }], {
    lazyConnect: true,
    keyPrefix,
    slotsRefreshTimeout: connectTimeout,
    dnsLookup: (name, resolve) => resolve(null, name),
    redisOptions: { family, username, password, connectTimeout, tls },
  });
  return cluster.on('error', () => {});
}

function throughSentinel({ host, port, ...options }: Server): RedisOptions {
  return {
    ...options,
    sentinels: [{ host, port }],
    sentinelTLS: options.tls,
    enableTLSForSentinelMode: options.tls !== undefined,
    sentinelRetryStrategy: () => null,
  };
}

const HINTS: readonly (readonly [RegExp, string])[] = [
  [/self.signed|unable to (verify|get)/, 'For a private certificate authority, give --ca.'],
  [/certificate required/, 'Give --cert and --cert-key.'],
  [/wrong version number|before secure TLS/, 'For a server without TLS, write redis://.'],
  [/ECONNRESET|Connection is closed/, 'A server is down, or it needs TLS (rediss://).'],
  [/ETIMEDOUT/, 'Check the address, and whether the server has TLS.'],
  [/unknown command/, "If the URL is a Sentinel's, give --sentinel."],
  [/'cluster/, 'On a Cluster, the user needs +cluster|slots and +cluster|info.'],
  [/\bNOPERM\b/, "Check --namespace, --key-prefix and the user's ACL."],
  [/\bREADONLY\b/, 'Give the URL of the primary.'],
];

/** An error in one line, with the likely fix if it is about reaching Redis. */
export function explain(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const reason = reasonOf(error).replace(/\s+/g, ' ').trim();
  if (!(error instanceof CacheUnavailableError)) {
    return new Failure(reason.replace(/^CacheGuardModule: /, ''));
  }
  const said = reason.replace(/\.?$/, '.');
  const hint = HINTS.find(([pattern]) => pattern.test(reason))?.[1] ?? '';
  const what = isFromServer(reason) ? 'Redis refused' : 'Redis is unavailable';
  return new Failure(`${what}: ${said} ${hint}`.trim());
}
