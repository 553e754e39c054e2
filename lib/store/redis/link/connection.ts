import slotOf from 'cluster-key-slot';
import { type Cluster, Redis, type RedisOptions } from 'ioredis';
import type { EventEmitter } from 'node:events';
import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { Database } from './database.js';
import { reasonOf } from './reasons.js';
import { isClient, type RedisSource } from '../redis-source.js';
import { type Argument, type Reply, Request } from './request.js';
import { READ } from '../scripts/entries.js';

export type { Argument };
export type Keys = [string, ...string[]];

/** Few, so that this process works on one reply while Redis makes the next. */
const KEYS_PER_COMMAND = 32;
const BOOT_CHECKS = 10;
const SENTINEL_TIMEOUT = 1_000;

/** For the connections that this library opens. A user's own options come after these. */
const OWN_OPTIONS: RedisOptions = {
  retryStrategy: (attempt) => Math.min(attempt * 25, 500),
  // Without this, a frozen primary is never left, even after Sentinel has replaced it.
  failoverDetector: true,
  // Nor is a frozen Sentinel, without this.
  sentinelCommandTimeout: SENTINEL_TIMEOUT,
  disconnectTimeout: 50,
};

/** One ioredis client, our own or borrowed, single server or Cluster, behind one face. */
export class Connection {
  readonly keyPrefix: string;
  readonly cluster: Cluster | undefined;
  /**
   * Whether all keys of a command must share a slot. For a single endpoint, the first probe that
   * it answers tells; no other command is sent before that.
   */
  enforcesSlots: boolean;
  /** Why our own client last failed to connect. A borrowed one tells its owner. */
  lastFailure = '';
  private readonly client: Redis | Cluster;
  private readonly database: Database | undefined;
  private readonly owned: boolean;
  private stopListening: (() => void) | undefined;
  private stopWaiting: ((reason: string) => void) | undefined;

  constructor(source: RedisSource) {
    if (typeof source === 'string') {
      this.client = new Redis(source, { ...OWN_OPTIONS, lazyConnect: true } as object);
    } else if (isClient(source)) {
      this.client = source;
    } else {
      this.client = new Redis({ ...OWN_OPTIONS, ...source, lazyConnect: true } as object);
    }
    this.owned = this.client !== source;
    this.cluster = this.client.isCluster ? (this.client as Cluster) : undefined;
    this.database = this.cluster ? undefined : new Database(this.client as Redis);
    this.enforcesSlots = this.client.isCluster;
    this.keyPrefix = String(this.client.options.keyPrefix ?? '');
    // Faults are reported when a command meets them; unheard, ioredis would print each retry.
    if (!this.owned) return;
    nameServer((this.client as Redis).options);
    this.client.on('error', (error) => (this.lastFailure = reasonOf(error)));
    this.client.on('ready', () => (this.lastFailure = ''));
  }

  get isReady(): boolean {
    return this.client.status === 'ready';
  }

  /** Resolves when the first attempt to connect has ended: with what went wrong, or `''`. */
  connect(timeout: number): Promise<string> {
    if (this.client.status === 'end') return Promise.resolve('The client is closed.');
    this.database?.watch();
    const events: EventEmitter = this.client;
    return new Promise((resolve) => {
      const finish = (this.stopWaiting = (reason: string): void => {
        clearInterval(timer);
        events.off('ready', onReady).off('error', onError);
        resolve(reason);
      });
      const onError = (error: unknown): void => finish(reasonOf(error));
      const onReady = (): void => void this.connectPrimaries().then(() => finish(''));
      // In checks, as a boot often blocks the event loop.
      let checks = 0;
      const timer = setInterval(() => {
        if (++checks < BOOT_CHECKS) return;
        finish(this.isReady ? '' : `No connection in ${timeout} ms.`);
      }, timeout / BOOT_CHECKS);
      events.on('ready', onReady).on('error', onError);
      if (this.isReady) onReady();
      else if (this.client.status === 'wait') this.client.connect().catch(() => {});
    });
  }

  /** Commands are refused on a connection until it has selected the database. */
  async selectDatabase(): Promise<void> {
    await this.database?.select();
  }

  /**
   * Looks for a better way to the server: a socket may be half open, or lead to an old primary.
   * A borrowed client reconnects only from a server that takes no writes, where its owner's
   * commands cannot take effect twice.
   */
  reroute(isReplaced = false): void {
    const { client } = this;
    if (this.cluster) {
      if (this.isReady) this.cluster.refreshSlotsCache();
    } else if (this.owned) {
      if (client.status === 'end') client.connect().catch(() => {});
      else if (this.isReady || client.status === 'connect') client.disconnect(true);
    } else if (isReplaced && this.isReady && (client as Redis).options.retryStrategy) {
      client.disconnect(true);
    }
  }

