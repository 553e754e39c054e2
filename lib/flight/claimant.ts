import { QUORUM_POLL } from '../lock/quorum.js';
import type { Call } from '../read/call.js';
import { isServed } from '../read/freshness.js';
import type { Reading } from '../read/reader.js';
import type { Moment } from '../runtime/runtime.js';
import { isTagName } from '../runtime/store-name.js';
import { ANSWERED, FAILED, PAUSE, TOKEN_PREFIX_LENGTH } from '../store/load-store.interface.js';
import type { Claim, ClaimMode } from '../store/load-store.interface.js';
import { Fence } from '../validity/fence.js';
import { type FlightParts, Permit } from './load.js';
import type { Cause, Outcome, Waiter, Waiters } from './waiters.js';

/** The flight's next state, when it may not load. */
type Next = 'queued' | 'waiting' | 'looking';

/** After this many loads that failed, or that left it nothing, a flight stops waiting for others. */
const ENOUGH = 2;

const beganOf = ({ began }: Call): Moment => began;

/**
 * A flight's questions to the store. `claim` asks for the lock. While another process has it,
 * `watch` asks how that load has ended, and `read` looks for its entry.
 *
 * A call may take the result of any load that began after it did, even a fenced one. No clock can
 * tell that across processes, but the store's replies can:
 *
 *     call begins, claim sent: load T is not running ...... claim sent: load T is running
 */
export class Claimant {
  /** Whether the entry may have changed since it was read. */
  hasNews = false;
  /** How long to wait if no news comes. */
  retryIn = 0;
  /** When the last claim was sent whose reply listed the running loads. */
  lastAsked: Moment = 0;
  /** Other processes' loads by token, each with a cutoff: a call that began before it is early. */
  private others: Map<string, Moment> | undefined;
  /** How many of those loads have thrown, and how many in a row have answered no call here. */
  private failures = 0;
  private useless = 0;
  /** Without the store: since when the quorum's lock is busy, and when it was last freed here. */
  private quorumBusySince = Infinity;
  private quorumFreedAt = -Infinity;

  constructor(
    private readonly parts: FlightParts,
    private readonly waiters: Waiters,
    private reading: Reading,
  ) {}

  /** Whether the last read failed. Without a write id, nothing can be claimed. */
  get isBlind(): boolean {
    return this.reading.found === 'unknown';
  }

  /** Whether to wait for the loads of other processes could still answer the leader. */
  get isWatching(): boolean {
    return !this.isBlind && !!this.others?.size && this.mode(this.waiters.leader!) !== 'uncounted';
  }

  /**
   * Goes by what a call that joins has read. If that is old, the next claim says so. Only an older
   * read that failed is ignored.
   */
  adopt(reading: Reading): void {
    const isNewer = reading.asked.moment > this.reading.asked.moment;
    if (isNewer || reading.found !== 'unknown') this.reading = reading;
  }

  /** Asks for the right to load. */
  async claim(leader: Waiter): Promise<Permit | Next> {
    const { runtime, telemetry, settings } = this.parts;
    const { call } = leader;
    const { reading } = this;
    if (reading.found === 'unknown') return this.claimWithoutStore(leader);
    const mode = this.mode(leader);
    const asked = runtime.moment();
    const reply = await this.send(call, mode, settings.lease, this.namesFor(call));
    if (!(reply instanceof Fence)) {
      if (reply.status === 'unreachable') return this.claimWithoutStore(leader);
      return this.learn(reply, asked);
    }
    if (mode === 'unlocked') telemetry.bypassed(call.meter, 'starving');
    return this.grant(new Permit(reading, reply, mode === 'unlocked'));
  }

  /** Asks what has become of the loads that were running, and says that this process waits. */
  async watch(call: Call, keepFor: number, isQueued = false): Promise<Next> {
    const asked = this.parts.runtime.moment();
    const reply = (await this.send(call, 'watch', keepFor, [])) as Claim;
    // One that waits for a slot keeps its place while another process loads.
    return isQueued && 'retryIn' in reply ? 'queued' : this.learn(reply, asked);
  }

