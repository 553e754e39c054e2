import { CacheUnavailableError } from '../errors.js';
import { isObject } from '../runtime/objects.js';
import type { Cancel } from '../runtime/runtime.js';
import type { PostgresStats } from '../telemetry/meter.js';
import { describe } from '../telemetry/quiet-logger.js';
import type { Database } from './database.js';
import type { Use } from './fingerprint.js';
import { ALL_SOURCES, DEFINITIONS, ROOT, tableName } from './names.js';
import { LATEST, parseProgress, type Progress, progressRecord } from './progress.js';
import { SCHEMA_VERSION } from './schema.js';
import { literal } from './sql-text.js';
import { ANNOUNCE_AFTER, Evictions, type Note, type Parts, Writes } from './writes.js';

const POLL_EVERY = 200;
const COMPARE_EVERY = 1_000;
const TAKE_OVER_AFTER = 600;
const ONE_TAKEOVER_EVERY = 250;
const REST_AFTER = 20_000;
const KEEP_PROGRESS_FOR = 86_400_000;
const MOST_POSITIONS = 100;
/** Entries that were stored under schema 1 have this source where others have `ALL_SOURCES`. */
const SCHEMA_1 = 'database';
const NEW_ERA = [DEFINITIONS, ALL_SOURCES, SCHEMA_1];

type Poll = Pick<Progress, 'era' | 'snapshot' | 'wal' | 'mark'> & {
  version: number;
  notes: Note[];
};

const MESSAGES = {
  behind: 'PostgreSQL was not followed for `maxLag`, so entries that depend on it are not served.',
  following: 'PostgreSQL is followed again.',
  reset: 'Every entry that depends on PostgreSQL was evicted, as ',
};
const RESETS = {
  server: 'the database was restarted, restored or replaced',
  redis: 'Redis lost the record of what was followed',
  definition: 'a definition has changed that any entry may rely on',
};
const MIGRATE = 'Run the SQL of `cache-guard sql` in a migration, also after an upgrade.';
const FIXES: Record<string, string | undefined> = {
  '3F000': MIGRATE,
  '42883': MIGRATE,
  '42P01': MIGRATE,
  '42501': "Run `GRANT USAGE ON SCHEMA cache_guard TO` the application's role.",
  '55P03': 'Another transaction has locked a table of cache_guard.',
};

/**
 * Evicts what the outbox lists. A step evicts first and then moves the fleet's cursor, so any
 * process may take one at any time. The last to do so goes on as the leader, to save the others
 * the work. A process that no call needs takes no steps, so an idle fleet sends nothing.
 */
export class Outbox {
  readonly evictions: Evictions;
  private state: 'new' | 'awake' | 'resting' | 'waking' | 'closed' = 'new';
  private progress: Progress | undefined;
  private owed: string[] = [];
  /** The primary's positions, each with the last time that it was seen there. The oldest is first. */
  private positions: { wal: bigint; at: number }[] = [];
  private readonly record: string;
  private latestRecord = '';
  private readonly process: string;
  private steps: Promise<void> = Promise.resolve();
  private catchingUp: Promise<void> | undefined;
  private cancel: Cancel | undefined;
  private isWanted = true;
  private wantedAt = 0;
  private readonly createdAt: number;
  private wasBehind: boolean | undefined;

  constructor(
    private readonly database: Database,
    private readonly maxLag: number,
    private readonly parts: Parts,
  ) {
    this.evictions = new Evictions(parts);
    this.createdAt = parts.runtime.now();
    this.process = parts.runtime.randomId();
    this.record = `${LATEST}:${SCHEMA_VERSION}:${database.id}`;
  }

  get era(): string | undefined {
    return this.progress?.era;
  }

  get isBehind(): boolean {
    return this.state !== 'awake' || !this.progress || this.ageOf(this.progress.at) > this.maxLag;
  }

  stats(): PostgresStats {
    const { progress, state, database, parts } = this;
    const resting = progress !== undefined && (state === 'resting' || state === 'waking');
    const lag = progress ? this.ageOf(progress.at) : parts.runtime.now() - this.createdAt;
    const following = resting || !this.isBehind;
    return {
      lag: resting ? 0 : Math.round(lag),
      following,
      resting,
      statements: database.statements,
    };
  }

