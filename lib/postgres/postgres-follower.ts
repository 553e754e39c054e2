import { AsyncLocalStorage } from 'node:async_hooks';
import type { Policy } from '../options/policy.js';
import type { PostgresSettings } from '../options/postgres.js';
import type { OpenTelemetry } from '../telemetry/open-telemetry.js';
import type { Sources } from '../validity/sources.js';
import type { Follower } from '../validity/validity.js';
import { Database } from './database.js';
import { loadedDrivers } from './driver.js';
import { FollowedLoad } from './followed-load.js';
import { ROOT } from './names.js';
import { Outbox } from './outbox.js';
import { loadParser } from './parser.js';
import { Queries, type WriteListener } from './queries.js';
import { Reads } from './reads.js';
import type { Parts } from './writes.js';

const LONGEST_CATCH_UP = 1_000;
/** Calls that run uncached in one transaction for this long are logged. */
const LONG_TRANSACTION = 10_000;

/**
 * Ties entries to the rows that their loads read. `Reads` names what a query read. Triggers name
 * what a write changed, for `Evictions` to evict at once and for `Outbox` to evict soon after.
 */
export class PostgresFollower implements Follower {
  private readonly database: Database;
  private readonly outbox: Outbox;
  private readonly writes: WriteListener;
  private readonly reads: Reads;
  private readonly queries = Queries.ofProcess;
  private readonly loads = new WeakMap<Sources, FollowedLoad>();
  /** The next turn in which the loads of each session begin. */
  private readonly starts = new Map<string, Promise<void>>();
  private catchingUp: Promise<void> | undefined;
  private lastCatchUp = -Infinity;
  private closing: Promise<void> | undefined;

  constructor(
    private readonly settings: PostgresSettings,
    private readonly parts: Parts & { readonly otel: OpenTelemetry },
  ) {
    const { validity, telemetry, otel } = parts;
    const atBoot = AsyncLocalStorage.snapshot();
    const aside = <T>(work: () => T): T => atBoot(() => otel.untraced(work));
    const database = (this.database = new Database(settings, aside));
    const outbox = (this.outbox = new Outbox(database, settings.maxLag, parts));
    this.writes = {
      committed: (writes, isWhole) => outbox.evictions.committed(writes, isWhole),
      catchUp: () => this.catchUpBriefly(),
    };
    this.reads = new Reads({ ...parts, database, outbox });
    for (const driver of settings.driver) this.queries.watch(driver);
    this.queries.listeners.add(this.writes);
    validity.follower = this;
    telemetry.postgres = () => outbox.stats();
  }

  /** The database may be down, or its migration may be yet to run. */
  async open(): Promise<void> {
    for (const driver of loadedDrivers()) this.queries.watch(driver);
    await Promise.all([loadParser(), this.outbox.open()]);
  }

  close(): Promise<void> {
    this.queries.listeners.delete(this.writes);
    return (this.closing ??= this.outbox.close().then(() => this.database.close()));
  }

  requiredName(policy: Policy): string | undefined {
    return policy.postgres ? ROOT : undefined;
  }

  reasonToBypass(policy: Policy, args: readonly unknown[]): ReturnType<Follower['reasonToBypass']> {
    if (policy.postgres) this.outbox.want();
    const [transaction] = this.queries.turns.transactions ?? [];
    if (!transaction) {
      const reason = this.reads.bypasses.get(policy)?.(args);
      if (!reason) this.queries.turns.load?.calls(policy);
      return reason;
    }
    const now = this.parts.runtime.now();
    if (now - (transaction.firstCallAt ??= now) > LONG_TRANSACTION) {
      this.parts.telemetry.warn(
        'long transaction',
        () =>
          `Calls have run uncached inside one transaction for over ${LONG_TRANSACTION / 1_000} s. ` +
          'All code that runs after an awaited BEGIN is inside it, until it ends. End it sooner, ' +
          'or begin it in a function that nothing awaits.',
      );
    }
    return 'transaction';
  }

  afterTransaction(work: () => Promise<void>): boolean {
    const { transactions } = this.queries.turns;
    for (const { atEnd } of transactions ?? []) atEnd.push(work);
    return transactions !== undefined;
  }

  objectsTo(entry: { readonly names: ReadonlySet<string> }): boolean {
    return this.outbox.objectsTo(entry);
  }

  /**
   * A process that rested, or was busy for `maxLag`, is behind only because it has not looked, and
   * must not load all its keys for that. In a real outage, calls wait for this only now and then.
   */
  catchUp(): Promise<void> | undefined {
    const { runtime } = this.parts;
    const pause = Math.min(this.settings.maxLag, 10_000);
    if (!this.outbox.isBehind || runtime.now() - this.lastCatchUp < pause) return undefined;
    this.outbox.want();
    return (this.catchingUp ??= this.catchUpBriefly().then(() => {
      this.catchingUp = undefined;
      this.lastCatchUp = runtime.now();
    }));
  }

  run(sources: Sources, method: () => unknown): unknown {
    const load = sources.subject.policy.postgres
      ? new FollowedLoad(sources, this.reads)
      : undefined;
    if (load) this.loads.set(sources, load);
    const start = load && sources.subject.session && this.turnOf(sources.subject.session);
    // Some ORMs' queries start only when `then` is called, so that is done inside.
    return this.queries.turns.run(load, async () => {
      if (start) await start;
      return await method();
    });
  }

  complete(sources: Sources, results: readonly unknown[]): Promise<void> | undefined {
    const load = this.loads.get(sources);
    if (load) this.queries.turns.end(load);
    return load?.complete(results);
  }

  aside<T>(work: () => Promise<T>): Promise<T> {
    return this.queries.turns.aside(work);
  }

  /** Prisma sends the batches of one tick in the context of the first, which has only one session. */
  private turnOf(session: object): Promise<void> {
    const key = JSON.stringify(session);
    const { starts, queries } = this;
    const known = starts.get(key);
    if (known) return known;
    const begin = (resolve: () => void): void =>
      queries.turns.handOver(() => {
        starts.delete(key);
        resolve();
      });
    const start = queries.turns.run(undefined, () => new Promise<void>(begin));
    starts.set(key, start);
    return start;
  }

  /** The application must not wait long for a connection of the library's that hangs. */
  private catchUpBriefly(): Promise<void> {
    return new Promise((resolve) => {
      const cancel = this.parts.runtime.after(LONGEST_CATCH_UP, resolve);
      void this.outbox.catchUp().then(resolve).finally(cancel);
    });
  }
}
