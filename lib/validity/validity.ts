import type { CallContext } from '../runtime/call-context.js';
import type { OpenTelemetry } from '../telemetry/open-telemetry.js';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { type FenceParts, Fences } from './fence.js';
import { Sources } from './sources.js';
import type { Follower, ValidityFace } from './validity.interface.js';

/** Evictions that are sent together. More would crowd out the reads that share the connection. */
const SET_SIZE = 1_000;

/** What the core is given: by Nest's container in an application, and by hand in the simulator. */
export interface Environment extends FenceParts {
  readonly context: CallContext;
  readonly serializer: EnvelopeSerializer;
  readonly otel: OpenTelemetry;
}

/** Knows the load that the running code is in, and the follower that adds to what it has read. */
export class Validity implements ValidityFace {
  follower: Follower | undefined;
  readonly fences: Fences;

  constructor(private readonly parts: Environment) {
    this.fences = new Fences(parts);
  }

  get sources(): Sources | undefined {
    return this.parts.context.find(Sources);
  }

  follow(follower: Follower): void {
    this.follower = follower;
  }

  /** Runs the library's own work, whose trips to Redis are no reads of the load around it. */
  aside<T>(work: () => Promise<T>): Promise<T> {
    return this.follower && this.sources ? this.follower.aside(work) : work();
  }

  evict(names: readonly string[]): Promise<void> {
    return inSets(names, (set) => this.parts.store.evict(set));
  }

  async stampOf(name: string, keepFor: number): Promise<string | undefined> {
    return (await this.fences.stamp([name], keepFor, 0)).get(name)?.stamp;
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