  /** Reads the entry, and answers those that it serves. One that began after the read reads again. */
  async read(): Promise<void> {
    for (let again = true; again && this.waiters.all.size > 0;) {
      again = this.hasNews = false;
      const reading = (this.reading = await this.parts.reader.read(this.waiters.leader!.call));
      this.waiters.settle((waiter) => {
        const outcome = this.outcomeOf(waiter, reading);
        if (!outcome || waiter.call.began < reading.asked.moment) return outcome;
        again = true;
        return undefined;
      });
    }
  }

  skipRefreshes(retryIn: number): void {
    this.waiters.settle(({ isBackground }) => isBackground && { status: 'skipped', retryIn });
  }

  private mode({ isBackground }: Waiter): ClaimMode {
    if (isBackground) return 'refresh';
    // To wait for a result that will not be stored, or for one more failure, gains nothing.
    if (this.reading.found === 'pass' || this.failures >= ENOUGH) return 'uncounted';
    // If others' loads keep leaving it nothing, it loads without the lock and stores nothing.
    return this.useless >= ENOUGH && this.others?.size ? 'unlocked' : 'lock';
  }

  /** The names to stamp before a load. */
  private namesFor({ names, required }: Call): readonly string[] {
    const { entry, found } = this.reading;
    if (!entry || found !== 'entry' || entry.has(required)) return names;
    // Two policies that share a key would otherwise take each other's entries for misses for ever.
    return [...new Set([...names, ...[...entry.names].filter(isTagName)])];
  }

  /** It asks for the value of each running load that began after one of the waiters. */
  private send(
    { id, policy }: Call,
    mode: ClaimMode,
    lease: number,
    names: readonly string[],
  ): Promise<Fence | Claim> {
    const { runtime, validity, locks } = this.parts;
    const { others } = this;
    const since = others ? this.waiters.least(beganOf) : 0;
    const awaited = others ? [...others].map(([token, at]) => [token, since < at] as const) : [];
    const tokenPrefix = runtime.randomId().slice(0, TOKEN_PREFIX_LENGTH);
    const seen = this.reading.writeId;
    const request = { id, mode, seen, process: locks.process, tokenPrefix, lease, awaited };
    return validity.fences.claim(request, names, policy.loadTimeout + lease);
  }

  /** This process loads now, so what it has waited for no longer counts. */
  private grant(permit: Permit): Permit {
    this.others = undefined;
    this.failures = this.useless = this.lastAsked = 0;
    this.quorumBusySince = Infinity;
    return permit;
  }

  /** A lock on the quorum, if there is one, stands in for the entry's own. Nothing is stored. */
  private async claimWithoutStore({ call, isBackground }: Waiter): Promise<Permit | Next> {
    const { runtime, locks, telemetry } = this.parts;
    // A refresh is no use unless its result can be kept.
    if (isBackground && call.policy.outageTtl === 0) {
      this.skipRefreshes(PAUSE);
      return 'queued';
    }
    // Those who poll for the lock would never get it from a process that takes it again at once.
    const rest = this.quorumFreedAt + QUORUM_POLL - runtime.now();
    if (rest > 0) return this.waitFor('untimed', rest, PAUSE);

    const lock = await locks.standIn(call.id);
    if (!lock) return this.grant(new Permit());
    if ('won' in lock) {
      const release = (): Promise<unknown> => {
        this.quorumFreedAt = runtime.now();
        return lock.won.release();
      };
      return this.grant(new Permit(undefined, undefined, false, release));
    }
    // A fault of Redis must not fail a read, so after `waitTimeout` the load runs without the lock.
    this.quorumBusySince = Math.min(this.quorumBusySince, runtime.now());
    const patience = this.waiters.least(({ policy }) => policy.waitTimeout);
    const timeLeft = this.quorumBusySince + patience - runtime.now();
    if (timeLeft > 0) return this.waitFor('untimed', Math.min(lock.retryIn, timeLeft), PAUSE);
    telemetry.bypassed(call.meter, 'starving');
    return this.grant(new Permit());
  }

