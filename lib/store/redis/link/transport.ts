import type { Redis } from 'ioredis';
import { CacheConfigError, CacheUnavailableError } from '../../../errors.js';
import type { StoreObserver } from '../../store.interface.js';
import type { Backlog } from './backlog.js';
import type { Argument, Connection, Keys } from './connection.js';
import { probe } from './probe.js';
import {
  isCrossSlot,
  isDenied,
  isIsolated,
  isRefusal,
  isUnknownReply,
  isUnknownScript,
  isWrongDatabase,
  mayBeReplaced,
  mistakeIn,
  reasonOf,
} from './reasons.js';
import { Recovery } from './recovery.js';
import { RedisClock } from './redis-clock.js';
import { LARGE_COMMAND, type Reply, sizeOf } from './request.js';
import { NO_SCRIPT } from './script-loader.js';
import type { Script } from '../scripts/script.js';
import { type Access, type Shard, Shards } from './shard.js';

export type { Access };

/** A connection that is still opening at boot is no outage, for this long. */
const BOOT_TIMEOUT = 3_000;
/** In recovery attempts: about three seconds. */
const REROUTE_EVERY = 15;
/** How long a shutdown may take to deliver the pending evictions. */
const LAST_REPLAY = 1_000;
const CLOSED = 'The application has closed.';

interface TransportOptions {
  readonly timeout: number;
  readonly probeKey: string;
  /** Called when a server answers again, and before it is reported as back. Never rejects. */
  onBack(key: string): Promise<unknown>;
}

/** Sends commands so that none can hang: it knows which servers are up, and brings them back. */
export class Transport {
  readonly clock = new RedisClock();
  readonly shards: Shards;
  private readonly recovery: Recovery;
  private opening: Promise<void> | undefined;
  private reportedMistake: string | undefined;
  private state: 'new' | 'open' | 'closed' = 'new';

  constructor(
    private readonly connection: Connection,
    private readonly backlog: Backlog,
    private readonly observer: StoreObserver,
    private readonly options: TransportOptions,
  ) {
    this.shards = new Shards(connection, options.timeout);
    this.recovery = new Recovery(observer, {
      retry: (attempt) => this.retry(attempt),
      isHealthy: () => backlog.pendingEvictions === 0 && this.shards.areWell,
      hasWork: () => !backlog.isEmpty,
    });
  }

  get isOpen(): boolean {
    return this.state === 'open';
  }

  /** Until it has opened, `connection.enforcesSlots` is not known. */
  get isNew(): boolean {
    return this.state === 'new';
  }

