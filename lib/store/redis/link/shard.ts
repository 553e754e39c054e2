import type { Redis } from 'ioredis';
import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { exhaustMap, interval, startWith, type Subscription } from 'rxjs';
import { CacheUnavailableError } from '../../../errors.js';
import { SERVER_ID } from '../scripts/fleet.js';
import type { Script } from '../scripts/script.js';
import type { Connection } from './connection.js';
import { CLOSED, CUT, isReply, reasonOf, SATURATED } from './reasons.js';
import { CHECKS_PER_TIMEOUT, type Reply, Watch } from './request.js';

/**
 * A `read` is also sent to a server that refuses writes; so are deletions, which OOM allows. A
 * `lookup` is a read that its caller can do without, so it does not wait on a saturated link.
 */
export type Access = 'lookup' | 'read' | 'write';

/** On the main connection, where all other commands wait behind it. */
const LONGEST_UPLOAD = 1_000;
const SIDE_CONNECT_TIMEOUT = 3_000;
const SIDE_RETRY_AFTER = 10_000;
/** A connection may close for any reason once. The second time, the command may be why. */
const SIDE_TRIES = 2;

/** The primaries that commands have been sent to, and which of their connections are trusted. */
export class Shards {
  /** Higher each time that a connection is trusted. */
  moment = 0;
  /** The connections whose server is known to have lost no eviction, and since which moment. */
  readonly trusted = new WeakMap<Socket, number>();
  private readonly byAddress = new Map<string, Shard>();

  constructor(
    readonly connection: Connection,
    readonly timeout: number,
  ) {}

  get all(): Shard[] {
    return [...this.byAddress.values()];
  }

  /** As the client last heard. */
  get primaries(): Shard[] {
    const owners = new Set(this.connection.cluster?.slots.map(([primary]) => primary) ?? ['']);
    return [...owners].filter((owner) => owner !== undefined).map((owner) => this.at(owner));
  }

  of(key: string): Shard {
    const { connection } = this;
    return this.at(connection.cluster ? connection.ownerOf(connection.slotOf(key)) : '');
  }

  at(address: string): Shard {
    let shard = this.byAddress.get(address);
    if (!shard) this.byAddress.set(address, (shard = new Shard(address, this)));
    return shard;
  }

  /** Whether it has been trusted all the time from `moment` until now. */
  trusts(socket: Socket | undefined, moment = this.moment): boolean {
    return socket !== undefined && (this.trusted.get(socket) ?? Infinity) <= moment;
  }
}

/** One primary: what is known of it, and what waits for it. */
export class Shard {
  /** `refusing`: it answers reads, but writes get an error such as OOM. */
  state: 'up' | 'refusing' | 'down' = 'up';
  /** Why it is not up. */
  reason = '';
  /** Why it may hold what was evicted, or `''`. */
  doubt = '';
  /** The `run_id` of the server that was last trusted at this address. */
  server: string | undefined;
  /** When a read must next bring its record along, by `performance.now()`. */
  rereadAt = 0;
  /** A key that it served when it failed, to aim probes at it. */
  probeKey = '';
  /** Whether a probe is on its way. */
  isProbing = false;
  /** How often it has been sent the text of each script. */
  readonly textsSent = new Map<Script, number>();
  readonly watch: Watch;
  readonly side: SideLine;
  private socket: Socket | undefined;

  constructor(
    readonly address: string,
    private readonly shards: Shards,
  ) {
    this.watch = new Watch(shards.timeout, this, LONGEST_UPLOAD);
    this.side = new SideLine(this, shards);
  }

  get node(): Redis | undefined {
    return this.shards.connection.nodeOf(this.address);
  }

  get isConnected(): boolean {
    return this.node?.status === 'ready';
  }

  get isTrusted(): boolean {
    return this.shards.trusts(this.node?.stream);
  }

  allows(access: Access): boolean {
    if (access === 'lookup' && (this.watch.isSaturated || this.doubt)) return false;
    return this.state === 'up' || (this.state === 'refusing' && access !== 'write');
  }

  unavailable(): CacheUnavailableError {
    return new CacheUnavailableError(this.state === 'up' ? this.doubt || SATURATED : this.reason);
  }

