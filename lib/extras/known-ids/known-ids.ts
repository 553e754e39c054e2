import type { Settings } from '../../options/settings.js';
import type { Meter } from '../../telemetry/meter.js';
import type { Call } from '../../read/call.js';
import type { Applicant } from '../../origin/run.js';
import { hashOf } from './bloom-filter.js';
import { nameOf } from './filter-builder.js';
import { type Filter, type FilterParts, Filters } from './filters.js';
import { LearntKeys, MAX_LEARNT } from './learnt-keys.js';

const FORGOTTEN = `more than ${MAX_LEARNT} keys were evicted or found since its filter was built. Shorten \`knownIds.refreshEvery\`.`;

/** `rationed`: the id is unknown, and may be loaded behind all others. */
export type Admission = 'known' | 'rationed' | 'refused';

/** Rations the loads of ids that are not known to exist. It never says that a row is missing. */
export class KnownIds {
  private readonly filters: Filters;
  private readonly learnt = new LearntKeys();
  /** Each method's ration in the current second, for all its scopes. */
  private readonly rations = new Map<Meter, { endsAt: number; left: number }>();
  /** A call that queues again is not judged again. */
  private readonly admitted = new WeakMap<Call, Admission>();

  constructor(
    private readonly parts: FilterParts,
    settings: Pick<Settings, 'usesKnownIds'>,
  ) {
    const { store } = parts;
    this.filters = new Filters(parts);
    store.notices$.subscribe(({ type, name }) => {
      if (!settings.usesKnownIds) return;
      if (type === 'evicted') this.learnt.add(hashOf(name), store.now());
      // Every key was evicted, so any id may have a row now.
      else if (type === 'cleared') this.filters.clear();
    });
  }

  admit(applicant: Applicant): Admission {
    const { call, purpose, parent } = applicant;
    if (!call.policy.knownIds || purpose !== 'miss' || parent?.first.call.target.isFilter) {
      return 'known';
    }
    const earlier = this.admitted.get(call);
    const filter = earlier ? undefined : this.filterFor(applicant);
    if (!filter) return earlier ?? 'known';
    const admission = this.isKnown(call, filter) ? 'known' : this.ration(call);
    this.admitted.set(call, admission);
    return admission;
  }

  /** A load has found a row. */
  found(call: Call): void {
    const hash = hashOf(nameOf(call, call.args[0]));
    if (!this.filters.peek(call)?.ids.has(hash)) this.learnt.add(hash, this.parts.store.now());
  }

  close(): void {
    this.filters.close();
  }

  private filterFor(applicant: Applicant): Filter | undefined {
    const filter = this.filters.forMiss(applicant);
    if (!filter || filter.began > this.learnt.forgottenUntil) return filter;
    this.parts.telemetry.noFilter(applicant.call.meter, FORGOTTEN);
    return undefined;
  }

  /** An eviction names the whole key, which other arguments may be part of. */
  private isKnown(call: Call, { ids }: Filter): boolean {
    const name = nameOf(call, call.args[0]);
    const hash = hashOf(name);
    if (ids.has(hash) || this.learnt.has(hash)) return true;
    return name !== call.id && this.learnt.has(hashOf(call.id));
  }

  private ration({ meter, policy }: Call): Admission {
    const now = this.parts.runtime.now();
    let ration = this.rations.get(meter);
    if (!ration || now >= ration.endsAt) {
      ration = { endsAt: now + 1_000, left: policy.knownIds!.unknownPerSecond };
      this.rations.set(meter, ration);
    }
    return ration.left-- > 0 ? 'rationed' : 'refused';
  }
}