  get timeout(): number {
    return this.options.timeout;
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
  send<T>(key: string, access: Access, command: () => Reply): Promise<T> {
    if (this.state === 'closed') return Promise.reject(new CacheUnavailableError(CLOSED));
    if (this.state === 'new') return this.open().then(() => this.send(key, access, command));
    const shard = this.shards.of(key);
    if (!shard.allows(access)) return Promise.reject(shard.unavailable());
    const reply = shard.watch.add(command() as Reply<T>, access === 'lookup').catch((error) => {
      throw this.fail(shard, key, error);
    });
    if (access === 'lookup') shard.watch.lastLookup = reply;
    return reply;
  }

  /** As `send`, but on the second connection if there is one, so that it holds up no small command. */
  async sendLarge<T>(key: string, access: Access, command: (via?: Redis) => Reply): Promise<T> {
    const shard = this.shards.of(key);
    const ping = (): Promise<unknown> =>
      this.send(key, 'read', () => this.connection.send('ping', [], shard.node));
    const sent =
      this.accepts(key, access) &&
      (await shard.side.send(command, access === 'lookup', ping).catch((error) => {
        throw this.fail(shard, key, error);
      }));
    return sent ? (sent.reply as T) : this.send(key, access, command);
  }

  /** Runs a script on the server of its first key. `follow` sends what must run there after it. */
  run<T>(
    script: Script,
    keys: Keys,
    args: Argument[],
    access: Access,
    follow?: (key: string) => Promise<void>,
  ): Promise<T> {
    const [key] = keys;
    const isLarge = sizeOf(args) >= LARGE_COMMAND;
    return this.shards.of(key).scripts.run(script, (name, body) => {
      let sent: Reply | undefined;
      const command = (via?: Redis): Reply =>
        (sent = this.connection.send(name, [body, keys.length, ...keys, ...args], via));
      const reply = this[isLarge ? 'sendLarge' : 'send']<T>(key, access, command);
      if (!follow) return reply;
      // Right behind it, that costs no round trip. But it may overtake one that is sent again.
      const isAhead = sent !== undefined && !isLarge;
      return Promise.all([reply, isAhead && follow(key)]).then(async ([result]) => {
        if (!isAhead || sent?.request?.timesWritten !== 1) await follow(key);
        // Another server may have taken the count, and lack what it counts.
        return sent?.request?.socket?.destroyed
          ? this.run(script, keys, args, access, follow)
          : result;
      });
    });
  }

  /** Sends a command that has no key to one primary. */
  async sendTo<T>(address: string, name: string, args: Argument[]): Promise<T> {
    const [shard, node] = [this.shards.at(address), this.connection.nodeOf(address)];
    if (this.state === 'closed') throw new CacheUnavailableError(CLOSED);
    if (shard.state === 'down') throw shard.unavailable();
    if (!node) throw new CacheUnavailableError(`No connection to ${address}.`);
    return shard.watch.add(this.connection.send(name, args, node) as Reply<T>).catch((cause) => {
      const reason = reasonOf(cause);
      const error = new CacheUnavailableError(reason);
      // A server may deny it and be well otherwise. And a probe finds a Cluster's node by a key.
      if (isDenied(reason)) this.observer.fault(error);
      else if (!this.connection.cluster) this.fail(shard, this.options.probeKey, cause);
      throw error;
    });
  }

  /** The address of every primary, once each has answered. */
  async pingPrimaries(): Promise<string[]> {
    const down = this.shards.failed.find((shard) => shard.state === 'down');
    if (down) throw down.unavailable();
    const addresses = await this.connection.shards().catch((error) => {
      throw new CacheUnavailableError(reasonOf(error));
    });
    if (addresses.length > 1) await Promise.all(addresses.map((to) => this.sendTo(to, 'ping', [])));
    return addresses;
  }

  /** Whether a command for this key would be sent. */
  accepts(key: string, access: Access): boolean {
    return this.state !== 'closed' && this.shards.of(key).allows(access);
  }

  /** Starts recovery, which replays the backlog. A lock that is left to free is no outage. */
  startRecovery(error: CacheUnavailableError): void {
    if (this.backlog.pendingEvictions > 0 || this.shards.anyInDoubt) this.recovery.begin(error);
    else this.recovery.beginQuietly();
  }

  /** Reports a fault that is no outage. */
  report(error: Error): Error {
    this.observer.fault(error);
    return error;
  }

  private async connect(): Promise<void> {
    if (this.state === 'closed') return;
    const { probeKey, timeout } = this.options;
    const failure = await this.connection.connect(Math.max(BOOT_TIMEOUT, timeout));
    const shard = this.shards.of(probeKey);
    // ioredis goes on after a SELECT that is denied. The probe says what that means.
    const isConnected = !failure || /\bNOPERM\b.*'select'/.test(failure);
    const error = isConnected ? await this.probe(shard, probeKey) : new Error(failure);
    const reason = error ? reasonOf(error) : '';
    const mistake = !isWrongDatabase(reason) && mistakeIn(reason);
    if (mistake) {
      this.stop();
      throw new CacheConfigError(`CacheGuardModule: ${mistake}`);
    }
    if (this.state === 'new') this.state = 'open';
    if (error) this.degrade(shard, probeKey, error);
  }

  private stop(): void {
    this.state = 'closed';
    this.recovery.close();
    for (const shard of this.shards.all) shard.close(CLOSED);
    this.connection.close();
  }

  /** Decides what a command's failure says about its server. Returns the error for its caller. */
  private fail(shard: Shard, key: string, cause: unknown): Error {
    const reason = reasonOf(cause);
    if (isUnknownScript(reason)) return NO_SCRIPT;
    const error = new CacheUnavailableError(reason);
    if (this.state === 'closed') return error;
    // Another kind of server has taken the address.
    if (isCrossSlot(reason)) this.connection.enforcesSlots = true;
    if (isIsolated(reason, shard.isConnected)) return this.report(error);
    if (!isUnknownReply(cause)) return this.degrade(shard, key, cause, error);
    // It costs only this command, unless a probe gets an error too.
    if (shard.state === 'up') void this.recheck(shard, key);
    return this.report(error);
  }

  private degrade(
    shard: Shard,
    key: string,
    cause: unknown,
    error = new CacheUnavailableError(reasonOf(cause)),
  ): Error {
    if (shard.state === 'up') shard.probeKey = key;
    shard.reason = reasonOf(cause);
    shard.state = isRefusal(shard.reason) || isUnknownReply(cause) ? 'refusing' : 'down';
    if (shard.state === 'down') shard.distrust();
    this.recovery.begin(error);
    return error;
  }

  private async retry(attempt: number): Promise<void> {
    if (attempt % REROUTE_EVERY === 0 || (this.connection.cluster && attempt % 3 === 0)) {
      const down = this.shards.failed.find((shard) => shard.state === 'down');
      if (down) this.connection.reroute(mayBeReplaced(down.reason));
      for (const shard of this.shards.all) shard.isProbing = false;
    }
    this.reportMistake();
    await this.probeAndReplay();
  }

  private async probeAndReplay(): Promise<void> {
    if (!this.connection.isReady) return;
    await Promise.all(this.shards.failed.map((shard) => this.recheck(shard, shard.probeKey)));
    await this.backlog.replay((key) => this.accepts(key, 'read'));
  }

  /** Sets the state of a server by a probe. In a Cluster, the key that failed leads it there. */
  private async recheck(shard: Shard, key: string): Promise<void> {
    // A frozen server is not sent a probe until it has answered the last.
    if (shard.isProbing) return;
    const aim = this.connection.cluster ? `${key}:probe` : this.options.probeKey;
    const error = await this.probe(shard, aim);
    if (!error) shard.state = 'up';
    else if (!isIsolated(reasonOf(error), shard.isConnected)) this.degrade(shard, key, error);
    if (!error) await this.options.onBack(key);
  }

  /** A wrong password may show only after boot, behind an outage that was reported already. */
  private reportMistake(): void {
    const mistake = mistakeIn(this.connection.lastFailure || (this.shards.failed[0]?.reason ?? ''));
    if (mistake && mistake !== this.reportedMistake) this.observer.fault(new Error(mistake));
    this.reportedMistake = mistake;
  }

  /** Tries a write and sets the clock. Returns what went wrong, if anything. */
  private probe(shard: Shard, key: string): Promise<unknown> {
    shard.isProbing = true;
    const reply = probe(this.connection, this.clock, key, this.options.probeKey);
    return shard.watch
      .add(reply.finally(() => (shard.isProbing = false)))
      .catch((error: unknown) => error);
  }
}
