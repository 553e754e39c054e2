import type { Policy } from '../options/policy.js';
import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import { inSets } from './invalidator.js';
import { Sources, type Subject } from './sources.js';
import type { Stamps } from './stamps.js';
import type { Follower, ValidityFace } from './validity.interface.js';

// One rule says whether an entry is valid:
//
// 1. A name is whatever can be evicted: a tag, a key, leading arguments, a table or a row.
// 2. Each name has a random stamp in the store. An eviction deletes the stamp and notes the name in
//    a ledger, in one step (`Store.evict`).
// 3. A load collects the names of all that it reads (sources.ts). It gets a name's stamp only if it
//    began after that name's last eviction (fence.ts).
// 4. An entry lists its names with their stamps, and is valid while all of them stand (stamps.ts).
//
// An entry does not list its own key, as that eviction deletes the entry itself. Whatever the store
// loses, a stamp or a ledger, can only make an entry invalid.

/** Knows what each load reads, and lets a follower add to that. */
export class Validity implements ValidityFace {
  follower: Follower | undefined;

  constructor(
    private readonly store: Store,
    private readonly stamps: Stamps,
    private readonly context: CallContext,
    private readonly runtime: Runtime,
  ) {}

  get sources(): Sources | undefined {
    return this.context.isIdle ? undefined : this.context.find(Sources);
  }

  follow(follower: Follower): void {
    this.follower = follower;
  }

  /** Call it in the async context of the run's caller. */
  begin(subject: Subject): Sources {
    const isBackground = subject.isBackground || this.sources?.isBackground;
    return new Sources(subject, this.runtime.moment(), isBackground);
  }

  run(sources: Sources, method: () => unknown): unknown {
    return this.follower ? this.follower.run(sources, method) : method();
  }

  aside<T>(work: () => Promise<T>): Promise<T> {
    return this.follower && this.sources ? this.follower.aside(work) : work();
  }

  complete(sources: Sources, result?: unknown): void | Promise<void> {
    return this.follower?.complete(sources, result);
  }

  /** The names that an entry must have under a policy with these tags. */
  required(policy: Policy, tags: readonly string[]): readonly string[] {
    const name = this.follower?.requiredName(policy);
    return name === undefined ? tags : [...tags, name];
  }

  objectsTo(entry: { readonly names: ReadonlySet<string> }): boolean {
    return this.follower?.objectsTo(entry) === true;
  }

  catchUp(): Promise<void> | undefined {
    return this.follower?.catchUp();
  }

  evict(names: readonly string[]): Promise<void> {
    return inSets(names, (set) => this.store.evict(set));
  }

  stampOf(name: string, keepFor: number): Promise<string | undefined> {
    return this.stamps.current(name, keepFor);
  }
}
