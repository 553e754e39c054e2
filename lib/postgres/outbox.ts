import type { Cancel, Runtime } from '../runtime/runtime.js';
import { CacheUnavailableError } from '../errors.js';
import { isObject } from '../runtime/objects.js';
import type { Store } from '../store/store.interface.js';
import { describe } from '../telemetry/quiet-logger.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import { FINGERPRINT } from './catalog.js';
import type { Database } from './database.js';
import { DATABASE, namesOf, type TableChanges } from './names.js';
import { LATEST, parseProgress, type Progress } from './progress.js';
import { SCHEMA_VERSION } from './schema.js';
import { literal } from './sql-text.js';

const POLL_EVERY = 100;
const CHECK_SCHEMA_EVERY = 400;
const TAKE_OVER_AFTER = 500;
const ONE_TAKEOVER_EVERY = 250;
const NOTE_EVICTED_AFTER = 25;
const KEEP_PROGRESS_FOR = 86_400_000;

interface Changes {
  readonly version: number;
  readonly era: string;
  readonly snapshot: string;
  readonly isComplete: boolean | null;
  readonly tables: readonly TableChanges[];
}

interface Parts {
  readonly database: Database;
  readonly store: Store;
  readonly validity: ValidityFace;
  readonly runtime: Runtime;
  readonly telemetry: Telemetry;
}

const FIXES: Record<string, string | undefined> = {
  '3F000': 'Run the SQL of `cache-guard sql` in a migration.',
  '42883': 'Run the SQL of `cache-guard sql` in a migration.',
  '42P01': 'Run the SQL of `cache-guard sql` in a migration.',
  '42501': "Run `GRANT USAGE ON SCHEMA cache_guard TO` the application's role.",
};

/**
 * Evicts what the outbox lists. A step evicts first and then moves the fleet's cursor, so any
 * process may take one at any time. The last to do so goes on as the leader, to save the others
 * the work.
 */
export class Outbox {
  /** On the fleet's clock. All that was committed before this time has been evicted. */
  private followedUntil = -Infinity;
  private readonly record: string;
  private latestRecord = '';
  private readonly process: string;
  private fleet: string | undefined;
  private evicted: string[] = [];
  private steps: Promise<void> = Promise.resolve();
  private catchingUp: Promise<void> | undefined;
  private schemaCheckedAt = -Infinity;
  private cancel: Cancel | undefined;
  private isOpen = false;
  private isClosed = false;

  constructor(private readonly parts: Parts) {
    this.process = parts.runtime.randomId();
    this.record = `${LATEST}:${parts.database.id}`;
  }

  /** The age of the oldest write that may not be evicted yet. */
  get lag(): number {
    return this.ageOf(this.followedUntil);
  }

  async open(): Promise<void> {
    this.isOpen = true;
    await this.catchUp();
    this.schedule();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.cancel?.();
    await this.steps;
  }

  /** Evicts all that has been committed by now, changes of schema too. Never rejects. */
  catchUp(): Promise<void> {
    // An ORM may run its migrations first. `open` then catches up with them all.
    if (!this.isOpen) return this.steps;
    return (this.catchingUp ??= this.enqueue(() => {
      this.catchingUp = undefined;
      return this.step(true);
    }));
  }

  /** Spares the entries that were loaded since a writer's own eviction from a second one. */
  noteEvicted(marks: Iterable<string>): void {
    const { runtime, database } = this.parts;
    if (this.evicted.length === 0) {
      runtime.after(NOTE_EVICTED_AFTER, () => {
        const list = this.evicted.splice(0).map(literal).join();
        if (!this.fleet || this.isClosed) return;
        const sql = `SELECT cache_guard.note_evicted(${literal(this.fleet)}, ARRAY[${list}])`;
        database.json(sql).catch(() => {});
      });
    }
    for (const mark of marks) this.evicted.push(mark);
  }

  private schedule(): void {
    if (this.isClosed) return;
    this.cancel = this.parts.runtime.after(POLL_EVERY, () => {
      void this.enqueue(() => this.step(false)).then(() => this.schedule());
    });
  }

