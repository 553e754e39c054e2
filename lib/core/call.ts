import { type Dynamic, evaluate } from '../options/parsers.js';
import type { Policy } from '../options/policy.js';
import type { Moment } from '../runtime/sequence.js';
import { storeName } from '../store/store-name.js';
import type { Meter } from '../telemetry/meter.js';
import type { Entry } from './entry.js';
import type { Shortcuts } from './read/shortcuts.js';

/** How many evictions may send a call round before it stops waiting for other processes. */
const PATIENCE = 2;

/** What is guarded: a decorated method, a route, or the function given to `getOrLoad`. */
export interface Target {
  readonly policy: Policy;
  readonly meter: Meter;
  readonly key: Dynamic<string>;
  /** Only where the arguments alone name the entry. */
  readonly shortcuts?: Shortcuts;
  load(self: unknown, args: readonly unknown[], signal: () => AbortSignal): unknown;
}

/** One call of a target, from its start to its answer. */
export class Call {
  readonly policy: Policy;
  readonly meter: Meter;
  readonly key: string;
  /** The name of its entry in the store: the key within its scope. */
  readonly id: string;
  readonly tags: readonly string[];

  /** Set when it first has to wait, on the monotonic clock. */
  waitsUntil: number | undefined;
  /** What answered it: an entry that was there, a load, or its fallback. */
  source: Entry | 'own-load' | 'shared-load' | 'fallback' | undefined;

  private evictions = 0;
  private doubtedLoad: string | undefined;

  constructor(
    readonly target: Target,
    readonly self: unknown,
    readonly args: readonly unknown[],
    readonly scope: string | null,
    readonly began: Moment,
  ) {
    this.policy = target.policy;
    this.meter = target.meter;
    this.key = evaluate(target.key, self, args);
    this.id = storeName(this.key, scope);
    this.tags = evaluate(target.policy.tags, self, args);
  }

  /** Whether it has stopped waiting for other processes, as their loads never reach it. */
  get isStarving(): boolean {
    return this.evictions >= PATIENCE;
  }

  starve(): void {
    this.evictions = PATIENCE;
  }

  /** The load with this token may have been evicted. */
  doubt(token: string): void {
    this.doubtedLoad = token;
  }

  /** A doubt is proved when another load holds the lock: one eviction's notice can come twice. */
  meet(holder: string): void {
    if (this.doubtedLoad && holder && this.doubtedLoad !== holder) this.evictions++;
    this.doubtedLoad = undefined;
  }
}
