import { CacheConfigError, CacheLoadRefusedError, CacheWaitTimeoutError } from '../errors.js';
import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Fingerprints, type Snapshot } from '../values/arguments.js';
import { argumentCount } from '../values/default-key.js';
import type { Call } from '../read/call.js';
import type { Admission, Gate, Reason, Report } from './gate.interface.js';
import type { Loader } from './loader.js';
import type { OutageLimit } from './outage-limit.js';
import { QueuedRuns } from './queued-runs.js';
import { type Applicant, type LoadResult, type Place, type Refusal, Run } from './run.js';
import { Slot, type Slots } from './slots.js';

/** All that stands between a flight and the user's method: gates, batches and slots. */
export class Origin {
  /** The runs of this tick that more ids may join. */
  private readonly openRuns = new Map<string, Run>();
  private readonly queuedRuns = new QueuedRuns();
  private readonly fingerprints = new Fingerprints();
  private readonly argumentTexts = new WeakMap<Snapshot, string>();

  constructor(
    private readonly slots: Slots,
    private readonly outageLimit: OutageLimit | undefined,
    private readonly loader: Loader,
    private readonly gates: readonly Gate[],
    private readonly context: CallContext,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {}

  /** The innermost run that the running code is inside. */
  enclosing(): Run | undefined {
    return this.context.isIdle ? undefined : this.context.find(Run);
  }

  /** A load that asked for its own key would wait for itself. A batch may load its ids one by one. */
  refuseReentry({ id, meter, target }: Call): void {
    if (this.context.isIdle || target.batch) return;
    if (!this.context.find(Run, (run) => run.ids.has(id) && !run.first.call.target.batch)) return;
    const fix = 'Call the uncached code, or give the two different keys.';
    throw new CacheConfigError(`${meter.method}: a load asked for its own key. ${fix}`);
  }

  /** Gives a key a place in a run. One that `isReturning` has had its wait in the queue. */
  join(applicant: Applicant, isReturning: boolean, onChange: () => void): Place {
    const { batch } = applicant.call.target;
    const admission = this.judge(applicant);
    if (admission !== 'admitted' && admission !== 'rationed') {
      const refused = new Run(applicant, this.start).add(applicant, onChange);
      refused.become('refused', this.refusalFor(admission));
      return refused;
    }
    // Unknown ids have runs of their own, so that no known id waits at the back with them.
    const group = batch
      ? `${admission} ${applicant.isInOutage} ${JSON.stringify(applicant.call.session)} ${this.groupOf(applicant)}`
      : '';
    const open = batch && this.openRuns.get(group);
    if (open && open.size > 0 && open.size < batch.size) return open.add(applicant, onChange);

    const run = new Run(applicant, this.start);
    const place = run.add(applicant, onChange);
    if (!batch) {
      this.enqueue(run, admission, isReturning);
      return place;
    }
    this.openRuns.set(group, run);
    this.runtime.soon(() => {
      if (this.openRuns.get(group) === run) this.openRuns.delete(group);
      if (run.size === 0) return;
      this.queuedRuns.add(run, group);
      this.enqueue(run, admission, isReturning);
    });
    return place;
  }

  private groupOf({ call, parent, purpose, isBackground }: Applicant): string {
    const { fingerprints } = this;
    const others = call.others!;
    // A reload may be of a call that must run the method itself, as one in a transaction must.
    if (purpose === 'reload' && !parent) return fingerprints.identityOf(others);
    let text = this.argumentTexts.get(others);
    if (text === undefined) {
      const owners = [call.target, call.self ?? call.target].map((o) => fingerprints.identityOf(o));
      const args = others.args.slice(0, argumentCount(others.args));
      text = `${owners.join()} ${fingerprints.of(call.scope)} ${fingerprints.of(args)}`;
      this.argumentTexts.set(others, text);
    }
    return parent || isBackground ? `${parent && fingerprints.identityOf(parent)} ${text}` : text;
  }

  private enqueue(run: Run, admission: Admission, isReturning: boolean): void {
    const { call, parent, isBackground, isInOutage } = run.first;
    // A nested load runs on its parent's slot, so even one slot cannot deadlock.
    const shared = parent?.slot?.share();
    if (shared) return this.admit(run, shared);
    // A filter must neither queue behind the flood that it would stop, nor hold up callers.
    if (call.target.isFilter) return this.admit(run, new Slot(() => {}));
    const priority = isBackground ? 'refresh' : admission === 'rationed' ? 'unknownId' : 'caller';
    run.ticket = ((isInOutage && this.outageLimit) || this.slots).request({
      priority,
      scope: call.scope,
      isReturning,
      granted: (slot) => this.admit(run, slot),
      delayed: () => run.tell('delayed'),
      dropped: () => run.tell('refused', this.byFullQueue),
    });
  }

  /** The gates are asked again: a breaker may have opened while the run queued. */
  private admit(run: Run, slot: Slot): void {
    const { target, scope } = run.first.call;
    if (target.batch) this.queuedRuns.fill(run, target.batch.size, this.slots.isOverloaded(scope));
    run.slot = slot;
    for (const place of run.queued) {
      const verdict = this.judge(place.applicant);
      if (verdict === 'admitted' || verdict === 'rationed') place.become('ready');
      else place.become('refused', this.refusalFor(verdict));
    }
  }

  private judge(applicant: Applicant): Admission | Reason {
    let admission: Admission = 'admitted';
    for (const gate of this.gates) {
      const verdict = gate.admit(applicant);
      if (verdict === 'rationed') admission = verdict;
      else if (verdict !== 'admitted') return verdict;
    }
    return admission;
  }

  private readonly start = (run: Run): void => {
    const calls = run.places.map(({ applicant }) => applicant.call);
    const finish = (results: LoadResult[]): void => {
      run.slot!.release();
      run.places.forEach((place, index) => place.resolve!(results[index]!));
    };
    const reports: Report[] = [];
    for (const gate of this.gates) {
      const verdict = gate.begin(calls);
      if (typeof verdict === 'function') reports.push(verdict);
      if (typeof verdict !== 'string') continue;
      // A breaker opened, or another run became its trial, while this one claimed its keys.
      const refusal = this.refusalFor(verdict);
      const result = { error: undefined, duration: 0, hasChangedKey: false, refusal };
      return finish(calls.map(() => ({ status: 'failure', ...result })));
    }
    void this.loader.run(run).then((results) => {
      for (const report of reports) report(results);
      finish(results);
    });
  };

  private refusalFor(reason: Reason): Refusal {
    return ({ call }) => {
      this.telemetry.refused(call, reason);
      return new CacheLoadRefusedError(call.key, reason);
    };
  }

  private readonly byFullQueue: Refusal = ({ call, isBackground }) => {
    const error = new CacheWaitTimeoutError(call.key, 'The queue for load slots is full.');
    this.telemetry.error(isBackground ? 'refresh' : 'wait', error, call);
    return error;
  };
}
