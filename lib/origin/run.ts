import type { AsyncResource } from 'node:async_hooks';
import type { Call } from '../read/call.js';
import type { Slot, Ticket } from './slots.js';
import type { Sources } from '../validity/sources.js';

/** How a load ended. An `answer` is an error that is the origin's reply, such as a 404. */
export type MethodResult =
  | { readonly status: 'value'; readonly value: unknown }
  | { readonly status: 'answer'; readonly error: unknown }
  | { readonly status: 'failure'; readonly error: unknown };

export type LoadResult = MethodResult & {
  readonly duration: number;
  /** The arguments no longer made the call's key, so the result may be another key's. */
  readonly hasChangedKey: boolean;
  /** What the method read. There are none if it was not run. */
  readonly sources?: Sources;
  /** Set on a failure if the method was not run after all. */
  readonly refusal?: Refusal;
  /** Set on an error that any of many ids may have caused: whether a call has all of them. */
  readonly concerns?: (call: Call) => boolean;
};

/** A call that asks for its key to be loaded. */
export interface Applicant {
  readonly call: Call;
  /** The caller's async context, in which the method must run. */
  readonly context: AsyncResource;
  readonly parent: Run | undefined;
  readonly purpose: 'miss' | 'refresh' | 'reload' | 'verify';
  readonly isBackground: boolean;
  /** Whether the store gave no answer to its read. */
  readonly isInOutage?: boolean;
}

/** Gives each call of a refused load its own error. */
export type Refusal = (applicant: Applicant) => Error;

/** One key's part in a run. When it is `ready`, its flight must `load` or `leave`. */
export class Place {
  state: 'new' | 'delayed' | 'ready' | 'refused' | 'loading' | 'left' = 'new';
  wasDelayed = false;
  /** Whether its run got a slot. */
  wasServed = false;
  refusal: Refusal | undefined;
  resolve: ((result: LoadResult) => void) | undefined;

  constructor(
    readonly applicant: Applicant,
    public run: Run,
    private readonly onChange: () => void,
  ) {}

  get isQueued(): boolean {
    return this.state === 'new' || this.state === 'delayed';
  }

  get isPending(): boolean {
    return this.state !== 'loading' && this.state !== 'left';
  }

  become(state: 'delayed' | 'ready' | 'refused', refusal?: Refusal): void {
    this.state = state;
    this.refusal = refusal;
    this.wasDelayed ||= state === 'delayed';
    this.wasServed ||= state === 'ready';
    this.onChange();
  }

  /** Another caller wants the key, so its request is as new as that call. */
  renew(): void {
    this.run.ticket?.renew();
  }

  /** Never rejects. */
  load(): Promise<LoadResult> {
    this.state = 'loading';
    return new Promise((resolve) => {
      this.resolve = resolve;
      this.run.decided(this);
    });
  }

  /** Does nothing once it loads. */
  leave(): void {
    if (!this.isPending) return;
    this.state = 'left';
    this.run.decided(this);
  }
}

/** One run of a method: for one key, or for the ids of a batch. It has one slot. */
export class Run {
  /** The places that load. */
  readonly places: Place[] = [];
  readonly ids = new Set<string>();
  slot: Slot | undefined;
  ticket: Ticket | undefined;
  /** Told when it starts, or has no place left. */
  onDecided: (() => void) | undefined;
  private readonly undecided = new Set<Place>();
  private aborter: AbortController | undefined;

  constructor(
    readonly first: Applicant,
    private readonly start: (run: Run) => void,
  ) {}

  get size(): number {
    return this.undecided.size;
  }

  get queued(): Place[] {
    return [...this.undecided].filter((place) => place.isQueued);
  }

  /** Aborts when the run is past `loadTimeout`. */
  get controller(): AbortController {
    return (this.aborter ??= new AbortController());
  }

  /**
   * Whether a call from inside this run could wait for the run itself. Batches hold many keys, so
   * two of them can each need a key that the other holds.
   */
  mayBlock(id: string): boolean {
    const { call, parent } = this.first;
    return call.target.batch !== undefined || this.ids.has(id) || parent?.mayBlock(id) === true;
  }

  add(applicant: Applicant, onChange: () => void): Place {
    const place = new Place(applicant, this, onChange);
    this.undecided.add(place);
    return place;
  }

  /** Moves queued places from a run that has no slot, until this one has `size`. */
  takeFrom(other: Run, size: number): void {
    for (const place of other.undecided) {
      if (this.size >= size) return;
      if (!place.isQueued) continue;
      place.run = this;
      this.undecided.add(place);
      other.decided(place);
    }
  }

  tell(state: 'delayed' | 'refused', refusal?: Refusal): void {
    for (const place of this.queued) place.become(state, refusal);
  }

  /** The method starts when each place has either won its key or left. */
  decided(place: Place): void {
    this.undecided.delete(place);
    if (place.state === 'loading') {
      this.places.push(place);
      this.ids.add(place.applicant.call.id);
    }
    if (this.undecided.size > 0) return;
    this.onDecided?.();
    if (this.places.length > 0) return this.start(this);
    this.ticket?.withdraw();
    this.slot?.release(false);
  }
}
