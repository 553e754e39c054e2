import type { Policy } from '../options/policy.js';
import { isObject } from '../runtime/objects.js';
import type { Moment } from '../runtime/runtime.js';
import { Sources } from '../validity/sources.js';
import type { Catalog } from './catalog.js';
import { Dependencies } from './dependencies.js';
import { isClient } from './driver.js';
import type { LoadOfQueries, Query, RawRow } from './query.js';
import type { Reading } from './reading.js';
import type { Reads } from './reads.js';
import { CAUSES, queryRefusal, REASONS, refusal, Unfollowable } from './refusals.js';
import { ReturnedRows } from './returned-rows.js';
import { SessionCheck } from './session-check.js';
import { isRead, mayWrite } from './statement.js';
import { type Cause, type Causes, ELSEWHERE } from './turns.js';

/** Each name costs a hit one more stamp to read. Past these limits, tables are followed whole. */
const MAX_ROWS = 200;
const MAX_ROWS_OF_BATCH = 50;
const MAX_NAMES_BY_ROW = 600;
const MAX_WHOLE_TABLES = 20;
/** How long a result lasts that depends on the time. */
const CLOCK_TICK = 1_000;

/** One run of a followed method, and all that it has read. */
export class FollowedLoad implements LoadOfQueries {
  /** A row from an identity map or a DataLoader is kept alive there. The rest may be freed. */
  private readonly objects: WeakRef<object>[] = [];
  private readonly readings = new WeakMap<Query, Reading>();
  /** The objects that came in another's promise. */
  private readonly remembered = new WeakSet<object>();
  private readonly returned: (readonly RawRow[])[] = [];
  private readonly nested: Policy[] = [];
  /** The loads that have answered this one, until it ends. A chain of them would never be freed. */
  private readonly others = new Set<FollowedLoad>();
  /** Where its queries count: in `ofResult`, and after its end in a copy of that. */
  private sources: Sources;
  private firstReadAt: Moment = Infinity;
  private describedAt = 0;
  private hasReadElsewhere = false;
  private hasReadClock = false;

  constructor(
    private readonly ofResult: Sources,
    private readonly reads: Reads,
    private readonly catalog = reads.catalogFor(ofResult),
  ) {
    this.sources = ofResult;
    this.catalog.catch(() => {});
  }

  /**
   * Finds what a query will read, before it runs. Were a view described afterwards, it could have
   * been replaced in between, and no eviction would follow.
   */
  async prepare(query: Query): Promise<void> {
    this.noteRead();
    this.sources.subject.meter.costs.statements++;
    if (this.sources.isPrivate) return;
    try {
      await this.examine(query);
    } catch (error) {
      // What was not understood may depend on the session, so nobody else gets the result.
      const cause = error instanceof Unfollowable ? error.message : CAUSES.unchecked(error);
      this.sources.refuse(queryRefusal(query.text, cause), true);
    }
  }

  failed({ text }: Query): void {
    this.sources.refuse(queryRefusal(text, CAUSES.failed()));
  }

  succeeded(query: Query, rows: readonly RawRow[] | undefined): void {
    const reading = this.readings.get(query);
    try {
      if (reading && !this.sources.refusal) this.addRows(query, reading, rows);
    } catch (error) {
      // The driver calls this from its socket, where an exception would end the process.
      this.sources.refuse(queryRefusal(query.text, CAUSES.unchecked(error)));
    }
  }

  streaming(text: string): void {
    this.sources.refuse(queryRefusal(text, CAUSES.cursor()), true);
  }

  goOn(): this {
    if (this.sources !== this.ofResult) return this;
    this.sources = new Sources(this.ofResult.calls, this.ofResult.began);
    this.sources.inherit(this.ofResult);
    return this;
  }

  calls(policy: Policy): void {
    this.noteRead();
    this.nested.push(policy);
  }

  awaited(value: unknown, causes: Causes, isOwn: boolean): void {
    // A list may be a new one, of old rows.
    const object: unknown = Array.isArray(value) ? value[0] : value;
    // It was waiting for its pool, and not for whatever freed the connection.
    if (isClient(object)) return;
    if (isObject(object)) this.objects.push(new WeakRef(object));
    if (isObject(object) && !isOwn) this.remembered.add(object);
    for (const cause of causes) {
      if (cause === ELSEWHERE) this.hasReadElsewhere = true;
      // Any statement counts: a batch may give its answers after its COMMIT.
      else if (cause && cause.load !== this) this.answeredBy(cause);
    }
  }

  async complete(results: readonly unknown[]): Promise<void> {
    const sources = this.ofResult;
    const others = [...this.others];
    this.others.clear();
    this.countCosts();
    try {
      const catalog = await this.catalog;
      for (const other of others) if ((await other.catalog) !== catalog) sources.degrade();
      if (this.hasReadClock) sources.expireBy(this.reads.parts.store.now() + CLOCK_TICK);
      const isTagged = sources.hasCalledCacheTag || sources.calls.every((call) => call.isTagged);
      if (sources.refusal || isTagged) return;
      if (this.hasReadElsewhere) sources.refuse(refusal(REASONS.elsewhere()));
      else await this.checkForHiddenRows(results, catalog, others);
    } catch (error) {
      sources.refuse(refusal(REASONS.unchecked(error)));
    }
  }

