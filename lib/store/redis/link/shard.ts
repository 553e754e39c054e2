import type { Redis } from 'ioredis';
import type { Socket } from 'node:net';
import { CacheUnavailableError } from '../../../errors.js';
import type { Connection } from './connection.js';
import { SATURATED } from './reasons.js';
import { ScriptLoader } from './script-loader.js';
import { SideLine } from './side-line.js';
import { Watch } from './watch.js';

/**
 * A `read` is also sent to a server that refuses writes; so are deletions, which OOM allows. A
 * `lookup` is a read that its caller can do without, so it does not wait on a saturated link.
 */
export type Access = 'lookup' | 'read' | 'write';

/** On the main connection, where all other commands wait behind it. */
const LONGEST_UPLOAD = 1_000;

/** The connections whose server is known to have lost no eviction, and since when. */
export class TrustedSockets {
  moment = 0;
  private readonly since = new WeakMap<Socket, number>();

  add(socket: Socket): void {
    if (!this.since.has(socket)) this.since.set(socket, ++this.moment);
  }

  delete(socket: Socket): void {
    this.since.delete(socket);
  }

  /** Whether it has been trusted all the time from `moment` until now. */
  had(socket: Socket | undefined, moment = this.moment): boolean {
    return socket !== undefined && (this.since.get(socket) ?? Infinity) <= moment;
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
  /** A key that it served when it failed, to aim probes at it. */
  probeKey = '';
  /** Whether a probe is on its way. */
  isProbing = false;
  readonly scripts = new ScriptLoader();
  readonly watch: Watch;
  readonly side: SideLine;
  private socket: Socket | undefined;

  constructor(
    readonly address: string,
    private readonly connection: Connection,
    private readonly trusted: TrustedSockets,
    timeout: number,
  ) {
    this.watch = new Watch(timeout, () => this.node, LONGEST_UPLOAD);
    this.side = new SideLine(connection, timeout, {
      address,
      trusted,
      server: () => (this.isTrusted ? this.server : undefined),
    });
  }

  get node(): Redis | undefined {
    return this.connection.nodeOf(this.address);
  }

  get isConnected(): boolean {
    return this.node?.status === 'ready';
  }

  get isTrusted(): boolean {
    return this.trusted.had(this.node?.stream);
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
    this.trusted.add(socket);
  }

  /** No reply of its connections is used until it has been checked again. */
  distrust(): void {
    if (this.socket) this.trusted.delete(this.socket);
    this.side.close();
  }

  close(reason: string): void {
    this.watch.failAll(reason);
    this.distrust();
  }
}

/** The primaries that commands have been sent to, by address. */
export class Shards {
  readonly trusted = new TrustedSockets();
  private readonly byAddress = new Map<string, Shard>();

  constructor(
    private readonly connection: Connection,
    private readonly timeout: number,
  ) {}

  get all(): Shard[] {
    return [...this.byAddress.values()];
  }

  get failed(): Shard[] {
    return this.all.filter((shard) => shard.state !== 'up');
  }

  get anyInDoubt(): boolean {
    return this.all.some((shard) => shard.doubt);
  }

  get areWell(): boolean {
    return this.failed.length === 0 && !this.anyInDoubt;
  }

  of(key: string): Shard {
    return this.at(this.connection.shardOf(key));
  }

  at(address: string): Shard {
    let shard = this.byAddress.get(address);
    if (!shard) {
      shard = new Shard(address, this.connection, this.trusted, this.timeout);
      this.byAddress.set(address, shard);
    }
    return shard;
  }
}
