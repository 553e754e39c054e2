import type { Telemetry } from '../telemetry/telemetry.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import type { Outbox } from './outbox.js';
import type { WriteListener, Writes } from './session.js';

/** Evicts what this process writes, before the writer hears of its commit. */
export class OwnWrites implements WriteListener {
  private readonly open = new Set<Writes>();

  constructor(
    private readonly validity: ValidityFace,
    private readonly outbox: Outbox,
    private readonly telemetry: Telemetry,
  ) {}

  get hasOpen(): boolean {
    return this.open.size > 0;
  }

  /** Whether a transaction that is still open has written what one of the names stands for. */
  touches(names: readonly string[]): boolean {
    for (const writes of this.open) if (names.some((name) => writes.names.has(name))) return true;
    return false;
  }

  began(writes: Writes): void {
    this.open.add(writes);
  }

  async ended(writes: Writes, outcome: Parameters<WriteListener['ended']>[1]): Promise<void> {
    this.open.delete(writes);
    if (outcome === 'rolled back') return;
    try {
      await this.validity.evict([...writes.names]);
      // After a lost connection the commit may be yet to come, so the leader must evict again.
      if (outcome === 'committed') this.outbox.noteEvicted(writes.marks);
    } catch (error) {
      this.telemetry.error('evict', error);
    }
  }

  catchUp(): Promise<void> {
    return this.outbox.catchUp();
  }
}
