import { Batcher } from '../runtime/batcher.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import { UNKNOWN } from './names.js';
import type { Outbox } from './outbox.js';
import type { WriteListener, Writes } from './session.js';

/** Evicts what this process writes, before the writer hears of its commit. */
export class OwnWrites implements WriteListener {
  isClosed = false;
  private readonly open = new Set<Writes>();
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

  close(): void {
    this.isClosed = true;
  }

  get hasOpen(): boolean {
    return this.open.size > 0;
  }

  /** Whether a transaction that is still open has written what one of the names stands for. */
  touches(names: readonly string[]): boolean {
    if (this.hasOpen && names.includes(UNKNOWN)) return true;
    for (const writes of this.open) if (names.some((name) => writes.names.has(name))) return true;
    return false;
  }

  began(writes: Writes): void {
    this.open.add(writes);
  }

  async ended(writes: Writes, outcome: Parameters<WriteListener['ended']>[1]): Promise<void> {
    this.open.delete(writes);
    if (outcome === 'rolled back' || this.isClosed) return;
    const isEvicted = await this.evictions.add(writes);
    if (isEvicted && outcome === 'committed') this.outbox.noteEvicted(writes.marks);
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
