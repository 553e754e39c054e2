import { performance } from 'node:perf_hooks';
import { firstValueFrom, race, timer } from 'rxjs';
import { CacheUnavailableError } from '../../../errors.js';
import type { StoreObserver } from '../../store.interface.js';
import { PROBE } from '../scripts/fleet.js';
import type { Backlog } from './backlog.js';
import type { Connection } from './connection.js';
import { faultOf, mistakeIn, NO_SCRIPT, reasonOf, REPLACED } from './reasons.js';
import type { Shard, Shards } from './shard.js';

const RETRY_EVERY = 200;
/** In attempts: about three seconds. */
const REROUTE_EVERY = 15;
/** Past this many, locks are left to their leases. */
const MAX_RELEASES = 10_000;
const REPEAT_WITHIN = 5_000;
const MOST_CHECKS_NEEDED = 32;
/** How long a shutdown may take to deliver the pending evictions. */
const LAST_REPLAY = 1_000;
/** Enough that a node with only a share of the slots lacks one of theirs. */
const SAMPLE_KEYS = 64;

/**
 * Decides which servers are up, and retries until all are and the backlog is sent. It reports each
 * change between healthy and degraded once.
 *
 * A server at the edge of `maxmemory` fails and recovers many times a second. It is used whenever it
 * is up, but after each new failure it must stay up twice as long before it is reported as back.
 */
export class Recovery {
  isDegraded = false;
  /** Called when a server answers again, and before it is reported as back. Never rejects. */
  onBack: ((shard: Shard) => Promise<void>) | undefined;
  private readonly connection: Connection;
  private readonly releases = new Set<() => Promise<unknown>>();
  private closed = false;
  private timer: NodeJS.Timeout | undefined;
  private recoveredAt = -Infinity;
  /** How many attempts in a row must find it healthy, and how many have. */
  private checksNeeded = 1;
  private healthyChecks = 0;
  private reportedMistake: string | undefined;

  /** `scratch` is a key of the namespace that holds nothing. */
  constructor(
    private readonly shards: Shards,
    private readonly backlog: Backlog,
    private readonly scratch: string,
    private readonly observer: StoreObserver,
  ) {
    this.connection = shards.connection;
  }

  /** Decides what a command's failure says about its server. Returns the error for its caller. */
  fail(shard: Shard, key: string, cause: unknown): Error {
    const reason = reasonOf(cause);
    const fault = faultOf(cause, shard.isConnected);
    if (fault === 'no-script') return NO_SCRIPT;
    const error = new CacheUnavailableError(reason);
    if (this.closed) return error;
    // Another kind of server has taken the address.
    if (reason.includes('CROSSSLOT')) this.connection.enforcesSlots = true;
    if (fault === 'outage' || fault === 'refusal') return this.degrade(shard, key, cause);
    // It costs only this command, unless a probe gets an error too.
    if (fault === 'unknown' && shard.state === 'up') void this.recheck(shard, key);
    this.observer.fault(error);
    return error;
  }

  degrade(shard: Shard, key: string, cause: unknown): Error {
    if (shard.state === 'up') shard.probeKey = key;
    const reason = (shard.reason = reasonOf(cause));
    shard.state = faultOf(cause, false) === 'outage' ? 'down' : 'refusing';
    if (shard.state === 'down') shard.distrust();
    const error = new CacheUnavailableError(reason);
    this.start(error);
    return error;
  }

  /** Retries until every server is up and the backlog is sent. */
  start(error: CacheUnavailableError): void {
    if (this.closed) return;
    this.healthyChecks = 0;
    if (this.isDegraded) return;
    this.isDegraded = true;
    if (!this.timer) this.schedule(1);
    const isRepeat = performance.now() - this.recoveredAt < REPEAT_WITHIN;
    this.checksNeeded = isRepeat ? Math.min(this.checksNeeded * 2, MOST_CHECKS_NEEDED) : 1;
    this.observer.degraded(error);
  }

  /** Frees locks once their server answers. That alone is no outage. */
  releaseLater(release: () => Promise<unknown>): void {
    if (this.releases.size < MAX_RELEASES) this.releases.add(release);
    if (!this.timer && !this.closed) this.schedule(1);
  }

  /** Tries a write on the server of `key`, and sets the clock. Returns what went wrong, if anything. */
  probe(shard: Shard, key: string): Promise<unknown> {
    shard.isProbing = true;
    const reply = this.tryWrite(key).finally(() => (shard.isProbing = false));
    return shard.watch.add(reply).catch((error: unknown) => error);
  }

