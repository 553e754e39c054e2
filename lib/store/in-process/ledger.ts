import { detach } from '../../runtime/objects.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Mark, Stamped } from '../load-store.interface.js';
import { MAX_NOTES } from '../store.interface.js';

interface Note {
  readonly position: number;
  readonly time: number;
}

/** The recent evictions, in memory. It gives the answers that the Redis scripts give. */
export class Ledger {
  /** Oldest first. */
  private readonly notes = new Map<string, Note>();
  private epoch!: string;
  /** Every note after this one is still here. */
  private floor!: Note;
  private hasDropped = false;
  private last = 0;

  constructor(private readonly runtime: Runtime) {
    this.beginAnew();
  }

  get end(): Mark {
    return { epoch: this.epoch, position: this.last };
  }

  beginAnew(): void {
    this.notes.clear();
    this.hasDropped = false;
    this.epoch = this.runtime.randomId();
    this.floor = { position: this.last, time: this.runtime.now() };
  }

  note(name: string): void {
    // Seldom, since to find the first of a Map's members is slow after many deletions.
    if (this.notes.size >= MAX_NOTES + 500) this.trim();
    this.notes.delete(name);
    this.notes.set(detach(name), { position: ++this.last, time: this.runtime.now() });
  }

  about(name: string): Omit<Stamped, 'stamp'> {
    const note = this.notes.get(name);
    const { position, time } = note ?? this.floor;
    const quietFor = this.runtime.now() - time;
    const since = { epoch: this.epoch, position };
    return { since, quietFor, evictedAgo: note || this.hasDropped ? quietFor : Infinity };
  }

  isUnevicted(name: string, { epoch, position }: Mark): boolean {
    const { since } = this.about(name);
    return since.epoch === epoch && since.position <= position && position <= this.last;
  }

  private trim(): void {
    for (const [name, note] of this.notes) {
      if (this.notes.size <= MAX_NOTES) return;
      this.notes.delete(name);
      this.floor = note;
      this.hasDropped = true;
    }
  }
}
