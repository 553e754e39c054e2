import type { Scope } from '../options/scopes.js';
import { EvictionSet, type KeyOperation, type Operation } from './eviction-set.js';
import { type Environment, inSets, type Validity } from './validity.js';
import { Intents, Write } from './write.js';

type Report = (error: unknown) => void;

/** Sends evictions: at once, or when the write that they belong to has ended. */
export class Invalidator {
  private readonly intents: Intents;
  /** While it is 0, a hit does not look at its async context. */
  private transactions = 0;
  private readonly report: Report = (error) => this.parts.telemetry.error('evict', error);

  constructor(private readonly parts: Environment & { readonly validity: Validity }) {
    this.intents = new Intents(parts.store, parts.runtime, parts.settings.lease);
  }

  /** The innermost `aroundTransaction` that the running code is inside. */
  get transaction(): Write | undefined {
    if (this.transactions === 0) return undefined;
    return this.parts.context.find(Write, ({ isTransaction }) => isTransaction);
  }

  /** In a transaction they are sent again at its end, since until then others load the old row. */
  async now(evictions: EvictionSet): Promise<void> {
    void this.transaction?.add(evictions);
    this.parts.validity.follower?.afterTransaction(
      async () => void (await this.trySend(evictions)),
    );
    await this.parts.validity.aside(() => Promise.all(this.send(evictions)));
  }

  keys(operation: KeyOperation, keys: string[], scope: Scope): Promise<void> {
    return this.now(new EvictionSet().addKeys(operation, keys, scope));
  }

  tags(tags: string[]): Promise<void> {
    return this.now(new EvictionSet().addTags(tags));
  }

  clear(): Promise<void> {
    return this.now(Object.assign(new EvictionSet(), { clearsAll: true }));
  }

  /** A rollback evicts too: nothing here can tell it from a commit whose reply was lost. */
  async aroundTransaction<T>(work: () => T | PromiseLike<T>): Promise<T> {
    const write = new Write(true, this.intents, this.parts.settings);
    this.transactions++;
    try {
      return await this.parts.context.run([write], work);
    } finally {
      this.transactions--;
      await this.end(write, this.report);
    }
  }

  /** Runs a write, and evicts after it. One that throws evicts too, since it may have committed. */
  async aroundWrite<T>(
    evictions: EvictionSet,
    work: (write: Write) => T | PromiseLike<T>,
    report: Report,
  ): Promise<T> {
    const write = new Write(false, this.intents, this.parts.settings);
    try {
      return await this.parts.context.run([write], async () => {
        const recording = this.parts.validity.aside(() => write.add(evictions));
        if (write.intents.length > 0) await recording;
        return work(write);
      });
    } finally {
      await this.end(write, report);
    }
  }

  close(): Promise<void> {
    return this.intents.close();
  }

  /** Evicts when the enclosing transaction ends, or else when `deferEvict` says. Never rejects. */
  private async end(write: Write, report: Report): Promise<void> {
    if (write.evictions.isEmpty) return;
    const { transaction } = this;
    if (transaction) return transaction.takeOver(write);

    const evictLast = async (): Promise<void> => {
      if (await this.trySend(write.evictions, report)) this.intents.drop(write.intents);
      else this.intents.abandon(write.intents);
    };
    // The write may have gone through another connection than the open transaction's, and have
    // committed already. So the eviction is sent now as well.
    const evict = async (): Promise<void> => {
      const isInTransaction = this.parts.validity.follower?.afterTransaction(evictLast);
      await (isInTransaction ? this.trySend(write.evictions, report) : evictLast());
    };
    await this.defer(evict, report);
    // A hook may keep the eviction until its transaction commits, and after a rollback for ever.
    this.intents.abandonLater(write.intents);
  }

  private async defer(evict: () => Promise<void>, report: Report): Promise<void> {
    const { deferEvict } = this.parts.settings;
    try {
      if (deferEvict) return void (await deferEvict(evict));
    } catch (error) {
      // A hook that fails, as some do outside a transaction, must not cost the eviction.
      report(error);
    }
    await evict();
  }

  /** Resolves to whether all were sent. */
  private async trySend(evictions: EvictionSet, report = this.report): Promise<boolean> {
    const results = await this.parts.validity.aside(() => Promise.allSettled(this.send(evictions)));
    const failures = results.filter((result) => result.status === 'rejected');
    for (const { reason } of failures) report(reason);
    return failures.length === 0;
  }

  private send({ byOperation, clearsAll }: EvictionSet): Promise<void>[] {
    const sent = Array.from(byOperation, ([operation, names]) => this.sendNames(operation, names));
    return clearsAll ? [...sent, this.sendClear()] : sent;
  }

  private async sendNames(operation: Operation, names: Map<string, unknown>): Promise<void> {
    const action = operation === 'expire' ? operation : 'evict';
    await inSets([...names.keys()], (set) => this.parts.store.evict(set, action));
    const shown = [...names.values()].filter((text) => typeof text === 'string');
    const [keys, tags] = operation === 'evictTags' ? [[], shown] : [shown, []];
    this.parts.telemetry.evicted({ operation, keys, tags });
  }

  private async sendClear(): Promise<void> {
    await this.parts.store.clear();
    this.parts.telemetry.evicted({ operation: 'clear', keys: [], tags: [] });
  }
}