  /** Whether an entry may have missed an eviction. */
  objectsTo(entry: { readonly names: ReadonlySet<string> }): boolean {
    if (this.isBehind) return entry.names.has(ROOT) || entry.names.has(tableName(SCHEMA_1));
    return this.owed.length > 0 && this.owed.some((name) => entry.names.has(name));
  }

  /** Catches up, and then follows until no call has wanted that for a while. */
  async open(): Promise<void> {
    this.state = 'waking';
    await this.catchUp();
    if (this.state === 'waking') this.state = 'awake';
    this.database.aside(() => this.schedule());
  }

  want(): void {
    this.isWanted = true;
    if (this.state === 'resting') void this.open();
  }

  async close(): Promise<void> {
    this.state = 'closed';
    this.cancel?.();
    await this.steps;
  }

  /** Evicts all that has been committed by now, changes of definitions too. Never rejects. */
  catchUp(): Promise<void> {
    // An ORM may run its migrations first. `open` then catches up with them all.
    if (this.state === 'new') return this.steps;
    return (this.catchingUp ??= this.enqueue(() => {
      this.catchingUp = undefined;
      return this.step(true);
    }));
  }

  /** From now on, a change to any of these definitions evicts `CATALOG`, and then its `evicts`. */
  async use(uses: readonly Use[]): Promise<void> {
    const rows = uses.map((it) => ({
      ...it,
      schema: it.schema ?? '',
      name: it.name ?? '',
      evicts: it.evicts ?? ALL_SOURCES,
    }));
    if (rows.length > 0) await this.database.call(`use(${literal(JSON.stringify(rows))})`);
  }

  /** Tells writers that the table's rows are worth naming one by one. */
  noteReader(source: string): void {
    this.database.aside(() => this.evictions.noteReader(source));
  }

  /** The last time, on the fleet's clock, at which the primary is known not to have passed `lsn`. */
  primaryWasAt(lsn: bigint): number | undefined {
    return this.positions.findLast(({ wal }) => wal <= lsn)?.at;
  }

  private get isIdle(): boolean {
    const now = this.parts.runtime.now();
    if (this.isWanted) [this.isWanted, this.wantedAt] = [false, now];
    return now - this.wantedAt > REST_AFTER;
  }

  private schedule(): void {
    if (this.state === 'closed') return;
    this.tellIfChanged();
    this.cancel = this.parts.runtime.after(POLL_EVERY, () => {
      const { isIdle } = this;
      void this.enqueue(() => this.step(false)).then(() => {
        if (isIdle && this.isIdle && this.state === 'awake') this.state = 'resting';
        else this.schedule();
      });
    });
  }

  private enqueue(step: () => Promise<void>): Promise<void> {
    const run = (): Promise<void> | undefined => (this.state === 'closed' ? undefined : step());
    return (this.steps = this.database.aside(() =>
      this.steps.then(run).catch((error) => this.report(error)),
    ));
  }

  private async step(isUrgent: boolean): Promise<void> {
    const { store } = this.parts;
    const from = await progressRecord(store, this.record);
    const last = this.learn(from);
    const isLed = last && !last.isResting && this.ageOf(last.at) < TAKE_OVER_AFTER;
    if (!isUrgent && !(isLed ? last.leader === this.process : await this.mayTakeOver())) return;
    const to = JSON.stringify(await this.advance(last, isUrgent));
    const keepFor = KEEP_PROGRESS_FOR;
    const latest = store.record(LATEST, { from: this.latestRecord, to: this.record, keepFor });
    // Only the command line reads it, and its shard may be dead.
    latest.then((record) => (this.latestRecord = record)).catch(() => {});
    this.learn(await progressRecord(store, this.record, { from, to, keepFor }));
  }

  /** A slow database must not be polled by every process at once. */
  private async mayTakeOver(): Promise<boolean> {
    const turn = { from: '', to: this.parts.runtime.randomId(), keepFor: ONE_TAKEOVER_EVERY };
    return (await progressRecord(this.parts.store, `${this.record}:turn`, turn)) === turn.to;
  }

  /** After a failover the fleet's clock may be behind. A time in its future is no recent one. */
  private ageOf(time: number): number {
    return Math.abs(this.parts.store.now() - time);
  }