  /** Acts on a reply that gave no fence. It is never `won`, which only the type allows. */
  private async learn(reply: Claim, asked: Moment): Promise<Next> {
    if (reply.status === 'won' || reply.status === 'unreachable') return 'queued';
    this.quorumBusySince = Infinity;
    if (reply.status === 'changed') {
      this.hasNews = true;
      return 'looking';
    }

    const others = (this.others ??= new Map<string, Moment>());
    // A load that the last claim did not list began after that claim was sent.
    for (const token of reply.running) if (!others.has(token)) others.set(token, this.lastAsked);
    this.lastAsked = asked;
    if (reply.status === 'result') {
      const cutoff = others.get(reply.token) ?? 0;
      others.delete(reply.token);
      if (reply.text === FAILED || reply.text === ANSWERED) this.failures++;
      else this.useless = this.share(reply.text, cutoff) ? 0 : this.useless + 1;
      if (reply.text === FAILED) await this.offerStaleValues();
      return 'looking';
    }

    // A load that no longer runs, and has left no result, was of no use to those who waited for it.
    for (const [token, cutoff] of others) {
      if (reply.running.includes(token)) continue;
      others.delete(token);
      if (this.waiters.least(beganOf) < cutoff) this.useless++;
    }
    if (reply.status === 'free') return 'queued';
    // `crowded`: no load has the lock, but as many as may run have been overtaken by evictions.
    if (reply.status === 'crowded') return this.waitFor('untimed', reply.retryIn);
    // `busy`: another load has the lock. After enough useless ones, it claims again as `unlocked`.
    const next = this.waitFor('other-load', reply.retryIn);
    return this.useless >= ENOUGH ? 'queued' : next;
  }

  /**
   * Gives another process's result to the calls that began before `cutoff`, and says whether there
   * were any. It fills no local cache: the load may have been fenced.
   */
  private share(text: string, cutoff: Moment): boolean {
    const { waiters, parts } = this;
    const before = waiters.all.size;
    const entry = parts.reader.unpack(waiters.leader!.call, text);
    if (!entry || entry.envelope.kind === 'pass') return false;
    waiters.settle(({ call }) => {
      if (call.began >= cutoff || !parts.reader.opens(call, entry)) return undefined;
      // An empty stamp was never confirmed. That load may have read a replica, and only its own
      // process knows how far back, so the outer load is fenced too.
      if (entry.stamps.some(([, stamp]) => stamp === '')) call.outer?.readAsOf(0);
      call.source = 'shared-load';
      return { status: 'entry', entry };
    });
    return waiters.all.size < before;
  }

  /** Those that have a stale value leave before the next claim, or it might load for nobody. */
  private async offerStaleValues(): Promise<void> {
    const error = new Error('The load failed in another process.');
    await Promise.all([...this.waiters.all].map(async (each) => each.onFailureElsewhere?.(error)));
  }

  /** Those that never wait for another process leave: refreshes, and calls that hold up a load. */
  private waitFor(cause: Cause, retryIn: number, refreshIn = retryIn): Next {
    this.skipRefreshes(refreshIn);
    this.waiters.settle(({ mustNotWait }) => mustNotWait && { status: 'busy' });
    this.waiters.waitFor(cause);
    this.retryIn = retryIn;
    return 'waiting';
  }

  /** What a waiter gets of a reading. A refresh only needs to know that someone has written. */
  private outcomeOf({ call, purpose, seen }: Waiter, reading: Reading): Outcome | undefined {
    if (purpose === 'reload' || purpose === 'verify' || reading.found === 'unknown')
      return undefined;
    if (purpose === 'refresh') {
      return reading.writeId === seen ? undefined : { status: 'skipped', retryIn: 0 };
    }
    const freshness = this.parts.reader.judge(call, reading);
    return isServed(freshness) ? { status: 'entry', entry: reading.entry!, freshness } : undefined;
  }
}
