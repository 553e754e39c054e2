import slotOf from 'cluster-key-slot';
import { type Cluster, Command, Redis, type RedisOptions } from 'ioredis';
import { isIP, type Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import type { ConnectionOptions } from 'node:tls';
import { promisify } from 'node:util';
import { firstValueFrom, fromEvent, interval, map, merge, mergeMap, type Observable } from 'rxjs';
import { of, skip, Subject, takeUntil } from 'rxjs';
import { isClient, type RedisSource } from '../redis-source.js';
import { CLOSED, isDenied, isReply, NOT_SELECTED, reasonOf } from './reasons.js';
import { type Argument, type Reply, Request } from './request.js';

/** MGET as a script, which a Cluster client always sends to a primary. */
const READ = `return redis.call('MGET', unpack(KEYS))`;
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
  /** Redis's time, less the monotonic clock's: the host's date plays no part. */
  clockOffset = performance.timeOrigin;
  private readonly client: Redis | Cluster;
  private readonly owned: boolean;
  private readonly closed$ = new Subject<string>();
  /** The socket that is known to be on the right database, and why another is not. */
  private selected: Socket | undefined;
  private refusal = '';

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
    this.enforcesSlots = this.client.isCluster;
    this.keyPrefix = String(this.client.options.keyPrefix ?? '');
    // Faults are reported when a command meets them; unheard, ioredis would print each retry.
    if (!this.owned) return;
    nameServer((this.client as Redis).options);
    this.client.on('error', (error) => (this.lastFailure = reasonOf(error)));
    this.client.on('ready', () => (this.lastFailure = ''));
  }

  /** How many keys one MGET or UNLINK should carry. It is a limit only where slots are enforced. */
  get keysPerCommand(): number {
    return this.enforcesSlots ? 1 : KEYS_PER_COMMAND;
  }

  get isReady(): boolean {
    return this.client.status === 'ready';
  }

  /** Resolves when the first attempt to connect has ended: with what went wrong, or `''`. */
  connect(timeout: number): Promise<string> {
    if (this.client.status === 'end') return Promise.resolve('The client is closed.');
    // During each handshake, before ioredis resends what is unanswered.
    this.listen('connect', () => void this.selectDatabase().catch(() => {}));
    const ready$: Observable<unknown> = this.isReady ? of(true) : fromEvent(this.client, 'ready');
    const ends$ = merge(
      ready$.pipe(mergeMap(() => this.connectPrimaries().then(() => ''))),
      fromEvent(this.client, 'error', reasonOf),
      this.closed$,
      // In checks, as a boot often blocks the event loop.
      interval(timeout / BOOT_CHECKS).pipe(
        skip(BOOT_CHECKS - 1),
        map(() => (this.isReady ? '' : `No connection in ${timeout} ms.`)),
      ),
    );
    const ended = firstValueFrom(ends$);
    if (this.client.status === 'wait') this.client.connect().catch(() => {});
    return ended;
  }

  /**
   * Commands are refused on a connection until this has succeeded. When SELECT fails, ioredis emits
   * an error and carries on with database 0, and a borrowed client may have done so already.
   */
  async selectDatabase(): Promise<void> {
    const client = this.client as Redis;
    if (!this.checkDatabase(client.stream)) return;
    try {
      await client.sendCommand(new Command('select', [this.database]));
      [this.selected, this.refusal] = [client.stream, ''];
    } catch (error) {
      if (!isReply(error)) throw error;
      const reason = reasonOf(error);
      this.refusal = `${isDenied(reason) ? 'Its user needs `+select`. ' : ''}It said: ${reason}`;
    }
  }

  /**
   * Redis read its clock between `sentAt` and now. The offset moves only if that proves it wrong, so
   * a reply that sat behind a blocked event loop cannot drag it. It then goes by the send, which a
   * busy process delays far less than the reply.
   */
  setClock(time: number, sentAt: number): void {
    const isRight =
      this.clockOffset <= time + 1 - sentAt && this.clockOffset >= time - performance.now();
    if (!isRight) this.clockOffset = time - sentAt;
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

  /** Listens to the client until this is closed. */
  listen(event: 'connect' | 'ready', listener: () => void): void {
    fromEvent(this.client, event).pipe(takeUntil(this.closed$)).subscribe(listener);
  }

  close(): void {
    this.closed$.next(CLOSED);
    if (this.owned) this.client.disconnect();
  }

  /** Sends the command as it is: past the client's `keyPrefix` and its auto-pipelining. */
  send(name: string, args: Argument[], via: Redis | Cluster = this.client): Reply {
    return new Request(name, args, via === this.client ? this.checkDatabase : undefined).sendOn(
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

  /** What stays the same about a key's place through a failover. One server is one slot. */
  slotOf(key: string): number {
    return this.cluster ? slotOf(key) : 0;
  }

  /** The address of the primary that serves a slot; `''` where there is only one. */
  ownerOf(slot: number): string {
    return this.cluster?.slots[slot]?.[0] ?? '';
  }

  /** Asks a Cluster which primary has which slot. */
  async refreshSlots(): Promise<void> {
    const { cluster } = this;
    if (!cluster) return;
    if (!this.isReady) throw new Error('The Cluster client is not connected.');
    await promisify(cluster.refreshSlotsCache.bind(cluster))();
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
  duplicate(node: Redis | undefined): Redis | undefined {
    if (!node || this.checkDatabase(node.stream)) return undefined;
    return node.duplicate({
      db: this.database,
      lazyConnect: true,
      retryStrategy: null,
      sentinelRetryStrategy: () => null,
      sentinelCommandTimeout: node.options.sentinelCommandTimeout ?? SENTINEL_TIMEOUT,
      disconnectTimeout: OWN_OPTIONS.disconnectTimeout,
    });
  }

  /** The owner of a borrowed client may have selected another than its options name. */
  private get database(): number {
    const { condition, options } = this.client as Redis;
    return this.cluster ? 0 : Number(condition?.select ?? options.db ?? 0);
  }

  /** Why nothing may be sent on this socket, or `''`. */
  private readonly checkDatabase = (socket: Socket): string => {
    if (!this.database || socket === this.selected) return '';
    return `${NOT_SELECTED} ${this.database}, and no other is used. ${this.refusal}`.trim();
  };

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
