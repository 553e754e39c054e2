import { CacheConfigError, CacheLoadRefusedError, CacheWaitTimeoutError } from '../errors.js';
import type { Call } from '../read/call.js';
import { Index } from '../runtime/objects.js';
import type { Environment, Validity } from '../validity/validity.js';
import { Fingerprints, type Snapshot } from '../values/arguments.js';
import { argumentCount } from '../values/default-key.js';
import {
  type Applicant,
  type Gate,
  type LoadResult,
  type Reason,
  type Report,
  Run,
} from './run.js';
import { MergedLoad } from './merged-load.js';
import type { Slot, SlotRequest, Slots } from './slots.js';

interface Parts extends Environment {
  readonly validity: Validity;
  readonly slots: Slots;
  readonly gates: readonly Gate[];
}

/** All that stands between a flight and the user's method: gates, batches and slots. */
export class Origin {
  /** The batches that wait for a slot, by their group: what the calls of one run have in common. */
  readonly queued = new Index<Booking>();
  /** The batches of this tick that more ids may join. */
  private readonly open = new Map<string, Booking>();
  private readonly fingerprints = new Fingerprints();
  private readonly argumentTexts = new WeakMap<Snapshot, string>();

  constructor(readonly parts: Parts) {}

  /** The innermost run that the running code is inside. */
  enclosing(): Run | undefined {
    return this.parts.context.find(Run);
  }

  /** A load that asked for its own key would wait for itself. A batch may load its ids one by one. */
  refuseReentry({ id, meter, target }: Call): void {
    const isOwn = ({ first: { call } }: Run): boolean => call.id === id && !call.target.batch;
    if (target.batch || !this.parts.context.find(Run, isOwn)) return;
    const fix = 'Call the uncached code, or give the two different keys.';
    throw new CacheConfigError(`${meter.method}: a load asked for its own key. ${fix}`);
  }

  /** Gives a key a place in a run. One that `isReturning` has had its wait in the queue. */
  join(applicant: Applicant, isReturning: boolean, onChange: () => void): Place {
    const place = new Place(applicant, onChange);
    const admission = this.judge(place);
    if (admission === 'refused') return place;
    const { batch } = applicant.call.target;
    const isRationed = admission === 'rationed';
    // Unknown ids have runs of their own, so that no known id waits at the back with them.
    const group = batch && `${isRationed} ${this.groupOf(applicant)}`;
    const open = batch && this.open.get(group!);
    if (open && open.size > 0 && open.size < batch.size) return open.add(place);

    const priority = applicant.isBackground ? 'refresh' : isRationed ? 'unknownId' : 'caller';
    const booking = new Booking(this, applicant, priority, isReturning, group);
    booking.add(place);
    if (group === undefined) {
      booking.enqueue();
      return place;
    }
    this.open.set(group, booking);
    this.parts.runtime.soon(() => {
      if (this.open.get(group) === booking) this.open.delete(group);
      if (booking.size > 0) booking.enqueue();
    });
    return place;
  }

  /** Asks the gates, and refuses the place if one of them does. */
  judge(place: Place): 'admitted' | 'rationed' | 'refused' {
    let admission: 'admitted' | 'rationed' = 'admitted';
    for (const gate of this.parts.gates) {
      const verdict = gate.admit(place.applicant);
      if (verdict === 'rationed') admission = verdict;
      else if (verdict !== 'admitted') {
        place.refuse(this.refusalFor(verdict));
        return 'refused';
      }
    }
    return admission;
  }

  private groupOf({ call, parent, purpose, isBackground, isInOutage }: Applicant): string {
    const { fingerprints } = this;
    const others = call.others!;
    const own = `${isInOutage} ${call.session && JSON.stringify(call.session)}`;
    // A reload may be of a call that must run the method itself, as one in a transaction must.
    if (purpose === 'reload' && !parent) return `${own} ${fingerprints.identityOf(others)}`;
    let text = this.argumentTexts.get(others);
    if (text === undefined) {
      const owners = [call.target, call.self ?? call.target].map((o) => fingerprints.identityOf(o));
      const args = others.args.slice(0, argumentCount(others.args));
      text = `${owners.join()} ${fingerprints.of(call.scope)} ${fingerprints.of(args)}`;
      this.argumentTexts.set(others, text);
    }
    return `${own} ${parent ? fingerprints.identityOf(parent) : isBackground} ${text}`;
  }

  refusalFor(reason: Reason): Refusal {
    return ({ call }) => {
      this.parts.telemetry.refused(call, reason);
      return new CacheLoadRefusedError(call.key, reason);
    };
  }
}

type Refusal = NonNullable<LoadResult['refusal']>;

const NOT_RUN = { status: 'failure', error: undefined, duration: 0, hasChangedKey: false } as const;

/** One key's part in a run. When it is `ready`, its flight must `load` or `leave`. */
export class Place {
  state: 'new' | 'delayed' | 'ready' | 'refused' | 'loading' | 'left' = 'new';
  /** Whether it still waits for a slot. */
  isQueued = true;
  wasDelayed = false;
  /** Whether its run got a slot. */
  wasServed = false;
  refusal: Refusal | undefined;
  booking: Booking | undefined;
  resolve: ((result: LoadResult) => void) | undefined;

