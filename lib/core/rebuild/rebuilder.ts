import { Injectable } from '@nestjs/common';
import { performance } from 'node:perf_hooks';
import { CacheConfigError } from '../../errors.js';
import type { Slot } from '../../lock/load-slots.js';
import { Settings } from '../../options/settings.js';
import { Sequence } from '../../runtime/sequence.js';
import { type Ending, PAUSE } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import { MemoryTier } from '../read/memory-tier.js';
import { Admission, type Seen } from './admission.js';
import type { Flight } from './flight.js';
import { Flights } from './flights.js';
import { Loader } from './loader.js';
import { AGAIN, type Outcome, type Result } from './outcome.js';
import { type Sealed, Sealer } from './sealer.js';

/** The one rebuild path, for misses and refreshes alike: admit, load, seal, commit, land. */
@Injectable()
export class Rebuilder {
  constructor(
    private readonly settings: Settings,
    private readonly flights: Flights,
    private readonly admission: Admission,
    private readonly loader: Loader,
    private readonly sealer: Sealer,
    private readonly memory: MemoryTier,
    private readonly sequence: Sequence,
    private readonly telemetry: Telemetry,
  ) {}

  /** A load that asked for its own key would wait for itself. */
  refuseReentry({ id, meter }: Call): void {
    if (!this.loader.enclosing(id)) return;
    const fix = 'Call the uncached code, or give the two different keys.';
    throw new CacheConfigError(`${meter.method}: a load asked for its own key. ${fix}`);
  }

  /** Puts a call that missed on its entry's flight, and starts one if there is none. */
  join(call: Call, reading: Seen): Promise<Outcome> {
    const parentSlot = this.loader.enclosing()?.slot;
    const current = this.flights.find(call);
    // A caller must not queue behind refreshes; nor a nested load for the slot that its parent has.
    if (current?.isQueued && (current.background || parentSlot?.isHeld)) current.end(AGAIN);
    if (current && !current.isOver) return current.join(call);

    const flight = this.flights.create(call, false);
    const outcome = flight.join(call);
    void this.fly(flight, reading, parentSlot?.share());
    return outcome;
  }

  /** Loads with no one waiting. Resolves to how long another try would be no use. */
  async refresh(call: Call, seen: string): Promise<number> {
    if (this.flights.find(call)) return 0;
    return this.fly(this.flights.create(call, true), { seen });
  }

  private async fly(flight: Flight, reading: Seen, parentSlot?: Slot): Promise<number> {
    const { leader, background } = flight;
    const admitted = await this.admission.admit(flight, reading, parentSlot);
    if ('retryIn' in admitted) return admitted.retryIn;
    const { slot, fence, standIn } = admitted;

    flight.load(this.sequence.next(), fence);
    const [result, loadDuration] = await this.loader.run(leader, slot, background);
    slot.release();
    flight.stopWatching();

    const pass = fence?.lease ? undefined : fence?.token;
    const origin = { tags: fence?.tags ?? [], loadDuration, pass };
    const sealed = this.sealer.sealResult(leader, result, origin);
    const asked = { moment: this.sequence.next(), time: performance.now() };
    const commit = await fence?.commit(this.ending(result, sealed, background));
    await standIn?.release();

    const isConfirmed = commit === 'done';
    if (commit === 'fenced' && sealed?.isStored) this.telemetry.record('fenced', leader);
    if (isConfirmed && sealed?.isStored) this.memory.fill(leader, sealed.entry!, asked);
    else if (result.status !== 'failure') this.memory.drop(leader.id);
    flight.land(outcomeOf(leader, result, sealed), isConfirmed ? asked.moment : undefined);
    return result.status === 'failure' ? PAUSE : 0;
  }

  private ending(result: Result, sealed: Sealed | undefined, background: boolean): Ending {
    if (sealed) {
      // Processes that queue for a slot have left no mark on the lock, so they must all be told.
      const announce = sealed.isStored && this.settings.maxConcurrentLoads !== undefined;
      return { action: 'write', announce, ...sealed.write };
    }
    if (result.status === 'answer') return { action: 'drop' };
    return { action: background ? 'pause' : 'release' };
  }
}

function outcomeOf({ policy }: Call, result: Result, sealed: Sealed | undefined): Outcome {
  if (result.status !== 'value') return result;
  const copies = sealed?.entry?.open(policy.types);
  return { status: 'value', take: (immutable) => (copies ? copies.take(immutable) : result.value) };
}
