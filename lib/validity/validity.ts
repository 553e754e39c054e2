import type { Policy } from '../options/policy.js';
import type { CallContext } from '../runtime/call-context.js';
import type { OpenTelemetry } from '../telemetry/open-telemetry.js';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { type FenceParts, Fences } from './fence.js';
import { Sources } from './sources.js';
import { Write } from './write.js';

// The rule of validity is in docs/architecture.md. A load collects names (sources.ts), and gets
// their stamps only if none was evicted since it began (fence.ts).

/** Evictions that are sent together. More would crowd out the reads that share the connection. */
const SET_SIZE = 1_000;

/** What the core is given: by Nest's container in an application, and by hand in the simulator. */
export interface Environment extends FenceParts {
  readonly context: CallContext;
  readonly serializer: EnvelopeSerializer;
  readonly otel: OpenTelemetry;
}

/**
 * Something outside the cache that entries are built from, and whose changes it follows. Its names
 * begin with `~`, a word of its own and a space.
 */
export interface Follower {
  /** Why the running code must call the method uncached, if it must. Every call asks. */
  reasonToBypass(
    policy: Policy,
    args: readonly unknown[],
  ): 'transaction' | 'session' | 'argument' | undefined;
  /**
   * Whether the running code is inside a transaction. If so, `work` runs when that ends, before
   * its owner hears of the commit. `work` must not reject.
   */
  afterTransaction(work: () => Promise<void>): boolean;

  /** Runs a method, and adds what it reads to the sources. `complete` always follows. */
  run(sources: Sources, method: () => unknown): unknown;
  /** The method has ended, and its results are not yet stored or shared. Never rejects. */
  complete(sources: Sources, results: readonly unknown[]): void | Promise<void>;
  /** Runs the library's own work inside a load. Its trips to Redis are no reads of that load. */
  aside<T>(work: () => Promise<T>): Promise<T>;

  /** A name that every entry has which was followed under this policy. One without it is a miss. */
  requiredName(policy: Policy): string | undefined;
  /** Whether an entry with these names may not be served now, though their stamps stand. */
  objectsTo(entry: { readonly names: ReadonlySet<string> }): boolean;
  /** A short wait after which it may object no more, if there is hope of that. Never rejects. */
  catchUp(): Promise<void> | undefined;
}

/** Knows the load and the transaction that the running code is in, and the follower. */
export class Validity {
  follower: Follower | undefined;
  /** How many `aroundTransaction`s run. While it is 0, a hit does not look at its async context. */
  transactions = 0;
  readonly fences: Fences;

  constructor(private readonly parts: Environment) {
    this.fences = new Fences(parts);
  }

  get sources(): Sources | undefined {
    return this.parts.context.find(Sources);
  }

  /** The innermost `aroundTransaction` that the running code is inside. */
  get transaction(): Write | undefined {
    if (this.transactions === 0) return undefined;
    return this.parts.context.find(Write, ({ isTransaction }) => isTransaction);
  }

  /** Runs the library's own work, whose trips to Redis are no reads of the load around it. */
  aside<T>(work: () => Promise<T>): Promise<T> {
    return this.follower && this.sources ? this.follower.aside(work) : work();
  }

  /** Rejects if Redis did not take it. It is then sent again when Redis is back. */
  evict(names: readonly string[]): Promise<void> {
    return inSets(names, (set) => this.parts.store.evict(set));
  }

  /** The name's stamp, which is made if there is none. Nothing if Redis cannot say. */
  async stampOf(name: string, keepFor: number): Promise<string | undefined> {
    return (await this.fences.stamp([name], keepFor)).get(name)?.stamp;
  }
}

/** Tries every set, so that each failure is replayed later, and then rejects with the first. */
export async function inSets<T>(
  items: readonly T[],
  send: (set: T[]) => Promise<unknown>,
): Promise<void> {
  let failure: PromiseRejectedResult | undefined;
  for (let start = 0; start < items.length; start += SET_SIZE) {
    const [result] = await Promise.allSettled([send(items.slice(start, start + SET_SIZE))]);
    if (result.status === 'rejected') failure ??= result;
  }
  if (failure) throw failure.reason;
}
