import { kindOf } from '../../flight/entry-builder.js';
import type { Settings } from '../../options/settings.js';
import type { Gate, Report } from '../../origin/origin.js';
import type { Applicant } from '../../origin/run.js';
import type { Call } from '../../read/call.js';
import { idInName } from '../../runtime/store-name.js';
import type { Meter } from '../../telemetry/meter.js';
import { hashOf, LearntKeys, MAX_LEARNT } from './bloom-filter.js';
import { type Filter, type FilterParts, Filters, nameOf, NO_FILTER } from './filters.js';

const RATIONED =
  'refuses ids that are not in `knownIds`, as `unknownPerSecond` is used up. If they exist, check ' +
  'that `all` gives them, and that what creates a row evicts its key.';
const FORGOTTEN = `more than ${MAX_LEARNT} keys were evicted or found since its filter was built. Shorten \`knownIds.refreshEvery\`.`;

/** Once a method has given out this many whole rations in a second, a scope gets one id only. */
const WHOLE_RATIONS = 4;

interface Second {
  readonly endsAt: number;
  readonly byScope: Map<string | null, number>;
  total: number;
}

type Verdict = ReturnType<Gate['admit']>;

/** Rations the loads of ids that are not known to exist. It never says that a row is missing. */
export class KnownIds implements Gate {
  readonly option = 'knownIds';
  private readonly filters: Filters;
  private readonly learnt = new LearntKeys();
  private readonly seconds = new Map<Meter, Second>();
  /** A call that queues again is not judged again. */
  private readonly admitted = new WeakMap<Call, Verdict>();

  constructor(
    private readonly parts: FilterParts,
    settings: Pick<Settings, 'usesKnownIds'>,
  ) {
    const { store } = parts;
    this.filters = new Filters(parts);
    store.notices$.subscribe(({ type, name }) => {
      if (!settings.usesKnownIds) return;
      const id = type === 'evicted' && idInName(name);
      if (id) this.learnt.add(hashOf(id), store.now());
      // Every key was evicted, so any id may have a row now.
      else if (type === 'cleared') this.filters.clear();
    });
  }

  admit(applicant: Applicant): Verdict {
    const { call, purpose, parent } = applicant;
    if (purpose !== 'miss' || parent?.first.call.target.isFilter) return 'admitted';
    const earlier = this.admitted.get(call);
    const filter = earlier ? undefined : this.filterFor(applicant);
    if (!filter) return earlier ?? 'admitted';
    let verdict: Verdict = 'admitted';
    if (!this.isKnown(call, filter)) verdict = this.takeRation(call) ? 'rationed' : 'unknown-id';
    if (verdict === 'unknown-id') this.parts.telemetry.warnOf(call, RATIONED);
    this.admitted.set(call, verdict);
    return verdict;
  }

  /** An id for which the load finds a row is known from then on. */
  begin(): Report {
    return (results, calls) => {
      for (const [at, result] of results.entries()) {
        if (result.status === 'value' && kindOf(result.value) === 'value') this.learn(calls[at]!);
      }
    };
  }

  close(): void {
    this.filters.close();
  }

  private filterFor(applicant: Applicant): Filter | undefined {
    const filter = this.filters.forMiss(applicant);
    if (!filter || filter.began > this.learnt.forgottenUntil) return filter;
    this.parts.telemetry.warnOf(applicant.call, NO_FILTER, FORGOTTEN);
    return undefined;
  }

  /** An eviction names the whole key, which other arguments may be part of. */
  private isKnown(call: Call, { ids }: Filter): boolean {
    const name = nameOf(call, call.args[0]);
    const hash = hashOf(name);
    if (ids.has(hash) || this.learnt.has(hash)) return true;
    return name !== call.id && this.learnt.has(hashOf(call.id));
  }

  /** Whether an unknown id may load. Each scope has its own ration, which no other can use up. */
  private takeRation({ meter, policy, scope }: Call): boolean {
    const now = this.parts.runtime.now();
    let second = this.seconds.get(meter);
    if (!second || now >= second.endsAt) {
      this.seconds.set(meter, (second = { endsAt: now + 1_000, byScope: new Map(), total: 0 }));
    }
    const whole = policy.knownIds!.unknownPerSecond;
    const used = second.byScope.get(scope) ?? 0;
    if (used >= (second.total < whole * WHOLE_RATIONS ? whole : Math.min(whole, 1))) return false;
    second.byScope.set(scope, used + 1);
    second.total++;
    return true;
  }

  private learn(call: Call): void {
    const hash = hashOf(nameOf(call, call.args[0]));
    if (!this.filters.peek(call)?.ids.has(hash)) this.learnt.add(hash, this.parts.store.now());
  }
}
