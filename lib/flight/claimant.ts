import type { Moment } from '../runtime/runtime.js';
import { ANSWERED, FAILED, PAUSE } from '../store/load-store.interface.js';
import type { Claim, ClaimMode, Occupancy } from '../store/load-store.interface.js';
import type { LoadClaim } from '../lock/load-locks.js';
import type { Call } from '../read/call.js';
import { isServed } from '../read/freshness.js';
import type { Reading } from '../read/reader.js';
import { isTagName } from '../runtime/store-name.js';
import { Fence } from '../validity/fence.js';
import type { Permit } from './load.js';
import { OtherLoads } from './other-loads.js';
import type { FlightParts } from './parts.js';
import type { Outcome, Waiter } from './waiter.js';
import type { Cause, Waiters } from './waiters.js';

/** What a flight does next when it may not load. */
export type Next = 'queued' | 'waiting' | 'looking';

/** A flight's dealings with the store: it reads, watches and claims, and answers whom it can. */
export class Claimant {
  readonly others = new OtherLoads();
  /** Whether the entry may have changed since it was read. */
  hasNews = false;
  /** How long to wait if no news comes. */
  retryIn = 0;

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
    return !this.isBlind && !this.others.isEmpty && this.mode(this.waiters.leader!) !== 'uncounted';
  }

  /** The names to stamp before a load. */
  namesFor({ names, required }: Call): readonly string[] {
    const { entry, found } = this.reading;
    if (!entry || found !== 'entry' || entry.has(required)) return names;
    // Two policies that share a key would otherwise take each other's entries for misses for ever.
    return [...new Set([...names, ...[...entry.names].filter(isTagName)])];
  }

  /** Goes by what a call that joins has read. If that is old, the next claim says so. */
  adopt(reading: Reading): void {
    const isNewer = reading.asked.moment > this.reading.asked.moment;
    if (isNewer || reading.found !== 'unknown') this.reading = reading;
  }

  /** Reads the entry, and answers those that it serves. One that began after the read reads again. */
  async read(): Promise<void> {
    for (let again = true; again && this.waiters.size > 0;) {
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

  /** Asks what has become of the loads that were running, and says that this process waits. */
  async watch(call: Call, keepFor: number, isQueued = false): Promise<Next> {
    const asked = this.parts.runtime.moment();
    const claim = await this.parts.locks.claim(this.request(call, 'watch', keepFor));
    // One that waits for a slot keeps its place while another process loads.
    return isQueued && 'retryIn' in claim ? 'queued' : this.learn(claim, asked);
  }

  async claim(leader: Waiter, names: readonly string[]): Promise<Permit | Next> {
    if (this.isBlind) return this.claimWithoutStore(leader);
    const { runtime, telemetry, lease } = this.parts;
    const { call } = leader;
    const { found, writeId } = this.reading;
    const notesFor = call.policy.loadTimeout + lease;
    const request = this.request(call, this.mode(leader), notesFor);
    const asked = runtime.moment();
    const [claim, fence] = await Fence.claim(this.parts, request, names);
    if (claim.status === 'unreachable') return this.claimWithoutStore(leader);
    if (claim.status !== 'won') return this.learn(claim, asked);

    const isUnlocked = request.mode === 'unlocked';
    if (isUnlocked) telemetry.bypassed(call.meter, 'starving');
    const passId = found === 'pass' && claim.hold.base === writeId ? writeId : undefined;
    return { fence, passId, isUnlocked, replacesEntry: found === 'entry' };
  }

  skipRefreshes(retryIn: number): void {
    this.waiters.settle(({ isBackground }) => isBackground && { status: 'skipped', retryIn });
  }

  private mode({ isBackground }: Waiter): ClaimMode {
    if (isBackground) return 'refresh';
    // To wait for a result that will not be stored, or for one more failure, gains nothing.
    if (this.reading.found === 'pass' || this.others.keepFailing) return 'uncounted';
    return this.others.leaveNothing && !this.others.isEmpty ? 'unlocked' : 'lock';
  }

  private request({ id }: Call, mode: ClaimMode, keepFor: number): LoadClaim {
    const awaited = this.others.isEmpty ? [] : this.others.awaited(this.waiters.since);
    return { id, mode, seen: this.reading.writeId, keepFor, awaited };
  }

  private async claimWithoutStore({ call, isBackground }: Waiter): Promise<Permit | Next> {
    // A refresh is no use unless its result can be kept.
    if (isBackground && call.policy.outageTtl === 0) {
      this.skipRefreshes(PAUSE);
      return 'queued';
    }
    if (this.waiters.hasWaitedOutStandIn) {
      this.parts.telemetry.bypassed(call.meter, 'starving');
      return {};
    }
    const standIn = await this.parts.standIn(call.id);
    if (!standIn || !('retryIn' in standIn)) return { standIn };
    return this.waitFor('stand-in', standIn.retryIn);
  }

  /** Acts on a claim that was not won. */
  private async learn(claim: Claim, asked: Moment): Promise<Next> {
    if (claim.status === 'won' || claim.status === 'unreachable') return 'queued';
    if ('retryIn' in claim) return this.noteOthers(claim, asked);
    if (claim.status === 'changed') {
      this.hasNews = true;
    } else {
      // The next load begins now. Without this list, the latest calls could not take its result.
      this.others.add(claim.running, asked);
      this.takeResult(claim.token, claim.text);
      if (claim.text === FAILED) await this.offerStaleValues();
    }
    return 'looking';
  }

  /** Those that have a stale value leave before the next claim, or it might load for nobody. */
  private async offerStaleValues(): Promise<void> {
    const error = new Error('The load failed in another process.');
    await Promise.all(Array.from(this.waiters, async (each) => each.onFailureElsewhere?.(error)));
  }

  private noteOthers({ status, running, retryIn }: Occupancy, asked: Moment): Next {
    this.others.update(running, asked, this.waiters.since);
    if (status === 'free') return 'queued';
    const next = this.waitFor(status === 'busy' ? 'other-load' : 'evicted-loads', retryIn);
    return status === 'busy' && this.others.leaveNothing ? 'queued' : next;
  }

  /** Those that never wait for another process leave. */
  private waitFor(cause: Cause, retryIn: number): Next {
    this.skipRefreshes(cause === 'stand-in' ? PAUSE : retryIn);
    this.waiters.settle(({ mustNotWait }) => mustNotWait && { status: 'busy' });
    this.waiters.waitFor(cause);
    this.retryIn = retryIn;
    return 'waiting';
  }

  /** Gives out what another process's load has left. It fills no local cache: it may be fenced. */
  private takeResult(token: string, text: string): void {
    const { reader } = this.parts;
    if (text === FAILED || text === ANSWERED) return this.others.ended(token, 'failed');
    const [cutoff, before] = [this.others.cutoffOf(token), this.waiters.size];
    const entry = reader.unpack(this.waiters.leader!.call, text);
    this.waiters.settle(({ call }) => {
      if (!entry || entry.envelope.kind === 'pass' || call.began >= cutoff) return undefined;
      if (!reader.opens(call, entry)) return undefined;
      // A load that was fenced may have read a replica, and only its own process knows how far back.
      if (entry.stamps.some(([, stamp]) => stamp === '')) call.outer?.readAsOf(0);
      call.source = 'shared-load';
      return { status: 'entry', entry };
    });
    this.others.ended(token, this.waiters.size < before ? 'taken' : 'useless');
  }

  private outcomeOf({ call, purpose, seen }: Waiter, reading: Reading): Outcome | undefined {
    if (purpose === 'reload' || reading.found === 'unknown') return undefined;
    if (purpose === 'refresh') {
      return reading.writeId === seen ? undefined : { status: 'skipped', retryIn: 0 };
    }
    const freshness = this.parts.reader.judge(call, reading);
    return isServed(freshness) ? { status: 'entry', entry: reading.entry!, freshness } : undefined;
  }
}