  constructor(
    readonly applicant: Applicant,
    private readonly onChange: () => void,
  ) {}

  become(state: 'delayed' | 'ready' | 'refused'): void {
    this.state = state;
    this.isQueued = state === 'delayed';
    this.wasDelayed ||= state === 'delayed';
    this.wasServed ||= state === 'ready';
    this.onChange();
  }

  refuse(refusal: Refusal): void {
    this.refusal = refusal;
    this.become('refused');
  }

  /** Never rejects. */
  load(): Promise<LoadResult> {
    this.state = 'loading';
    return new Promise((resolve) => {
      this.resolve = resolve;
      this.booking!.decided();
    });
  }

  /** Does nothing once it loads. */
  leave(): void {
    if (this.state === 'loading' || this.state === 'left') return;
    this.state = 'left';
    this.isQueued = false;
    this.booking?.decided();
  }
}

/** The places of one run, from their request for a slot until they have their results. */
class Booking implements SlotRequest {
  /** How many of its places have neither begun to load nor left. */
  size = 0;
  readonly scope: string | null;
  readonly isInOutage: boolean | undefined;
  private places: Place[] = [];
  private slot: Slot | undefined;

  constructor(
    private readonly origin: Origin,
    private readonly first: Applicant,
    readonly priority: SlotRequest['priority'],
    readonly isReturning: boolean,
    private readonly group: string | undefined,
  ) {
    this.scope = first.call.scope;
    this.isInOutage = first.isInOutage;
  }

  add(place: Place): Place {
    place.booking = this;
    this.places.push(place);
    this.size++;
    return place;
  }

  enqueue(): void {
    const { call, parent } = this.first;
    // A nested load runs on its parent's slot, so even one slot cannot deadlock.
    if (parent?.slot.users) {
      parent.slot.users++;
      return this.granted(parent.slot);
    }
    // A filter must neither queue behind the flood that it would stop, nor hold up callers.
    if (call.target.isFilter) return this.granted({ users: 1, giveBack() {} });
    if (this.group !== undefined) this.origin.queued.add(this.group, this);
    this.origin.parts.slots.request(this);
  }

  /** Another caller wants one of its keys, so the request is as new as that call. */
  renew(): void {
    this.origin.parts.slots.queueOf(this).renew(this);
  }

  /** The gates are asked again: a breaker may have opened while it queued. */
  granted(slot: Slot): void {
    this.slot = slot;
    if (this.group !== undefined) this.fill(this.group, this.first.call.target.batch!.size);
    for (const place of this.places) {
      if (place.isQueued && this.origin.judge(place) !== 'refused') place.become('ready');
    }
  }

  delayed(): void {
    for (const place of this.places) if (place.isQueued) place.become('delayed');
  }

  dropped(): void {
    const refusal: Refusal = ({ call, isBackground }) => {
      const error = new CacheWaitTimeoutError(call.key, 'The queue for load slots is full.');
      this.origin.parts.telemetry.error(isBackground ? 'refresh' : 'wait', error, call);
      return error;
    };
    for (const place of this.places) if (place.isQueued) place.refuse(refusal);
  }

  /** The method runs when each place has either won its key or left. */
  decided(): void {
    if (--this.size > 0) return;
    const { origin, group, slot } = this;
    if (group !== undefined) origin.queued.delete(group, this);
    if (!slot) return origin.parts.slots.withdraw(this);
    const places = this.places.filter(({ state }) => state === 'loading');
    if (places.length > 0) void this.run(places, slot);
    else if (--slot.users === 0) slot.giveBack(false);
  }

  private async run(places: Place[], slot: Slot): Promise<void> {
    const { parts } = this.origin;
    const applicants = places.map(({ applicant }) => applicant);
    const run = new Run(parts, this.first, applicants, slot);
    const reports: Report[] = [];
    let refusal: Refusal | undefined;
    for (const gate of parts.gates) {
      const verdict = refusal ? undefined : gate.begin(run.calls);
      // A breaker opened, or another run became its trial, while this one claimed its keys.
      if (typeof verdict === 'string') refusal = this.origin.refusalFor(verdict);
      else if (verdict) reports.push(verdict);
    }
    const results: LoadResult[] = refusal
      ? places.map(() => ({ ...NOT_RUN, refusal }))
      : await (run.calls[0]!.target.batch
          ? new MergedLoad(run).run(applicants)
          : run.attempt(applicants));
    for (const report of reports) report(results);
    if (--slot.users === 0) slot.giveBack(true);
    for (let at = 0; at < places.length; at++) places[at]!.resolve!(results[at]!);
  }

  /** Takes ids from the batches that still queue, so that many calls for one id are few queries. */
  private fill(group: string, size: number): void {
    const { queued, parts } = this.origin;
    queued.delete(group, this);
    if (this.size >= size) return;
    const isNewestFirst = parts.slots.queueOf(this).isOverloaded(this.scope);
    for (const other of isNewestFirst ? [...queued.get(group)].reverse() : queued.get(group)) {
      const places = other.places.filter(({ isQueued }) => isQueued);
      const taken = places.splice(0, size - this.size);
      other.places = places;
      for (const place of taken) {
        this.add(place);
        other.decided();
      }
      if (this.size >= size) return;
    }
  }
}
