import { CacheConfigError, CacheUnavailableError } from '../../errors.js';
import type { StoreObserver } from '../store.interface.js';
import type { Backlog } from './backlog.js';
import type { Argument, Connection, Keys } from './connection.js';
import { checkSlots, probe } from './probe.js';
import {
  isCrossSlot,
  isDenied,
  isIsolated,
  isRefusal,
  isUnknownScript,
  mistakeIn,
  reasonOf,
} from './reasons.js';
import { Recovery } from './recovery.js';
import { RedisClock } from './redis-clock.js';
import { PROBE, type Script } from './scripts.js';
import { Shard } from './shard.js';

/** A `read` is also sent to a server that refuses writes; so are deletions, which OOM allows. */
export type Access = 'read' | 'write';

/** A connection that is still opening at boot is no outage, for this long. */
const BOOT_TIMEOUT = 3_000;
/** In recovery attempts: about three seconds. */
const REROUTE_EVERY = 15;
/** How long a shutdown may take to deliver the pending evictions. */
const LAST_REPLAY = 1_000;
const CLOSED = 'The application has closed.';
const NO_SCRIPT = new Error('The server does not have this script yet.');

/** Sends commands so that none can hang: it knows which servers are up, and brings them back. */
export class Transport {
  readonly clock = new RedisClock();
  private readonly shards = new Map<string, Shard>();
  private readonly probing = new Set<Shard>();
  private readonly recovery: Recovery;
  private opening: Promise<void> | undefined;
  private reportedMistake: string | undefined;
  private state: 'new' | 'open' | 'closed' = 'new';

  constructor(
    private readonly connection: Connection,
    private readonly backlog: Backlog,
    private readonly observer: StoreObserver,
    private readonly options: { timeout: number; probeKey: string },
  ) {
    this.recovery = new Recovery(observer, {
      retry: (attempt) => this.retry(attempt),
      isHealthy: () => backlog.isEmpty && this.failedShards().length === 0,
    });
  }

  get isOpen(): boolean {
    return this.state === 'open';
  }

  /** Until it has opened, `connection.enforcesSlots` is not known. */
  get isNew(): boolean {
    return this.state === 'new';
  }

  get isDegraded(): boolean {
    return this.recovery.isDegraded;
  }

  /** Rejects, and closes, only if the configuration can never work. */
  open(): Promise<void> {
    return (this.opening ??= this.connect());
  }