  private learn(record: string): Progress | undefined {
    const progress = parseProgress(record);
    if (!progress) return undefined;
    const wal = BigInt(progress.wal);
    const earlier =
      progress.era === this.progress?.era ? this.positions.filter((it) => it.wal < wal) : [];
    this.positions = [...earlier.slice(-MOST_POSITIONS), { wal, at: progress.at }];
    this.owed = progress.owed.map(tableName);
    this.evictions.isByRow = true;
    this.progress = progress;
    this.tellIfChanged();
    return progress;
  }

  private async advance(last: Progress | undefined, isUrgent: boolean): Promise<Progress> {
    const { store, runtime } = this.parts;
    const at = store.now();
    // Many definitions take long to compare, so they take turns. A round ends within `maxLag`.
    const round = this.maxLag - TAKE_OVER_AFTER;
    const every = Math.min(COMPARE_EVERY, round);
    const isDue = !isUrgent && Math.floor(at / every) !== Math.floor((last?.at ?? 0) / every);
    const turn = (last?.turn ?? 0) + Number(isDue);
    const part = isUrgent
      ? '0'
      : isDue
        ? `${turn}, ${Math.min(Math.floor(round / every), 1_000)}`
        : 'NULL';
    const poll = `poll(${last ? literal(last.snapshot) : 'NULL'}, ${part})`;
    const { version, notes, ...position } = await this.database.call<Poll>(poll);
    if (version !== SCHEMA_VERSION) throw new Error(`cache_guard has another version, ${version}.`);
    const isContinuous = last?.era === position.era;
    const isOwed = ([mark]: Note): boolean =>
      isContinuous && mark !== last.mark && !this.evictions.done.has(mark);
    // A second eviction would cost the entries that were loaded since the writer's own.
    if (!isUrgent && notes.some(isOwed))
      await new Promise<void>((go) => runtime.after(2 * ANNOUNCE_AFTER, go));

    const writes = new Writes();
    for (const source of isContinuous ? last.owed : NEW_ERA) writes.add(['', source, null]);
    const fresh = notes.filter(isOwed);
    for (const note of fresh) writes.add(note);
    const owed = await this.evict(writes.tables);
    if (!isContinuous && this.progress) this.tell('reset', last ? RESETS.server : RESETS.redis);
    if (fresh.some(([, source]) => source === ALL_SOURCES)) this.tell('reset', RESETS.definition);
    return { ...position, leader: this.process, at, turn, owed, isResting: this.isIdle };
  }

  /** Definitions go first, or a load could take new stamps for an entry that it built on old ones. */
  private async evict(tables: Writes['tables']): Promise<string[]> {
    const missed = await this.evictions.evict(
      tables.delete(DEFINITIONS) ? [[DEFINITIONS, null]] : [],
    );
    const owed = await this.evictions.evict([...tables]);
    return missed.length > 0 ? [...missed, ...tables.keys()] : owed;
  }

  private tellIfChanged(): void {
    const { isBehind, wasBehind } = this;
    // Until it first follows, each failure has a log line of its own.
    if (this.state !== 'awake' || isBehind === (wasBehind ?? true)) return;
    this.wasBehind = isBehind;
    if (wasBehind !== undefined) this.tell(isBehind ? 'behind' : 'following');
  }

  private tell(state: keyof typeof MESSAGES, reason?: string): void {
    const { telemetry } = this.parts;
    telemetry.warn(`postgres ${state} ${reason}`, () => MESSAGES[state] + (reason ?? ''));
    telemetry.emit({ type: 'postgres', state, ...(reason && { reason }) });
  }

  private async report(error: unknown): Promise<void> {
    // An outage of Redis has a log line of its own.
    if (error instanceof CacheUnavailableError || this.state === 'closed') return;
    const code = String(isObject(error) && error.code);
    const fix = FIXES[code] ?? 'Check `postgres.url`, which must lead to the primary.';
    // With the triggers gone, not even this process's own writes would evict until `maxLag`.
    if (fix === MIGRATE && !this.isBehind)
      await this.evict(new Map(NEW_ERA.map((it) => [it, null])));
    const what = `PostgreSQL cannot be followed: ${describe(error).replace(/\.?$/, '.')}`;
    this.parts.telemetry.warn(
      `postgres ${code}`,
      () => `${what} After \`maxLag\`, entries that depend on it are not served. ${fix}`,
    );
  }
}
