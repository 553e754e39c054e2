import type { Runtime } from '../../runtime/runtime.js';
import type { SlotDemand, SlotGrant } from '../store.interface.js';
import { LeaseTable } from './lease-table.js';

interface Demand {
  readonly id: string;
  using: number;
  urgent: number;
  lazy: number;
  /** Those of `using` that the process has not heard of yet. */
  offered: number;
  turn: number;
}

/** Deals load slots in memory, as the Redis script does. */
export class SlotDealer {
  private readonly demands: LeaseTable<Demand>;

  constructor(
    runtime: Runtime,
    private readonly offer: (process: string) => void,
  ) {
    this.demands = new LeaseTable(runtime);
  }

  sync({ process: id, using, urgent, lazy, limit, lease }: SlotDemand): SlotGrant {
    const all = this.demands.names().map((name) => this.demands.get(name)!);
    const [last, others] = [this.demands.get(id), all.filter((other) => other.id !== id)];
    let lastTurn = Math.max(0, ...all.map(({ turn }) => turn));
    const turn = last && last.urgent + last.lazy > 0 ? last.turn : lastTurn + 1;
    const me: Demand = { id, using, urgent, lazy, offered: 0, turn };
    const line = [me, ...others].sort((a, b) => a.turn - b.turn || (a.id < b.id ? -1 : 1));

    const shares = new Map<Demand, number>();
    let free = line.reduce((left, demand) => left - demand.using, limit);
    const give = (demand: Demand, need: 'urgent' | 'lazy', most: number): number => {
      const count = Math.min(most, demand[need]);
      free -= count;
      demand[need] -= count;
      if (count > 0) shares.set(demand, (shares.get(demand) ?? 0) + count);
      return count;
    };
    if (last) give(me, 'lazy', last.offered - give(me, 'urgent', last.offered));
    for (const need of ['urgent', 'lazy'] as const) {
      while (free > 0 && line.some((demand) => demand[need] > 0)) {
        for (const demand of line) if (free > 0) give(demand, need, 1);
      }
    }

    const served = line.filter((demand) => shares.has(demand));
    for (const demand of served) {
      demand.using += shares.get(demand)!;
      demand.turn = ++lastTurn;
      if (demand !== me) demand.offered += shares.get(demand)!;
    }
    if (me.using + me.urgent + me.lazy > 0) this.demands.set(id, me, lease);
    else this.demands.delete(id);
    for (const demand of served) if (demand !== me) this.offer(demand.id);
    return { granted: shares.get(me) ?? 0, processes: line.length };
  }
}