  private enqueue(step: () => Promise<void>): Promise<void> {
    const run = (): Promise<void> | undefined => (this.isClosed ? undefined : step());
    return (this.steps = this.steps.then(run).catch((error) => this.report(error)));
  }

  private async step(isUrgent: boolean): Promise<void> {
    const { store } = this.parts;
    const from = await store.record(this.record);
    const last = this.learn(from);
    const isLed = last && this.isLed(last);
    if (!isUrgent && !(isLed ? last.leader === this.process : await this.mayTakeOver())) return;
    const to = JSON.stringify(await this.advance(last, isUrgent));
    const [progress, latest] = await Promise.all([
      store.record(this.record, { from, to, keepFor: KEEP_PROGRESS_FOR }),
      store.record(LATEST, {
        from: this.latestRecord,
        to: this.record,
        keepFor: KEEP_PROGRESS_FOR,
      }),
    ]);
    this.learn(progress);
    this.latestRecord = latest;
  }

  private isLed({ next }: Progress): boolean {
    return this.ageOf(next.at) < TAKE_OVER_AFTER;
  }

  /** A slow database must not be polled by every process at once. */
  private async mayTakeOver(): Promise<boolean> {
    const turn = { from: '', to: this.parts.runtime.randomId(), keepFor: ONE_TAKEOVER_EVERY };
    return (await this.parts.store.record(`${this.record}:turn`, turn)) === turn.to;
  }

  /** After a failover the fleet's clock may be behind. A time in its future is no recent one. */
  private ageOf(time: number): number {
    return Math.abs(this.parts.store.now() - time);
  }

  private learn(record: string): Progress | undefined {
    const progress = parseProgress(record);
    this.fleet = progress?.fleet;
    if (progress) this.followedUntil = progress.done.at;
    return progress;
  }

  private async advance(last: Progress | undefined, isUrgent: boolean): Promise<Progress> {
    const { store, database, validity, runtime } = this.parts;
    const at = store.now();
    const fleet = last?.fleet ?? runtime.randomId();
    // The leader stays one step behind, which gives writers the time to note their own evictions.
    const upTo = last && !isUrgent && this.isLed(last) ? last.next : undefined;
    const checksSchema = !upTo || this.ageOf(this.schemaCheckedAt) >= CHECK_SCHEMA_EVERY;
    const snapshots = [last?.done, upTo].map((it) => (it ? literal(it.snapshot) : 'NULL')).join();
    const [changes, fingerprint] = await database.json<[Changes | null, string | null]>(
      `${checksSchema ? "SELECT cache_guard.prune('20 seconds');" : ''} SELECT json_build_array(` +
        `cache_guard.changes(${literal(fleet)}, ${snapshots}), ${checksSchema ? FINGERPRINT : 'NULL'})`,
    );
    if (changes?.version !== SCHEMA_VERSION) {
      if (changes)
        throw new Error(
          `Its schema cache_guard has version ${changes.version}, and this release needs ${SCHEMA_VERSION}.`,
        );
      // A crash has emptied the tables, and the next pruning starts them anew.
      if (!checksSchema) return this.advance(last, true);
      throw new Error('The table cache_guard.state is empty, and cannot be written.');
    }
    const schema = fingerprint ?? last?.schema ?? '';
    const isContinuous = last?.era === changes.era && changes.isComplete && last.schema === schema;
    const names = isContinuous ? [...namesOf(changes.tables)] : [DATABASE];
    if (names.length > 0) await validity.evict(names);
    if (checksSchema) this.schemaCheckedAt = at;
    const next = { snapshot: changes.snapshot, at };
    const done = (isContinuous && upTo) || next;
    return { fleet, leader: this.process, era: changes.era, schema, done, next };
  }

  private report(error: unknown): void {
    // An outage of Redis has a log line of its own.
    if (error instanceof CacheUnavailableError || this.isClosed) return;
    const code = String(isObject(error) && error.code);
    this.parts.telemetry.warn(`postgres ${code}`, () =>
      [
        `PostgreSQL cannot be followed: ${describe(error).replace(/\.?$/, '.')}`,
        'After `maxLag`, entries that depend on it are not served.',
        FIXES[code] ?? 'Check `postgres.url`, which must lead to the primary.',
      ].join(' '),
    );
  }
}