  /** Calls `listener` each time that the client has connected, until this is closed. */
  onReady(listener: () => void): void {
    const events: EventEmitter = this.client;
    events.on('ready', listener);
    this.stopListening = () => events.off('ready', listener);
  }

  close(): void {
    this.stopWaiting?.('The application has closed.');
    this.stopListening?.();
    this.database?.close();
    if (this.owned) this.client.disconnect();
  }

  /** Sends the command as it is: past the client's `keyPrefix` and its auto-pipelining. */
  send(name: string, args: Argument[], via: Redis | Cluster = this.client): Reply {
    return new Request(name, args, via === this.client ? this.database?.check : undefined).sendOn(
      via,
    );
  }

  /** Always from a primary: a replica may not have heard of an eviction yet. */
  mget(keys: string[], via?: Redis): Reply {
    const mayUseReplica = this.cluster && this.cluster.options.scaleReads !== 'master';
    return mayUseReplica
      ? this.send('eval', [READ, keys.length, ...keys], via)
      : this.send('mget', keys, via);
  }

  /** Splits keys, in order, into lists that one command may carry. */
  groups(keys: string[]): Keys[] {
    const size = this.enforcesSlots ? 1 : KEYS_PER_COMMAND;
    const groups: Keys[] = [];
    for (let start = 0; start < keys.length; start += size) {
      groups.push(keys.slice(start, start + size) as Keys);
    }
    return groups;
  }

  /** The address of the primary that serves a key; `''` where there is only one. */
  shardOf(key: string): string {
    return this.ownerOf(this.slotOf(key));
  }

  /** What stays the same about a key's place through a failover. One server is one slot. */
  slotOf(key: string): number {
    return this.cluster ? slotOf(key) : 0;
  }

  ownerOf(slot: number): string {
    return this.cluster?.slots[slot]?.[0] ?? '';
  }

  /** Every primary's address, as the servers give it now. */
  async shards(): Promise<string[]> {
    const { cluster } = this;
    if (!cluster) return [''];
    if (!this.isReady) throw new Error('The Cluster client is not connected.');
    await new Promise<void>((resolve, reject) =>
      cluster.refreshSlotsCache((error) => (error ? reject(error) : resolve())),
    );
    return this.knownShards();
  }

  /** Every primary's address, as the client last heard. */
  knownShards(): string[] {
    if (!this.cluster) return [''];
    const addresses = new Set<string>();
    this.cluster.slots.forEach(([primary]) => primary && addresses.add(primary));
    return [...addresses];
  }

  nodeOf(shard: string): Redis | undefined {
    if (!this.cluster) return this.client as Redis;
    return this.cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === shard);
  }

  /** Runs `send`, and gives each server what it sent in one write. */
  inOneWrite<T>(send: () => T): T {
    if (!this.enforcesSlots) return send();
    const nodes = this.cluster?.nodes('master') ?? [this.client as Redis];
    const sockets = nodes.filter((node) => node.status === 'ready').map((node) => node.stream);
    for (const socket of sockets) socket.cork();
    try {
      return send();
    } finally {
      for (const socket of sockets) socket.uncork();
    }
  }

  /** A new connection to one primary, not yet opened, that never reconnects by itself. */
  duplicate(shard: string): Redis | undefined {
    const node = this.nodeOf(shard);
    if (!node || this.database?.check(node.stream)) return undefined;
    return node.duplicate({
      db: this.database?.number ?? 0,
      lazyConnect: true,
      retryStrategy: null,
      sentinelRetryStrategy: () => null,
      sentinelCommandTimeout: node.options.sentinelCommandTimeout ?? SENTINEL_TIMEOUT,
      disconnectTimeout: OWN_OPTIONS.disconnectTimeout,
    });
  }

  /** A Cluster client would open each on its first command, and that would count as silence. */
  private async connectPrimaries(): Promise<void> {
    const nodes = this.cluster?.nodes('master') ?? [];
    await Promise.allSettled(nodes.map((node) => this.send('ping', [], node)));
  }
}

/** Node sends no server name (SNI) unless it is given one, and some hosts route by it. */
function nameServer(options: RedisOptions): void {
  if (!options.tls || options.sentinels || options.path) return;
  // For `rediss://` it is just `true`, which spreads as nothing.
  const tls = options.tls as ConnectionOptions;
  const host = tls.host ?? options.host;
  if (host && !isIP(host)) options.tls = { servername: host, ...tls };
}
