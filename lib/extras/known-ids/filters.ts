import { LRUCache } from 'lru-cache';
import { CacheConfigError } from '../../errors.js';
import { evaluate } from '../../options/parsers.js';
import { completePolicy } from '../../options/policy.js';
import type { CallContext } from '../../runtime/call-context.js';
import { isObject } from '../../runtime/objects.js';
import type { Runtime } from '../../runtime/runtime.js';
import { storeName } from '../../runtime/store-name.js';
import type { Store } from '../../store/store.interface.js';
import { describe } from '../../telemetry/quiet-logger.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import { Call, type Target } from '../../read/call.js';
import type { Applicant } from '../../origin/run.js';
import { BloomFilter, hashOf } from './bloom-filter.js';

/** No user's key has such a name in the store: one that begins with `~` goes on with `[` or `#`. */
const RESERVED = '~known-ids';
export const NO_FILTER = 'takes every id for known';
const MAX_BYTES = 64 * 1024 * 1024;
const BYTES_BESIDE_FILTER = 1_000;
/** Builds take no load slot, so this bounds them when many scopes miss at once. */
const MAX_FETCHES = 4;
const BUILD_TIMEOUT = 120_000;
const RETRY_AFTER = 60_000;
const MAX_IDS = 5_000_000;
export const BITS = { perId: 14.4, least: 8_192 };
/** The ids that are handled between two turns of the event loop: a few milliseconds of work. */
const SLICE = 1_000;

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
      telemetry.warnOf(call, NO_FILTER, `\`knownIds.all\` failed. ${built.problem}`);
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

/**
 * The name under which a filter holds an id: that of its key with no other argument, so that one
 * filter serves every locale or page. Numbers go in as text, because a driver and a route often
 * disagree on that, and the default keys of `2` and `'2'` differ.
 */
export function nameOf({ target, self, scope }: Call, id: unknown): string {
  const plain = typeof id === 'number' || typeof id === 'bigint' ? String(id) : id;
  try {
    return storeName(evaluate(target.key, self, [plain]), scope);
  } catch {
    // The key needs the other arguments. Any name will do that is the same for the same id.
    return storeName(`id ${typeof plain === 'string' ? plain : textOf(plain)}`, scope);
  }
}

/** Runs the `all` of a call's method. `pause` lets other work run, and throws to end the build. */
async function buildFilter(call: Call, pause: () => Promise<void>): Promise<BloomFilter> {
  // The filter's size follows from the number of ids, so their hashes are collected first.
  const slices: Uint32Array[] = [];
  let count = 0;
  const all = await call.policy.knownIds!.all.call(call.self);
  if (Array.isArray(all)) checkCount(all.length);
  for await (const ids of inSlices(all)) {
    checkCount((count += ids.length));
    slices.push(hashesOf(call, ids));
    await pause();
  }

  const filter = BloomFilter.withBits(Math.max(BITS.least, count * BITS.perId));
  for (const hashes of slices) {
    for (let at = 0; at < hashes.length; at += 2) filter.add([hashes[at]!, hashes[at + 1]!]);
    await pause();
  }
  return filter;
}

function checkCount(count: number): void {
  if (count > MAX_IDS) throw new CacheConfigError(`It gave more than ${MAX_IDS} ids, the limit.`);
}

async function* inSlices(ids: unknown): AsyncGenerator<unknown[]> {
  const slice: unknown[] = [];
  if (isObject(ids) && Symbol.asyncIterator in ids) {
    for await (const id of ids as AsyncIterable<unknown>) {
      if (slice.push(id) === SLICE) yield slice.splice(0);
    }
  } else if (isObject(ids) && Symbol.iterator in ids) {
    for (const id of ids as Iterable<unknown>) {
      if (slice.push(id) === SLICE) yield slice.splice(0);
    }
  } else {
    throw new CacheConfigError('It must give an array or an async iterable of ids.');
  }
  yield slice;
}

function hashesOf(call: Call, ids: unknown[]): Uint32Array {
  const hashes = new Uint32Array(ids.length * 2);
  const takesObjects = isObject(call.args[0]);
  ids.forEach((id, index) => {
    // With rows or pages of ids in the filter, every real id would be unknown.
    if (id === undefined || (!takesObjects && isContainer(id))) {
      const what = id === undefined ? 'undefined' : 'an object or an array';
      throw new CacheConfigError(`It gave ${what} for an id. Give the ids alone, one by one.`);
    }
    hashes.set(hashOf(nameOf(call, id)), index * 2);
  });
  return hashes;
}

/** An `ObjectId` is none: it has a text of its own. */
function isContainer(id: unknown): boolean {
  return Array.isArray(id) || (isObject(id) && textOf(id) === '[object Object]');
}

function textOf(id: unknown): string {
  return isObject(id) && typeof id.toString !== 'function' ? '[object Object]' : String(id);
}