  trust(socket: Socket, server: string): void {
    if (server !== this.server) this.distrust();
    [this.socket, this.server, this.doubt] = [socket, server, ''];
    if (!this.shards.trusts(socket)) this.shards.trusted.set(socket, ++this.shards.moment);
  }

  /** No reply of its connections is used until it has been checked again. */
  distrust(): void {
    if (this.socket) this.shards.trusted.delete(this.socket);
    this.side.close();
  }

  close(): void {
    this.watch.failAll(CLOSED);
    this.distrust();
  }
}

interface Line {
  readonly client: Redis;
  /** For its handshake, and for its commands. */
  readonly opening: Watch;
  readonly watch: Watch;
  readonly isOpen: Promise<boolean>;
}

/**
 * A second connection to one primary, for large values. It is opened when first needed.
 *
 * It never says that Redis is away. The main connection does, and is pinged while anything waits
 * here. So a large write can have all the time that it needs.
 */
class SideLine {
  private line: Line | undefined;
  private failedAt = -Infinity;
  private pending = 0;
  private heartbeat: Subscription | undefined;

  constructor(
    private readonly main: Shard,
    private readonly shards: Shards,
  ) {}

  /** Resolves to nothing if the command has to go on the main connection. */
  async send(
    command: (via: Redis) => Reply,
    isOptional: boolean,
    ping: () => Promise<unknown>,
  ): Promise<{ reply: unknown } | undefined> {
    if (this.pending++ === 0) {
      const beats$ = interval(this.shards.timeout / CHECKS_PER_TIMEOUT).pipe(startWith(0));
      this.heartbeat = beats$.pipe(exhaustMap(() => ping().catch(() => {}))).subscribe();
    }
    try {
      for (let tries = 1; tries <= SIDE_TRIES; tries++) {
        const line = (this.line ??= this.open());
        if (!line || !(await line.isOpen)) return undefined;
        if (isOptional && line.watch.isSaturated) throw new Error(SATURATED);
        try {
          return { reply: await line.watch.add(command(line.client), isOptional) };
        } catch (error) {
          const reason = reasonOf(error);
          // Only a Cluster client can follow a redirection.
          if (/^(MOVED|ASK|TRYAGAIN) /.test(reason)) return undefined;
          if (isReply(error) || reason === SATURATED) throw error;
          if (line === this.line) this.close();
        }
      }
      throw new Error(CUT);
    } finally {
      if (--this.pending === 0) this.heartbeat?.unsubscribe();
    }
  }

  close(): void {
    const { line } = this;
    this.line = undefined;
    if (!line) return;
    this.shards.trusted.delete(line.client.stream);
    line.opening.failAll(CUT);
    line.watch.failAll(CUT);
    line.client.disconnect();
  }

  private open(): Line | undefined {
    const { main, shards } = this;
    const { server } = main;
    if (!main.isTrusted || performance.now() - this.failedAt < SIDE_RETRY_AFTER) return undefined;
    const client = shards.connection.duplicate(main.node);
    if (!client) return undefined;
    client.on('error', () => {}).on('end', () => this.line === line && this.close());
    const watch = new Watch(shards.timeout, { node: client }, Infinity);
    const opening = new Watch(Math.max(SIDE_CONNECT_TIMEOUT, shards.timeout), { node: client }, 0);
    const conclude = (id: unknown): boolean => {
      if (id === server) return Boolean(shards.trusted.set(client.stream, ++shards.moment));
      if (line === this.line) this.close();
      // An outage says nothing of whether a second connection is allowed.
      if (main.isTrusted && main.server === server) this.failedAt = performance.now();
      return false;
    };
    const isOpen = opening.add(this.serverOf(client)).then(conclude, conclude);
    const line: Line = { client, opening, watch, isOpen };
    return line;
  }

  /** A name may lead to another server by now, and ioredis goes on after a SELECT that fails. */
  private async serverOf(client: Redis): Promise<unknown> {
    await client.connect();
    const { db } = client.options;
    const [id] = await Promise.all([
      this.shards.connection.send('eval', [SERVER_ID, 0], client),
      db && this.shards.connection.send('select', [db], client),
    ]);
    return id;
  }
}
