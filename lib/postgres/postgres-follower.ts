import type { Policy } from '../options/policy.js';
import type { PostgresSettings } from '../options/postgres.js';
import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { Sources } from '../validity/sources.js';
import type { Follower, Objection, ValidityFace } from '../validity/validity.interface.js';
import { Awaited } from './awaited.js';
import { Catalogs } from './catalogs.js';
import { Database } from './database.js';
import { intercept } from './driver.js';
import { DATABASE, UNKNOWN } from './names.js';
import { Outbox } from './outbox.js';
import { OwnWrites } from './own-writes.js';
import { loadParser } from './parser.js';
import { Queries } from './queries.js';
import { Reads } from './reads.js';
import { REASONS, refusal } from './refusals.js';
import { WakeUps } from './wake-ups.js';

const LONGEST_CATCH_UP = 1_000;

interface Parts {
  readonly validity: ValidityFace;
  readonly context: CallContext;
  readonly store: Store;
  readonly runtime: Runtime;
  readonly telemetry: Telemetry;
}

/**
 * Ties entries to the rows that their loads read. `Reads` names what a query read. Triggers name
 * what a write changed, for `OwnWrites` to evict at once and for `Outbox` to evict soon after.
 */
export class PostgresFollower implements Follower {
  private readonly database: Database;
  private readonly outbox: Outbox;
  private readonly writes: OwnWrites;
  private readonly reads: Reads;
  private readonly wakeUps: WakeUps;
  private readonly awaited: Awaited;
  private readonly stopIntercepting: () => void;
  private readonly createdAt: number;
  private catchingUp: Promise<void> | undefined;
  private lastCatchUp = -Infinity;
  private closing: Promise<void> | undefined;

  constructor(
    private readonly settings: PostgresSettings,
    private readonly parts: Parts,
  ) {
    const { validity, runtime, telemetry } = parts;
    const database = (this.database = new Database(settings));
    this.outbox = new Outbox({ ...parts, database });
    const writes = (this.writes = new OwnWrites(validity, this.outbox, telemetry, runtime));
    const reads = (this.reads = new Reads(new Catalogs(validity, database), runtime));
    const wakeUps = (this.wakeUps = new WakeUps(validity, runtime));
    this.awaited = new Awaited(validity);
    this.stopIntercepting = intercept(
      settings.drivers,
      new Queries({ ...parts, reads, writes, wakeUps }),
    );
    this.createdAt = runtime.now();
    validity.follow(this);
    telemetry.postgres = () => ({ lag: this.lag, following: !this.isBehind });
  }

  /** The database may be down, or its migration may be yet to run. */
  async open(): Promise<void> {
    await Promise.all([loadParser(), this.outbox.open()]);
  }

  close(): Promise<void> {
    this.stopIntercepting();
    this.writes.close();
    return (this.closing ??= this.outbox.close().then(() => this.database.close()));
  }

  requiredName(policy: Policy): string | undefined {
    return policy.postgres ? DATABASE : undefined;
  }

  get mayObject(): boolean {
    return this.writes.hasOpen || this.isBehind;
  }

  objectionTo(names: readonly string[]): Objection | undefined {
    if (this.writes.touches(names)) return 'alone';
    return this.isBehind && names.includes(DATABASE) ? 'miss' : undefined;
  }

  /**
   * A process that was busy for `maxLag` is behind only because it has not looked, and must not load
   * all its keys for that. In a real outage, calls wait for this only once in each `maxLag`.
   */
  catchUp(): Promise<void> | undefined {
    const { runtime } = this.parts;
    if (!this.isBehind || runtime.now() - this.lastCatchUp < this.settings.maxLag) return undefined;
    return (this.catchingUp ??= new Promise<void>((resolve) => {
      const cancel = runtime.after(LONGEST_CATCH_UP, resolve);
      void this.outbox.catchUp().then(resolve).finally(cancel);
    }).then(() => {
      this.catchingUp = undefined;
      this.lastCatchUp = runtime.now();
    }));
  }

  begin(sources: Sources): void {
    if (sources.subject.policy.postgres) this.awaited.begin(sources);
  }

  async complete(sources: Sources, result?: unknown): Promise<void> {
    const awaited = this.awaited.end(sources);
    if (sources.subject.policy.postgres && !sources.refusal)
      await this.check(sources, result, awaited);
    if (sources.refusal) sources.add([UNKNOWN]);
    // The end of a load wakes others, such as the next that waits for a slot.
    await new Promise<void>((resolve) => this.wakeUps.apart(resolve));
  }

  private async check(sources: Sources, result: unknown, awaited: object[]): Promise<void> {
    if (!this.reads.hasRead(sources) && sources.cachedCalls === 0) {
      return sources.refuse(refusal(REASONS.nothingSeen()));
    }
    await this.reads
      .checkForHiddenRows(sources, result, awaited)
      .catch((error) => sources.refuse(refusal(REASONS.unchecked(error))));
  }

  private get isBehind(): boolean {
    return this.outbox.lag > this.settings.maxLag;
  }

  private get lag(): number {
    const { lag } = this.outbox;
    return Math.round(lag === Infinity ? this.parts.runtime.now() - this.createdAt : lag);
  }
}
