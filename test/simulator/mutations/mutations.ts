import { EXTRAS_EDITS } from './extras.js';
import { STORE_EDITS, STORE_VALIDITY_EDITS } from './store.js';
import { VALIDITY_EDITS } from './validity.js';

/** Takes one mechanism out: in `lib/<file>`, the text `from` becomes `to`. */
export interface Mutation {
  readonly name: string;
  readonly file: string;
  readonly from: string;
  readonly to: string;
}

/** For each file and mechanism: the text that makes it work, and what replaces that (`false`). */
export type Edits = Record<string, Record<string, [from: string, to?: string]>>;

const EDITS: Edits = {
  'flight/load.ts': {
    'the rule for calls that join a load late': ['call.began < confirmed.moment', 'true'],
    "the check of a late call's tags": ['call.required.every(isChecked)', 'true'],
    'the ban on keeping a fenced result': [
      "telemetry.record('fenced', call);",
      'local.keep(call, built.entry!, this.parts.runtime.ask());',
    ],
    "the check of a waiter's version": ['call.policy.version !== policy.version'],
    "the retry after another caller's abort": ['if (this.wasAborted) {', 'if (false) {'],
    'the news of a failure': [', text: FAILED }', ' }'],
  },
  'flight/claimant.ts': {
    "the rule for another process's result": ['call.began >= cutoff'],
    'the rule for calls that join a read late': [
      'waiter.call.began < reading.asked.moment',
      'true',
    ],
    'the loads side by side after two failures': ['this.failures >= ENOUGH'],
    'the loads side by side of an unstored result': ["this.reading.found === 'pass' ||", ''],
  },
  'flight/flight.ts': {
    "the flight's clean-up": [
      'this.place?.leave();\n      flights.delete(id);',
      'flights.delete(id);',
    ],
    'the poll behind a notice': ['hasNewcomer(), claimant.retryIn)', 'hasNewcomer())'],
    'the last question to the breaker': [
      '!place.booking!.admits(place)',
      '!place.booking!.admits(place) && false',
    ],
    'one flight for each key': ['this.byId.get(id)', 'undefined'],
  },
  'flight/waiters.ts': {
    'the ban on waiting inside a batch': ['this.parent?.mayBlock(this.call.id) ?? false'],
  },
  'validity/fence.ts': {
    'the renewal of leases': ['this.held.add(fence);', ''],
    "the end of the watchdog's timer": ['fences.held.delete(this);', ';'],
    "the commit's check of tags": ["now !== stamp) return 'fenced'", "false) return 'fenced'"],
    'the check of a fence when a notice names it': ['void fence.check();', ';'],
    'the difference between an outage and an eviction': ["pair[1] !== ''", 'true'],
    "a hit's check of its stamps": ['now !== stamp) return name', 'false) return name'],
  },
  'read/reader.ts': {
    "a hit's check for missing tags": ['entry.has(call.required) &&', ''],
    "a hit's check of its version": ['!acceptsVersion(call.policy, entry.version)'],
  },
  'read/local-cache.ts': {
    'the check for an eviction during a read': [
      'validity.fences.recent.since(asked.moment, id, entry.stamps)',
    ],
    'the drop of an evicted key from memory': ["this.drop(idInName(name) ?? '');", ';'],
    'the drop of an evicted tag from memory': ['this.idsByName.get(name)', '[]'],
    "memoryTtl's limit": ['time + policy.memoryTtl', 'Infinity'],
    "outageTtl's limit": ['this.parts.runtime.now() < entry.keptSince!.time + outageTtl', 'true'],
  },
  'core/read-path.ts': {
    'a copy for each caller': [
      'return value.take(call.policy.immutable);',
      'return value.take(true);',
    ],
    softTimeout: ['stale && policy.softTimeout !== undefined'],
    signalOf: ['[onAbort(signal, abort)]', '[]'],
    'the second read before a stale value': [
      "latest.found === 'unknown' ? { ...latest, entry: stale } : latest",
      "{ ...latest, found: 'unknown', entry: stale }",
    ],
  },
  'origin/run.ts': {
    loadTimeout: ["resolve({ status: 'failure', error });", ''],
  },
  'origin/origin.ts': {
    'the slot that nested loads share': ['parent?.slot.users'],
    maxBatch: ['open.size < batch.size', 'true'],
  },
  'origin/slots.ts': {
    "the fleet's limit on loads": ['return grant?.granted;', 'return undefined;'],
    maxLoadsInOutage: [
      'const { maxConcurrentLoads, maxLoadsInOutage } = this.parts.settings;',
      'const { maxConcurrentLoads, maxLoadsInOutage } = Object.assign(this.parts.settings, { maxLoadsInOutage: undefined });',
    ],
  },
  'origin/slot-queue.ts': {
    'newest first in overload': ['this.isOverloaded ? this.newest : this.oldest', 'this.oldest'],
  },
};

function listOf(edits: Edits): Mutation[] {
  return Object.entries(edits).flatMap(([file, ofFile]) =>
    Object.entries(ofFile).map(([name, [from, to = 'false']]) => ({ name, file, from, to })),
  );
}

export const QUICK_MUTATIONS = [STORE_VALIDITY_EDITS, VALIDITY_EDITS].flatMap(listOf);
export const MUTATIONS = [
  ...QUICK_MUTATIONS,
  ...[STORE_EDITS, EDITS, EXTRAS_EDITS].flatMap(listOf),
];
