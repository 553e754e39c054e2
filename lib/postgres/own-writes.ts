import { Batcher } from '../runtime/batcher.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import type { Outbox } from './outbox.js';
import type { Writes } from './session.js';

/** Evicts what this process writes, before the writer hears of its commit. */
export class OwnWrites {
  /** Writers that commit together share one eviction. Each learns whether it worked. */
  private readonly evictions: Batcher<Writes, boolean>;

  constructor(
    private readonly validity: ValidityFace,
    private readonly outbox: Outbox,
    private readonly telemetry: Telemetry,
    runtime: Runtime,
  ) {
    this.evictions = new Batcher(runtime, (all) => this.evict(all));
  }

  async committed(writes: Writes, isWhole: boolean): Promise<void> {
    if ((await this.evictions.add(writes)) && isWhole) this.outbox.noteEvicted(writes.marks);
  }

  catchUp(): Promise<void> {
    return this.outbox.catchUp();
  }

  private async evict(all: Writes[]): Promise<boolean[]> {
    try {
      await this.validity.evict([...new Set(all.flatMap(({ names }) => [...names]))]);
      return all.map(() => true);
    } catch (error) {
      this.telemetry.error('evict', error);
      return all.map(() => false);
    }
  }
}
