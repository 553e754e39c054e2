import { Injectable } from '@nestjs/common';
import { Timers } from '../../runtime/timers.js';
import { type Notice, Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import { Flight } from './flight.js';
import { AGAIN } from './outcome.js';

/** The flights that calls can still join, one for each entry, and the notices that concern them. */
@Injectable()
export class Flights {
  private readonly guarded = new Map<string, Flight>();
  /** For starving calls. They take no lock and store nothing, so no notice concerns them. */
  private readonly unguarded = new Map<string, Flight>();

  constructor(
    store: Store,
    private readonly timers: Timers,
    private readonly telemetry: Telemetry,
  ) {
    store.notices$.subscribe((notice) => this.hear(notice));
  }

  find(call: Call): Flight | undefined {
    return this.laneOf(call).get(call.id);
  }

  create(leader: Call, background: boolean): Flight {
    const lane = this.laneOf(leader);
    const flight = new Flight(leader, background, this.timers, this.telemetry);
    flight.onceClosed(() => lane.delete(leader.id));
    lane.set(leader.id, flight);
    return flight;
  }

  dropQueuedRefreshes(): void {
    for (const flight of this.guarded.values()) {
      if (flight.background && flight.isQueued) flight.end(AGAIN);
    }
  }

  /** Ends every wait for another process, since no more news will come. */
  close(): void {
    this.hear({ type: 'gap', name: '' });
  }

  private laneOf(call: Call): Map<string, Flight> {
    return call.isStarving ? this.unguarded : this.guarded;
  }

  private hear({ type, name }: Notice): void {
    if (type === 'released' || type === 'evicted') return this.guarded.get(name)?.hear(type);
    if (type === 'slots' || type === 'unlocked') return;
    for (const flight of this.guarded.values()) {
      if (type === 'tag-evicted' && !flight.leader.tags.includes(name)) continue;
      flight.hear(type === 'gap' ? type : 'swept');
    }
  }
}
