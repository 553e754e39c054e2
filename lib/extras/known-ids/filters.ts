import { LRUCache } from 'lru-cache';
import { completePolicy } from '../../options/policy.js';
import type { CallContext } from '../../runtime/call-context.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Store } from '../../store/store.interface.js';
import { describe } from '../../telemetry/quiet-logger.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import { Call, type Target } from '../../read/call.js';
import type { Applicant } from '../../origin/run.js';
import { BloomFilter } from './bloom-filter.js';
import { buildFilter, nameOf } from './filter-builder.js';

/** No user's key has such a name in the store: one that begins with `~` goes on with `[` or `#`. */
const RESERVED = '~known-ids';
const MAX_BYTES = 64 * 1024 * 1024;
const BYTES_BESIDE_FILTER = 1_000;
/** Builds take no load slot, so this bounds them when many scopes miss at once. */
const MAX_FETCHES = 4;
const BUILD_TIMEOUT = 120_000;
const RETRY_AFTER = 60_000;

export interface FilterParts {
  readonly runtime: Runtime;
  readonly context: CallContext;
  readonly store: Store;
  readonly telemetry: Telemetry;
  /** The read path. */
  answer(call: Call): Promise<unknown>;
}

export interface Filter {
  readonly ids: BloomFilter;
  /** When `all` was called, on the fleet's clock. */
  readonly began: number;
}

/** The cached value. A failure is cached too, or each process would run `all` to meet it. */
type Built = { readonly until: number } & (
  { readonly began: number; readonly bits: string } | { readonly problem: string }
);

interface Held {
  readonly filter?: Filter;
  /** When a miss fetches the next, on the fleet's clock. `Infinity` while one does. */
  dueAt: number;
}

/**
 * This process's copies of the filters, one for each method and scope. A miss that finds one due
 * sets off a cached call for the next, and the old one serves meanwhile. No call waits for one.
 */
export class Filters {
  private readonly held = new LRUCache<string, Held>({
    maxSize: MAX_BYTES,
    sizeCalculation: ({ filter }) => BYTES_BESIDE_FILTER + (filter?.ids.bytes.length ?? 0),
  });
  private fetches = 0;
  private closed = false;

  constructor(private readonly parts: FilterParts) {}

  /** Nothing while there is none. */
  peek(call: Call): Filter | undefined {
    return this.held.peek(idOf(call))?.filter;
  }

  /** The same for a miss, in whose async context the next is fetched if it is due. */
  forMiss({ call, context }: Applicant): Filter | undefined {
    const { store } = this.parts;
    const id = idOf(call);
    const held = this.held.get(id) ?? { dueAt: -Infinity };
    // Without Redis, every process would build its own.
    const isDue = store.now() >= held.dueAt && !(held.filter && store.isDegraded);
    if (isDue && this.fetches < MAX_FETCHES && !this.closed) {
      void context.runInAsyncScope(() => this.fetch(id, held, call));
    }
    return held.filter;
  }

  /** Those that are on their way are dropped too. */
  clear(): void {
    this.held.clear();
  }

  close(): void {
    this.closed = true;
  }

  private async fetch(id: string, held: Held, call: Call): Promise<void> {
    const { context, runtime, telemetry } = this.parts;
    held.dueAt = Infinity;
    this.held.set(id, held);
    this.fetches++;
    const own = new Call(this.targetOf(call), call.self, [], call.scope, runtime.moment());
    // It is no part of the load that the miss may have come from, and outlives it.
    const built = await context
      .run([this], () => this.parts.answer(Object.assign(own, { id })) as Promise<Built>, true)
      .catch((error) => this.failure(call, error));
    this.fetches--;
    if (this.closed || this.held.peek(id) !== held) return;

    if ('bits' in built) {
      const ids = new BloomFilter(Buffer.from(built.bits, 'base64'));
      this.held.set(id, { filter: { ids, began: built.began }, dueAt: built.until });
    } else {
      this.held.set(id, { dueAt: built.until });
      telemetry.noFilter(call.meter, `\`knownIds.all\` failed. ${built.problem}`);
    }
  }

  /** The module's `defaults` are for the application's values, so none of them applies. */
  private targetOf(call: Call): Target {
    const { store, telemetry } = this.parts;
    const method = `${call.meter.method}.knownIds`;
    const options = {
      ttl: (_self: unknown, [built]: readonly unknown[]) =>
        Math.max(1, Math.floor((built as Built).until - store.now())),
      jitter: 0,
      loadTimeout: Math.max(BUILD_TIMEOUT, call.policy.loadTimeout),
      waitTimeout: Infinity,
      immutable: true,
      // A filter that lacks an id gives no wrong answer, and each write would have it built again.
      postgres: false,
    };
    return {
      policy: completePolicy(options, { defaults: {}, lease: 0 }, method),
      meter: telemetry.meter(method),
      key: RESERVED,
      isFilter: true,
      load: (_self, _args, signal) => this.build(call, signal()),
    };
  }

  private async build(call: Call, signal: AbortSignal): Promise<Built> {
    const { runtime, store, telemetry } = this.parts;
    const pause = async (): Promise<void> => {
      await new Promise<void>((resolve) => runtime.soon(resolve));
      if (this.closed) throw new Error('The application has shut down.');
      signal.throwIfAborted();
    };
    await pause();
    const began = store.now();
    try {
      const { bytes } = await buildFilter(call, pause);
      const until = store.now() + call.policy.knownIds!.refreshEvery;
      return { began, until, bits: bytes.toString('base64') };
    } catch (error) {
      if (this.closed || signal.aborted) throw error;
      telemetry.error('load', error, telemetry.meter(`${call.meter.method}.knownIds`));
      return this.failure(call, error);
    }
  }

  private failure({ policy }: Call, error: unknown): Built {
    const delay = Math.min(RETRY_AFTER, policy.knownIds!.refreshEvery);
    return { problem: describe(error), until: this.parts.store.now() + delay };
  }
}

/** With a sample key in the name, scopes, instances and releases whose keys differ share no filter. */
function idOf(call: Call): string {
  return `${RESERVED} ${call.meter.method} ${nameOf(call, 0)}`;
}
