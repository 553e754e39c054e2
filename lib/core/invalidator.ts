import { Injectable } from '@nestjs/common';
import { Settings } from '../options/settings.js';
import { storeName } from '../store/store-name.js';
import { Store, type Write } from '../store/store.interface.js';
import { Telemetry } from '../telemetry/telemetry.js';
import type { Call } from './call.js';
import { keepTags, tokensFor } from './rebuild/fence.js';
import { Sealer } from './rebuild/sealer.js';
import type { Scope } from './scopes.js';

/** Evictions that are sent together. More would crowd out the reads that share the connection. */
const BATCH = 1_000;

/** The writes that overrule a load in flight. */
@Injectable()
export class Invalidator {
  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly sealer: Sealer,
    private readonly telemetry: Telemetry,
  ) {}

  async keys(operation: 'evict' | 'expire', keys: string[], scope: Scope): Promise<void> {
    await forAll(keys, (key) => this.store[operation](storeName(key, scope)));
    if (keys.length > 0) this.telemetry.evicted({ operation, keys, tags: [] });
  }

  async tags(tags: string[]): Promise<void> {
    await forAll(tags, (tag) => this.store.evictTag(storeName(tag)));
    if (tags.length > 0) this.telemetry.evicted({ operation: 'evictTags', keys: [], tags });
  }

  async clear(): Promise<void> {
    await this.store.clear();
    this.telemetry.evicted({ operation: 'clear', keys: [], tags: [] });
  }

  /** Whatever goes wrong, the value that it was to replace does not stay. */
  async set(call: Call, value: unknown): Promise<void> {
    // An envelope's times are on the store's clock, which is known once it is open.
    await this.store.open();
    const write = await this.prepare(call, value).catch(async (error) => {
      await this.store.evict(call.id);
      throw error;
    });
    await this.store.set(call.id, write);
  }

  private async prepare(call: Call, value: unknown): Promise<Write> {
    const tags = await tokensFor(this.store, call.tags, this.settings.lease);
    const sealed = this.sealer.sealValue(call, value, { tags, loadDuration: 0 });
    if ('error' in sealed) throw sealed.error;
    await keepTags(this.store, tags, sealed.write.keepFor);
    return sealed.write;
  }
}

/** Tries every one, so that each failure is owed, and then rejects with the first. */
async function forAll(names: string[], send: (name: string) => Promise<void>): Promise<void> {
  let failure: PromiseRejectedResult | undefined;
  for (let start = 0; start < names.length; start += BATCH) {
    const results = await Promise.allSettled(names.slice(start, start + BATCH).map(send));
    failure ??= results.find((result) => result.status === 'rejected');
  }
  if (failure) throw failure.reason;
}
