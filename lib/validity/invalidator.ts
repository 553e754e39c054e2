import { CacheUnavailableError } from '../errors.js';
import { resultTagsOf } from '../options/policy.js';
import type { Settings } from '../options/settings.js';
import { storeName } from '../runtime/store-name.js';
import type { Write } from '../store/store.interface.js';
import type { Call } from '../read/call.js';
import { kindOf } from '../flight/entry-builder.js';
import { EvictionSet, type KeyOperation } from './eviction-set.js';
import type { FlightParts } from '../flight/parts.js';
import type { Scope } from '../options/scopes.js';
import { withoutTokens } from './stamps.js';
import type { Transactions } from './transactions.js';

/** Evictions that are sent together. More would crowd out the reads that share the connection. */
const SET_SIZE = 1_000;

type Parts = Pick<FlightParts, 'store' | 'builder' | 'tagStore' | 'runtime' | 'telemetry'>;

type Report = (error: unknown) => void;

/**
 * The writes that overrule a load in flight. An eviction inside a transaction is sent again when
 * that ends, since until the commit other callers still load the old row.
 */
export class Invalidator {
  constructor(
    private readonly parts: Parts,
    private readonly settings: Settings,
    private readonly transactions: Transactions,
  ) {}

  async keys(operation: KeyOperation, keys: string[], scope: Scope): Promise<void> {
    const ids = keys.map((key) => storeName(key, scope));
    this.transactions.current?.addKeys(operation, keys, scope);
    await inSets(ids, (set) => this.parts.store[operation](set));
    if (keys.length > 0) this.parts.telemetry.evicted({ operation, keys, tags: [] });
  }

  async tags(tags: string[]): Promise<void> {
    const { store, telemetry } = this.parts;
    const names = tags.map((tag) => storeName(tag));
    this.transactions.current?.addTags(tags);
    await inSets(names, async (set) => {
      const [logged] = await Promise.allSettled([store.logTags(set)]);
      await store.evictTags(set);
      // Only `resultTags` needs the log, and its server may be away while the tags' are not.
      if (logged.status === 'rejected' && this.settings.usesResultTags) throw logged.reason;
    });
    if (tags.length > 0) telemetry.evicted({ operation: 'evictTags', keys: [], tags });
  }

  async clear(): Promise<void> {
    const deferred = this.transactions.current;
    if (deferred) deferred.clearsAll = true;
    await this.parts.store.clear();
    this.parts.telemetry.evicted({ operation: 'clear', keys: [], tags: [] });
  }

  /** A rollback evicts too: nothing here can tell it from a commit whose reply was lost. */
  async aroundTransaction<T>(work: () => T | PromiseLike<T>): Promise<T> {
    const deferred = new EvictionSet();
    try {
      return await this.transactions.run(deferred, work);
    } finally {
      const report: Report = (error) => this.parts.telemetry.error('evict', error);
      if (!deferred.isEmpty) await this.afterCommit(deferred, report);
    }
  }

  /** Evicts when the enclosing transaction ends, or else when `deferEvict` says. Never rejects. */
  async afterCommit(evictions: EvictionSet, report: Report): Promise<void> {
    const deferred = this.transactions.current;
    if (deferred) return deferred.addAll(evictions);
    const { deferEvict } = this.settings;
    const evict = (): Promise<void> => this.send(evictions, report);
    try {
      if (deferEvict) return void (await deferEvict(evict));
    } catch (error) {
      // A hook that fails, as some do outside a transaction, must not cost the eviction.
      report(error);
    }
    await evict();
  }

  /** Whatever goes wrong, the value that it was to replace does not stay. */
  async set(call: Call, value: unknown): Promise<void> {
    const { store } = this.parts;
    // An envelope's times are on the store's clock, which is known once it is open.
    await store.open();
    const write = await this.prepare(call, value).catch(async (error) => {
      await store.evict([call.id]);
      throw error;
    });
    await store.set(call.id, write);
  }

  private async send(evictions: EvictionSet, report: Report): Promise<void> {
    const sent = Array.from(evictions.keyGroups(), (group) => this.keys(...group));
    sent.push(this.tags([...evictions.tags]));
    if (evictions.clearsAll) sent.push(this.clear());
    await Promise.all(sent.map((eviction) => eviction.catch(report)));
  }

  private async prepare(call: Call, value: unknown): Promise<Write> {
    const { tagStore, builder, runtime, telemetry } = this.parts;
    const names = [...call.tags, ...resultTagsOf(call, value, withoutTokens(call.tags))];
    const tags = await tagStore.take(names, this.settings.lease);
    if (!tags) throw noTokens();
    const facts = { writeId: runtime.randomId(), tags, loadDuration: 0 };
    const { write, error } = builder.build(call, kindOf(value), value, facts);
    if (error !== undefined) {
      telemetry.error('encode', error, call);
      throw error as unknown;
    }
    if ((await tagStore.confirm(tags, write.keepFor)) === 'unreachable') throw noTokens();
    return write;
  }
}

function noTokens(): CacheUnavailableError {
  return new CacheUnavailableError("The tokens of the entry's tags could not be written.");
}

/** Tries every set, so that each failure is replayed later, and then rejects with the first. */
export async function inSets<T>(items: T[], send: (set: T[]) => Promise<unknown>): Promise<void> {
  let failure: PromiseRejectedResult | undefined;
  for (let start = 0; start < items.length; start += SET_SIZE) {
    const [result] = await Promise.allSettled([send(items.slice(start, start + SET_SIZE))]);
    if (result.status === 'rejected') failure ??= result;
  }
  if (failure) throw failure.reason;
}