  /** The backlog ends with this process, so it gets one last try. */
  async replayOnceMore(): Promise<void> {
    await firstValueFrom(race(timer(LAST_REPLAY), this.probeAndReplay()));
    const lost = this.backlog.size;
    if (lost === 0) return;
    const effect = 'Their entries may be served until they expire.';
    this.observer.fault(new Error(`Evictions that never reached Redis: ${lost}. ${effect}`));
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private get failed(): Shard[] {
    return this.shards.all.filter((shard) => shard.state !== 'up');
  }

  private get isHealthy(): boolean {
    const areWell = this.shards.all.every(({ state, doubt }) => state === 'up' && !doubt);
    return areWell && this.backlog.size === 0;
  }

  private schedule(attempt: number): void {
    this.timer = setTimeout(() => void this.retry(attempt), RETRY_EVERY);
  }

  private async retry(attempt: number): Promise<void> {
    const { connection, failed } = this;
    if (attempt % REROUTE_EVERY === 0 || (connection.cluster && attempt % 3 === 0)) {
      const down = failed.find((shard) => shard.state === 'down');
      if (down) connection.reroute(REPLACED.test(down.reason));
      for (const shard of this.shards.all) shard.isProbing = false;
    }
    // A wrong password may show only after boot, behind an outage that was reported already.
    const mistake = mistakeIn(connection.lastFailure || (failed[0]?.reason ?? ''));
    if (mistake && mistake !== this.reportedMistake) this.observer.fault(new Error(mistake));
    this.reportedMistake = mistake;

    await this.probeAndReplay();
    if (this.closed) return;
    this.healthyChecks = this.isHealthy ? this.healthyChecks + 1 : 0;
    if (this.healthyChecks < this.checksNeeded) return this.schedule(attempt + 1);
    this.timer = undefined;
    if (this.releases.size > 0) this.schedule(1);
    if (!this.isDegraded) return;
    this.isDegraded = false;
    this.recoveredAt = performance.now();
    this.observer.recovered();
  }

  private async probeAndReplay(): Promise<void> {
    if (!this.connection.isReady) return;
    await Promise.all(this.failed.map((shard) => this.recheck(shard, shard.probeKey)));
    await this.backlog.replay((key) => !this.closed && this.shards.of(key).allows('read'));
    const sent = [...this.releases].map((each) => each().then(() => this.releases.delete(each)));
    await Promise.allSettled(sent);
  }

  /** Sets the state of a server by a probe. In a Cluster, the key that failed leads it there. */
  private async recheck(shard: Shard, key: string): Promise<void> {
    // A frozen server is not sent a probe until it has answered the last.
    if (shard.isProbing) return;
    const error = await this.probe(shard, this.connection.cluster ? `${key}:probe` : this.scratch);
    if (!error) {
      shard.state = 'up';
      await this.onBack?.(this.shards.of(key));
    } else if (faultOf(error, shard.isConnected) !== 'isolated') {
      this.degrade(shard, key, error);
    }
  }

  private async tryWrite(key: string): Promise<void> {
    const { connection } = this;
    await connection.selectDatabase();
    const sentAt = performance.now();
    const write = connection.send('eval', [PROBE.source, 1, key]);
    const [reply] = await Promise.all([write, connection.cluster ?? this.checkSlots()]);
    const [time, refusal] = reply as [number, string];
    connection.setClock(Number(time), sentAt);
    if (refusal) throw Object.assign(new Error(refusal), { name: 'ReplyError' });
  }

  /**
   * Learns whether a single endpoint enforces slots, and rejects with MOVED if it lacks some.
   *
   * It asks with keys, as a user may not be allowed `CLUSTER`, and with a script, as some proxies
   * let only MGET cross slots.
   */
  private async checkSlots(): Promise<void> {
    const { connection, scratch } = this;
    const keyAt = (index: number): string => scratch.replace(/\}[^}]*$/, `-${index}$&`);
    try {
      await connection.send('eval', ['return 1', 2, keyAt(0), keyAt(1)]);
    } catch (error) {
      if (!reasonOf(error).includes('CROSSSLOT')) throw error;
      connection.enforcesSlots = true;
      const sample = Array.from({ length: SAMPLE_KEYS }, (_, index) => keyAt(index));
      await Promise.all(sample.map((key) => connection.mget([key])));
    }
  }
}
