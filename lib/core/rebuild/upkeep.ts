import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { performance } from 'node:perf_hooks';
import { detach } from '../../runtime/objects.js';
import { PAUSE, Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { Entry } from '../entry.js';
import { MemoryTier } from '../read/memory-tier.js';
import { isDueForRefresh, renewalLimit } from '../strategy.js';
import { Fence } from './fence.js';
import { Rebuilder } from './rebuilder.js';
import { Sealer } from './sealer.js';

/** Background work that reads set off. A key that no one reads costs nothing: it has no timer. */
@Injectable()
export class Upkeep {
  /** By write id: until when this process leaves that write alone, so that hits do not pester Redis. */
  private readonly quietUntil = new LRUCache<string, number>({ max: 10_000 });

  constructor(
    private readonly store: Store,
    private readonly rebuilder: Rebuilder,
    private readonly sealer: Sealer,
    private readonly memory: MemoryTier,
    private readonly telemetry: Telemetry,
  ) {}

  /** Renews or refreshes a fresh entry that is near its end, if the policy asks for that. */
  keepFresh(call: Call, entry: Entry): void {
    const { policy } = call;
    if (!policy.renew && !policy.refreshAhead) return;
    const now = this.store.now();
    const limit = renewalLimit(entry.envelope, policy, now);
    if (limit !== undefined) this.start(entry, () => this.renew(call, entry, limit));
    else if (isDueForRefresh(entry.envelope, policy, now, 1 - Math.random()))
      this.refresh(call, entry);
  }

  refresh(call: Call, entry: Entry): void {
    this.start(entry, () => this.rebuilder.refresh(call, entry.envelope.writeId));
  }

  /** `work` resolves to how long to wait before it is tried again. */
  private start({ envelope: { writeId } }: Entry, work: () => Promise<number>): void {
    if (performance.now() < (this.quietUntil.get(writeId) ?? 0)) return;
    const id = detach(writeId);
    this.quietUntil.set(id, Infinity);
    void work().then((delay) => this.quietUntil.set(id, performance.now() + delay));
  }

  /** A compare-and-set on the write id, which `evict`, `expire` and `set` all change. */
  private async renew(call: Call, entry: Entry, limit: number): Promise<number> {
    const { writeId, tags } = entry.envelope;
    try {
      const write = this.sealer.extend(call, entry, limit);
      if (!write) return PAUSE;
      const fence = new Fence(this.store, call.id, writeId, tags);
      const commit = await fence.commit({ action: 'write', announce: false, ...write });
      if (commit === 'done') this.telemetry.record('renew', call);
      if (commit !== 'unreachable') this.memory.drop(call.id);
    } catch (error) {
      this.telemetry.error('refresh', error, call);
    }
    return PAUSE;
  }
}