  /** The backlog ends with this process, so it gets one last try. */
  async close(): Promise<void> {
    if (!this.isOpen || this.backlog.pendingEvictions === 0) return this.stop();
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, LAST_REPLAY);
      void this.probeAndReplay().then(() => resolve(clearTimeout(timer)));
    });
    this.stop();
    const lost = this.backlog.pendingEvictions;
    if (lost === 0) return;
    const effect = 'Their entries may be served until they expire.';
    this.observer.fault(new Error(`Evictions that never reached Redis: ${lost}. ${effect}`));
  }

  /** Sends a command for `key` to its server, or rejects at once if that is known to be no use. */
  send<T>(key: string, access: Access, command: () => Promise<unknown>): Promise<T> {
    if (this.state === 'closed') return Promise.reject(new CacheUnavailableError(CLOSED));
    if (this.state === 'new') return this.open().then(() => this.send(key, access, command));
    const shard = this.shardAt(this.connection.shardOf(key));
    if (!allows(shard, access)) return Promise.reject(shard.unavailable());
    return shard.watch(command() as Promise<T>).catch((error) => {
      throw this.fail(shard, key, reasonOf(error));
    });
  }

  /** Needs no `SCRIPT` permission, and survives `SCRIPT FLUSH`. */
  run<T>(script: Script, keys: Keys, args: Argument[], access: Access): Promise<T> {
    const call = (name: string, body: string): Promise<T> =>
      this.send(keys[0], access, () =>
        this.connection.send(name, [body, keys.length, ...keys, ...args]),
      );
    return call('evalsha', script.sha).catch((error) => {
      if (error !== NO_SCRIPT) throw error;
      return call('eval', script.source);
    });
  }

  /** Sends a command that has no key to one primary. */
  async sendTo<T>(address: string, name: string, args: Argument[]): Promise<T> {
    const [shard, node] = [this.shardAt(address), this.connection.nodeOf(address)];
    if (this.state === 'closed') throw new CacheUnavailableError(CLOSED);
    if (shard.state === 'down') throw shard.unavailable();
    if (!node) throw new CacheUnavailableError(`No connection to ${address}.`);
    return shard.watch(this.connection.send(name, args, node) as Promise<T>).catch((cause) => {
      const reason = reasonOf(cause);
      const error = new CacheUnavailableError(reason);
      // A server may deny it and be well otherwise. And a probe finds a Cluster's node by a key.
      if (isDenied(reason)) this.observer.fault(error);
      else if (!this.connection.cluster) this.fail(shard, this.options.probeKey, reason);
      throw error;
    });
  }

  /** The address of every primary, once each has answered. */
  async pingPrimaries(): Promise<string[]> {
    const down = this.failedShards().find((shard) => shard.state === 'down');
    if (down) throw down.unavailable();
    const addresses = await this.connection.shards().catch((error) => {
      throw new CacheUnavailableError(reasonOf(error));
    });
    if (addresses.length > 1) await Promise.all(addresses.map((to) => this.sendTo(to, 'ping', [])));
    return addresses;
  }

  /** Whether a command for this key would be sent. */
  accepts(key: string, access: Access): boolean {
    return this.state !== 'closed' && allows(this.shardAt(this.connection.shardOf(key)), access);
  }

  /** Starts recovery, which replays the backlog. */
  startRecovery(error: CacheUnavailableError): void {
    this.recovery.begin(error);
  }

  /** Clocks drift, and a process that only ever hits sends nothing else that returns the time. */
  syncClock(): void {
    if (!this.clock.isDue()) return;
    const setClock = this.clock.sample();
    this.run<[number]>(PROBE, [this.options.probeKey], ['read'], 'read').then(
      ([time]) => setClock(Number(time)),
      () => {},
    );
  }

  private async connect(): Promise<void> {
    if (this.state === 'closed') return;
    const { probeKey, timeout } = this.options;
    const failure = await this.connection.connect(Math.max(BOOT_TIMEOUT, timeout));
    const shard = this.shardAt(this.connection.shardOf(probeKey));
    const reason = failure || (await this.probe(shard, probeKey));
    const mistake = mistakeIn(reason);
    if (mistake) {
      this.stop();
      throw new CacheConfigError(`CacheGuardModule: ${mistake}`);
    }
    if (this.state === 'new') this.state = 'open';
    if (reason) this.fail(shard, probeKey, reason);
  }

  private stop(): void {
    this.state = 'closed';
    this.recovery.close();
    for (const shard of this.shards.values()) shard.failAll(CLOSED);
    this.connection.close();
  }

  private fail(shard: Shard, key: string, reason: string): Error {
    if (isUnknownScript(reason)) return NO_SCRIPT;
    const error = new CacheUnavailableError(reason);
    if (this.state === 'closed') return error;
    // Another kind of server has taken the address.
    if (isCrossSlot(reason)) this.connection.enforcesSlots = true;
    if (isIsolated(reason, shard.isConnected)) {
      this.observer.fault(error);
      return error;
    }
    // The probe key shares the slot of the key that failed.
    if (shard.state === 'up') shard.probeKey = key;
    shard.state = isRefusal(reason) ? 'refusing' : 'down';
    shard.reason = reason;
    this.recovery.begin(error);
    return error;
  }

  private async retry(attempt: number): Promise<void> {
    if (attempt % REROUTE_EVERY === 0 || (this.connection.cluster && attempt % 3 === 0)) {
      if (this.failedShards().some((shard) => shard.state === 'down')) this.connection.reroute();
      this.probing.clear();
    }
    this.reportMistake();
    await this.probeAndReplay();
  }

  private async probeAndReplay(): Promise<void> {
    if (!this.connection.isReady) return;
    await Promise.all(
      this.failedShards().map(async (shard) => {
        // A frozen server is not sent a probe until it has answered the last.
        if (this.probing.has(shard)) return;
        const reason = await this.probe(shard, `${shard.probeKey}:probe`);
        if (reason) this.fail(shard, shard.probeKey, reason);
        else shard.state = 'up';
      }),
    );
    await this.backlog.replay((key) => this.accepts(key, 'read'));
  }

  /** A wrong password may show only after boot, behind an outage that was reported already. */
  private reportMistake(): void {
    const mistake = mistakeIn(
      this.connection.lastFailure || (this.failedShards()[0]?.reason ?? ''),
    );
    if (mistake && mistake !== this.reportedMistake) this.observer.fault(new Error(mistake));
    this.reportedMistake = mistake;
  }

  /** Tries a write and sets the clock. Returns what went wrong, or `''`. */
  private async probe(shard: Shard, key: string): Promise<string> {
    const setClock = this.clock.sample();
    this.probing.add(shard);
    const { connection, options } = this;
    const replies = Promise.all([probe(connection, key), checkSlots(connection, options.probeKey)]);
    try {
      const [{ time, refusal }] = await shard.watch(
        replies.finally(() => this.probing.delete(shard)),
      );
      setClock(time);
      return refusal;
    } catch (error) {
      return reasonOf(error);
    }
  }

  private failedShards(): Shard[] {
    return [...this.shards.values()].filter((shard) => shard.state !== 'up');
  }

  private shardAt(address: string): Shard {
    let shard = this.shards.get(address);
    if (!shard) {
      shard = new Shard(this.options.timeout, () => this.connection.nodeOf(address));
      this.shards.set(address, shard);
    }
    return shard;
  }
}

function allows({ state }: Shard, access: Access): boolean {
  return state === 'up' || (state === 'refusing' && access === 'read');
}
