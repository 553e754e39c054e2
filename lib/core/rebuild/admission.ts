import { Injectable } from '@nestjs/common';
import { CacheWaitTimeoutError } from '../../errors.js';
import type { Lease } from '../../lock/lease.js';
import { LoadSlots, type Slot } from '../../lock/load-slots.js';
import { type EntryClaim, RedisLockService } from '../../lock/redis-lock.service.js';
import { Settings } from '../../options/settings.js';
import { PAUSE, Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import { MemoryTier } from '../read/memory-tier.js';
import { Reader, type Reading } from '../read/reader.js';
import { isServed, judge } from '../strategy.js';
import { Fence, tokensFor } from './fence.js';
import type { Flight } from './flight.js';
import { AGAIN } from './outcome.js';
import { Turns } from './turns.js';

/** An entry that changes faster than it can be claimed must not keep a slot for ever. */
const CLAIMS_PER_SLOT = 3;

export type Seen = Pick<Reading, 'seen' | 'passing'>;

/** Leave to load. Without a fence, nothing may be stored. */
interface Permit {
  readonly fence?: Fence;
  /** A quorum lock, held while the entry's own server is unreachable. */
  readonly standIn?: Lease;
}

/** No leave to load, and how long another try would be no use. */
interface Refusal {
  readonly retryIn: number;
  /** The token of the load to wait for; `''` if its result will not be shared. */
  readonly holder?: string;
}

export type Admitted = Permit & { readonly slot: Slot };

/** Takes a flight as far as its load: it gets a load slot, and then the entry's lock. */
@Injectable()
export class Admission {
  private readonly turns = new Turns();

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly slots: LoadSlots,
    private readonly locks: RedisLockService,
    private readonly reader: Reader,
    private readonly memory: MemoryTier,
    private readonly telemetry: Telemetry,
  ) {}

  /** If it refuses, the flight is over. */
  async admit(flight: Flight, reading: Seen, parentSlot?: Slot): Promise<Admitted | Refusal> {
    // The slot comes first: to wait for one while holding the lock would hold up the whole fleet.
    const slot = parentSlot ?? (await this.takeSlot(flight, reading));
    if (!slot) return { retryIn: PAUSE };
    flight.claim();

    const verdict = await this.permit(flight, reading);
    // A refresh is no use unless its result can be stored.
    if (!('retryIn' in verdict) && (verdict.fence || !flight.background))
      return { ...verdict, slot };

    slot.decline();
    const refusal = 'retryIn' in verdict ? verdict : { retryIn: PAUSE };
    if (refusal.holder !== undefined) await flight.waitFor(refusal.holder, refusal.retryIn);
    flight.end(AGAIN);
    return refusal;
  }

  private async takeSlot(flight: Flight, { seen }: Seen): Promise<Slot | undefined> {
    const { leader, background } = flight;
    let slot: Slot | undefined;
    const withdraw = this.slots.request(background ? 'lazy' : 'urgent', {
      since: leader.began,
      granted: (granted) => {
        slot = granted;
        flight.claim();
      },
      delayed: () => flight.holdUp(),
    });
    if (!withdraw) {
      const error = new CacheWaitTimeoutError(leader.key, 'The queue for load slots is full.');
      this.telemetry.error(background ? 'refresh' : 'wait', error, leader);
      flight.end({ status: 'failure', error });
      return undefined;
    }
    // Another process may have loaded it, or the news may be old. The flight looks, and keeps its
    // place if there is still a load to do.
    while (await flight.newsInQueue()) {
      const isStillDue = background
        ? (await this.reader.read(leader)).seen === seen
        : await this.readAgain(leader);
      if (!isStillDue) flight.end(AGAIN);
    }
    withdraw();
    if (!flight.isOver) return slot;
    slot?.decline();
    return undefined;
  }

  private async permit(flight: Flight, first: Seen): Promise<Permit | Refusal> {
    const { leader, background } = flight;
    if (leader.isStarving) {
      this.telemetry.bypassed(leader.meter, 'starving');
      return {};
    }
    // A claim checks that its reading still holds. These two make no claim, so they look again.
    const isUnchecked = first.passing || first.seen === undefined;
    let reading = isUnchecked && flight.wasHeldUp ? await this.readAgain(leader) : first;

    for (let claims = 1; reading; claims++) {
      if (reading.passing) return { fence: await this.fence(leader, reading.seen!) };
      const claim = await this.claim(flight, reading.seen);
      if (claim.status === 'won') return { fence: await this.fence(leader, claim.lease) };
      if (claim.status === 'stand-in') return { standIn: claim.lease };
      if (claim.status === 'unreachable') return {};
      if (claim.status === 'busy') return claim;
      this.memory.drop(leader.id);
      reading = background || claims === CLAIMS_PER_SLOT ? undefined : await this.readAgain(leader);
    }
    return { retryIn: 0 };
  }

  private async claim(flight: Flight, seen: string | undefined): Promise<EntryClaim> {
    const { leader, background } = flight;
    const rest = this.turns.restFor(leader.id);
    if (rest > 0) return { status: 'busy', retryIn: rest, holder: '' };
    const claim = await this.locks.claimEntry(leader, seen, background);
    if (claim.status === 'stand-in' || (claim.status === 'won' && !this.store.isListening)) {
      flight.onceClosed(this.turns.take(leader.id));
    }
    return claim;
  }

  /** What is stored now; nothing if it needs no load. */
  private async readAgain(call: Call): Promise<Seen | undefined> {
    const reading = await this.reader.read(call);
    const { entry } = reading;
    return entry && isServed(judge(entry.envelope, call.policy, this.store.now()))
      ? undefined
      : reading;
  }

  /** Tags' tokens are read before the load, so that an eviction during it changes them. */
  private async fence(call: Call, lockOrWriteId: Lease | string): Promise<Fence | undefined> {
    try {
      const within = call.policy.loadTimeout + this.settings.lease;
      const tags = await tokensFor(this.store, call.tags, within);
      return new Fence(this.store, call.id, lockOrWriteId, tags);
    } catch {
      if (typeof lockOrWriteId !== 'string') await lockOrWriteId.release();
      return undefined;
    }
  }
}
