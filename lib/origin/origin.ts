import { CacheConfigError, CacheLoadRefusedError, CacheWaitTimeoutError } from '../errors.js';
import type { Call } from '../read/call.js';
import type { Environment, Validity } from '../validity/validity.js';
import { Fingerprints, type Snapshot } from '../values/arguments.js';
import { argumentCount } from '../values/default-key.js';
import { MergedLoad } from './merged-load.js';
import { type Applicant, type LoadResult, Run } from './run.js';
import type { Slot, SlotRequest, Slots } from './slots.js';

/** Why a key may not be loaded. */
type Refusal = CacheLoadRefusedError['reason'] | 'full-queue';

/** Is told how a run ended: one result for each of its calls. */
export type Report = (results: readonly LoadResult[], calls: readonly Call[]) => void;

/** Something that may keep a load from the origin, such as a breaker. */
export interface Gate {
  /** It is asked only under a policy that has this option. */
  readonly option: 'breaker' | 'knownIds';
  /** Asked when a key queues, has a slot, and has its lock. One that is `rationed` goes last. */
  admit(applicant: Applicant): 'admitted' | 'rationed' | Refusal;
  /** The method is about to run. */
  begin(call: Call): Report;
}

interface Parts extends Environment {
  readonly validity: Validity;
  readonly slots: Slots;
  readonly gates: readonly Gate[];
}

/** All that stands between a flight and the user's method: gates, batches and slots. */
export class Origin {
  /** The latest batch of each group. More ids may join it until it has a slot. */
  readonly open = new Map<string, Booking>();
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
    const verdict = this.judge(place);
    if (verdict === 'refused') return place;
    const { call, isBackground } = applicant;
    const { batch } = call.target;
    const kind = isBackground ? 'refresh' : verdict === 'rationed' ? 'unknownId' : 'caller';
    const priority = isReturning && kind === 'caller' ? 'returning' : kind;
    const group = batch && `${kind} ${this.groupOf(applicant)}`;
    const open = batch && this.open.get(group!);
    if (open && open.size < batch.size && !(isReturning && open.isDelayed)) return open.add(place);

    const booking = new Booking(this, applicant, priority, group);
    booking.add(place);
    if (group === undefined) booking.enqueue();
    else this.parts.runtime.soon(() => booking.size > 0 && booking.enqueue());
    return place;
  }

  /** Asks the gates, and refuses the place if one of them does. */
  judge(place: Place): 'admitted' | 'rationed' | 'refused' {
    let admission: 'admitted' | 'rationed' = 'admitted';
    for (const gate of this.parts.gates) {
      const { applicant } = place;
      const verdict = applicant.call.policy[gate.option] ? gate.admit(applicant) : 'admitted';
      if (verdict === 'rationed') admission = verdict;
      else if (verdict !== 'admitted') return place.refuse(verdict);
    }
    return admission;
  }

  /** Each call that waited for a refused place gets an error of its own. */
  errorOf(refusal: Refusal, { call, purpose, isBackground }: Applicant): Error {
    const { telemetry } = this.parts;
    if (refusal !== 'full-queue') {
      if (purpose !== 'verify') telemetry.record('refused', call, { reason: refusal });
      return new CacheLoadRefusedError(call.key, refusal);
    }
    const error = new CacheWaitTimeoutError(call.key, 'The queue for load slots is full.');
    telemetry.error(isBackground ? 'refresh' : 'wait', error, call);
    return error;
  }

  /** What the calls of one run must have in common. */
  private groupOf({ call, parent, purpose, isInOutage }: Applicant): string {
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
    return `${own} ${parent?.began.moment} ${text}`;
  }
}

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
  onResult: ((result: LoadResult) => void) | undefined;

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

  refuse(refusal: Refusal): 'refused' {
    this.refusal = refusal;
    this.become('refused');
    return 'refused';
  }

  /** `onResult` is called in the async context of its applicant. */
  load(onResult: (result: LoadResult) => void): void {
    this.state = 'loading';
    this.onResult = onResult;
    this.booking!.decided();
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
  isDelayed = false;
  readonly scope: string | null;
  readonly isInOutage: boolean | undefined;
  private readonly places: Place[] = [];
  private readonly reports: Report[] = [];
  private slot: Slot | undefined;

  constructor(
    private readonly origin: Origin,
    private readonly first: Applicant,
    readonly priority: SlotRequest['priority'],
    private readonly group: string | undefined,
  ) {
    this.scope = first.call.scope;
    this.isInOutage = first.isInOutage;
    if (group !== undefined) origin.open.set(group, this);
  }

  add(place: Place): Place {
    place.booking = this;
    this.places.push(place);
    this.size++;
    if (!this.isDelayed) return place;
    place.become('delayed');
    this.renew();
    return place;
  }

  enqueue(): void {
    const { call, parent } = this.first;
    // A nested load runs on its parent's slot, so even one slot cannot deadlock.
    if (parent?.slot.users) {
      parent.slot.users++;
      return this.granted(parent.slot);
    }
    const { maxConcurrentLoads, maxLoadsInOutage } = this.origin.parts.settings;
    const hasLimit = (maxConcurrentLoads ?? maxLoadsInOutage) !== undefined;
    // A filter must neither queue behind the flood that it would stop, nor hold up callers.
    if (!hasLimit || call.target.isFilter) return this.granted({ users: 1 });
    this.origin.parts.slots.request(this);
  }

  /** Another caller wants one of its keys, so the request is as new as that call. */
  renew(): void {
    this.origin.parts.slots.queueOf(this).renew(this);
  }

  granted(slot: Slot): void {
    this.slot = slot;
    this.close();
    for (const place of this.places) {
      if (place.isQueued && this.origin.judge(place) !== 'refused') place.become('ready');
    }
  }

  /** Whether a place that has won its key may still load. The gates let a run in with its first. */
  admits(place: Place): boolean {
    if (this.reports.length > 0) return true;
    if (this.origin.judge(place) === 'refused') return false;
    const { call } = place.applicant;
    for (const gate of this.origin.parts.gates) {
      if (call.policy[gate.option]) this.reports.push(gate.begin(call));
    }
    return true;
  }

  delayed(): void {
    this.isDelayed = true;
    for (const place of this.places) if (place.isQueued) place.become('delayed');
  }

  dropped(): void {
    this.close();
    for (const place of this.places) if (place.isQueued) place.refuse('full-queue');
  }

  /** The method runs when each place has either won its key or left. */
  decided(): void {
    if (--this.size > 0) return;
    this.close();
    if (this.slot) void this.run(this.slot);
    else this.origin.parts.slots.withdraw(this);
  }

  private async run(slot: Slot): Promise<void> {
    const places = this.places.splice(0).filter(({ state }) => state === 'loading');
    const applicants = places.map(({ applicant }) => applicant);
    const run = new Run(this.origin.parts, this.first, applicants, slot);
    let results: LoadResult[] = [];
    if (places.length > 0) {
      results = await (this.group ? new MergedLoad(run).run(applicants) : run.attempt(applicants));
    }
    for (const report of this.reports) report(results, run.calls);
    if (--slot.users === 0) slot.giveBack?.(places.length > 0);
    for (const [at, { applicant, onResult }] of places.entries()) {
      applicant.context.runInAsyncScope(onResult!, undefined, results[at]);
    }
  }

  /** No more ids may join. */
  private close(): void {
    const { open } = this.origin;
    if (this.group !== undefined && open.get(this.group) === this) open.delete(this.group);
  }
}