  private async examine(query: Query): Promise<void> {
    const { text, effects, session } = query;
    const { transaction } = session;
    if (transaction && transaction.owner !== this) throw new Unfollowable(CAUSES.transaction());
    if (effects.some(mayWrite)) throw new Unfollowable(text ? CAUSES.write() : CAUSES.cursor());
    const shown = effects.flatMap((it) => (it.type === 'show' ? it.name : []));
    const settings = shown.filter((name) => !name.startsWith('server_version'));
    if (!effects.some((it) => isRead(it) || it.type === 'begin') && settings.length === 0) return;

    const catalog = await this.catalog;
    const check = await this.checkServer(query, catalog);
    if (settings.length > 0) {
      if (effects.length > 1) throw new Unfollowable(CAUSES.several());
      return check.checkSettings({
        settings: new Map([[settings[0]!.toLowerCase(), 'shows a setting']]),
      });
    }
    if (!effects.some(isRead)) return;

    const reading = await catalog.reading(text, await check.path());
    const { refusal: cause, isPrivate } = reading.needs;
    if (cause) this.sources.refuse(queryRefusal(text, cause), isPrivate);
    if (!isPrivate) await check.checkSettings(reading.needs);
    for (const { table } of reading.scans) this.reads.parts.outbox.noteReader(table.source);
    this.describedAt = catalog.answeredAt;
    this.readings.set(query, reading);
  }

  private async checkServer({ session }: Query, catalog: Catalog): Promise<SessionCheck> {
    const { subject } = this.sources;
    const { outbox } = this.reads.parts;
    const { era } = outbox;
    const check = new SessionCheck(session, subject, catalog, outbox);
    await check.checkServer().finally(() => {
      if (session.place?.kind !== 'another database') return;
      if (subject.scope !== null || subject.session) return;
      // A hit would give the followed database's result. A new era may mean that it has moved here.
      this.reads.bypasses.set(subject.policy, () => (outbox.era === era ? 'session' : undefined));
    });
    return check;
  }

  private addRows(query: Query, reading: Reading, rows: readonly RawRow[] | undefined): void {
    const { sources } = this;
    const { subject, names } = sources;
    const { values, session } = query;
    // Each entry of a batch depends on the rows of all.
    const most = sources.calls.length > 1 ? MAX_ROWS_OF_BATCH : MAX_ROWS;
    const room = Math.min(most, MAX_NAMES_BY_ROW - names.size);
    const dependencies = new Dependencies(reading, values, rows, room);
    sources.add(dependencies.names);
    if (rows && sources === this.ofResult) this.returned.push(rows);
    const { wholeTables } = subject.meter.costs;
    for (const [table, advice] of dependencies.wholeTables) {
      if (wholeTables.size < MAX_WHOLE_TABLES && !wholeTables.get(table))
        wholeTables.set(table, advice);
    }
    this.hasReadClock ||= reading.needs.readsClock(values);
    if (session.place?.replayed !== undefined) this.readReplica(session.place.replayed);
  }

  /** The load counts as begun when the primary was where the replica had got to before the query. */
  private readReplica(replayed: bigint): void {
    const time = this.reads.parts.outbox.primaryWasAt(replayed);
    // The replica may also lack a view that the primary has described.
    if (time === undefined || time < this.describedAt) this.sources.degrade();
    else this.sources.readAsOf(time);
  }

  /** Another load, or a query of none, has answered this one. */
  private answeredBy({ load, text }: Cause): void {
    const { sources } = this;
    const sessionOf = ({ subject }: Sources): string => JSON.stringify(subject.session);
    if (!(load instanceof FollowedLoad) || sessionOf(load.sources) !== sessionOf(sources)) {
      return sources.refuse(refusal(REASONS.outside(text)), true);
    }
    this.others.add(load);
    sources.inherit(load.sources);
    this.hasReadClock ||= load.hasReadClock;
    this.hasReadElsewhere ||= load.hasReadElsewhere;
    this.noteRead(load.firstReadAt);
  }

  /** An eviction between another load's read and the start of this one would go unnoticed. */
  private noteRead(at = this.reads.parts.runtime.moment()): void {
    const { sources } = this;
    this.firstReadAt = Math.min(this.firstReadAt, at);
    if (at > sources.began || sources.isDegraded) return;
    sources.degrade();
    this.reads.parts.telemetry.notStored(sources.subject.meter, `${REASONS.earlier()}.`);
  }

  /** Refuses a result that was built from a row which no query of the load has read. */
  private async checkForHiddenRows(
    results: readonly unknown[],
    catalog: Catalog,
    others: readonly FollowedLoad[],
  ): Promise<void> {
    const sources = this.ofResult;
    const { args, policy, target } = sources.subject;
    const hiddenRows = await catalog.hiddenRows();
    const given = hiddenRows.inArguments(args);
    // A default key holds all of a row that was given, so the method may use it.
    if (given[0] && target.keyPrefix === undefined) {
      this.reads.bypasses.set(policy, (it) => hiddenRows.inArguments(it)[0] && 'argument');
      return sources.refuse(refusal(REASONS.rowAsArgument(given[0])), true);
    }
    const awaited = this.objects.flatMap((reference) => reference.deref() ?? []);
    const rows = [this, ...others].flatMap((load) => load.returned);
    const returned = new ReturnedRows(rows, this.remembered);
    const unread = hiddenRows.unread(results, awaited, sources.names, returned, given);
    if (unread) sources.refuse(refusal(REASONS.unreadRow(unread)));
  }

  /** A hit of this method also spares what its nested calls would have sent. */
  private countCosts(): void {
    const { meters } = this.reads;
    const { meter, policy } = this.sources.subject;
    meters.set(policy, meter);
    meter.costs.followedLoads++;
    for (const inner of this.nested) {
      const costs = meters.get(inner)?.costs;
      if (costs) meter.costs.nested += (costs.statements + costs.nested) / costs.followedLoads;
    }
  }
}
