import { EvictionSet, type Operation } from './eviction-set.js';
import { type Environment, inSets, type Validity } from './validity.js';
import { Intents, Write } from './write.js';

/** How long the intent of a write is renewed while `deferEvict` has not evicted. */
const LONGEST_DEFERRAL = 60_000;

type Report = (error: unknown) => void;

/** Sends evictions: at once, or when the write that they belong to has ended. */
export class Invalidator {
  private readonly intents: Intents;
  private readonly report: Report = (error) => this.parts.telemetry.error('evict', error);

  constructor(private readonly parts: Environment & { readonly validity: Validity }) {
    this.intents = new Intents(parts);
  }

  /** In a transaction they are sent again at its end, since until then others load the old row. */
  async now(collect: (evictions: EvictionSet) => unknown): Promise<void> {
    if (!this.parts.settings.enabled) return;
    const evictions = new EvictionSet();
    collect(evictions);
    void this.parts.validity.transaction?.add(evictions);
    this.parts.validity.follower?.afterTransaction(
      async () => void (await this.trySend(evictions)),
    );
    await this.parts.validity.aside(() => Promise.all(this.send(evictions)));
  }

  /**
   * Runs a write or a transaction, and evicts after it. It evicts even if `work` throws: nothing
   * here can tell a rollback from a commit whose reply was lost.
   */
  async around<T>(
    kind: 'write' | 'transaction',
    work: (write: Write) => T | PromiseLike<T>,
    report = this.report,
  ): Promise<T> {
    const { context, settings, validity } = this.parts;
    const write = new Write(kind === 'transaction', this.intents, settings);
    if (write.isTransaction) validity.transactions++;
    try {
      return await context.run([write], () => work(write));
    } finally {
      if (write.isTransaction) validity.transactions--;
      await this.end(write, report);
    }
  }

  close(): Promise<void> {
    return this.intents.close();
  }

  /** Evicts when the enclosing transaction ends, or else when `deferEvict` says. Never rejects. */
  private async end(write: Write, report: Report): Promise<void> {
    if (write.evictions.isEmpty) return;
    const { transaction } = this.parts.validity;
    if (transaction) return transaction.takeOver(write);

    // A hook may keep the eviction until its transaction commits, and after a rollback for ever.
    const abandon = (): void => this.intents.abandon(write.intents);
    const hasIntents = write.intents.length > 0;
    const cancel = hasIntents ? this.parts.runtime.after(LONGEST_DEFERRAL, abandon) : undefined;
    const evictLast = async (): Promise<void> => {
      cancel?.();
      if (await this.trySend(write.evictions, report)) this.intents.drop(write.intents);
      else abandon();
    };
    // The write may have gone through another connection than the open transaction's, and have
    // committed already. So the eviction is sent now as well.
    const evict = async (): Promise<void> => {
      const isInTransaction = this.parts.validity.follower?.afterTransaction(evictLast);
      await (isInTransaction ? this.trySend(write.evictions, report) : evictLast());
    };
    await this.defer(evict, report);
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
