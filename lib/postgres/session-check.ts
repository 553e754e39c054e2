import type { Subject } from '../validity/sources.js';
import type { Catalog } from './catalog.js';
import { type Path, SETTERS_QUESTION } from './descriptions.js';
import { ask } from './driver.js';
import type { Needs } from './needs.js';
import type { Outbox } from './outbox.js';
import { CAUSES, Unfollowable } from './refusals.js';
import type { Session } from './session.js';
import { schemasOf } from './session-settings.js';
import { literal } from './sql-text.js';

/** A method may ask this often, and then once for each hit and for each 20 of its statements. */
const FREE_QUESTIONS = 50;

/** Differs for a replica, for another database and after a restart. */
const SERVER = `pg_catalog.concat_ws(' ', pg_catalog.pg_is_in_recovery(), pg_catalog.encode(
  pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex'), pg_catalog.current_database())`;

/** A primary and its replicas agree in this. A former primary's replicas have another timeline. */
const HISTORY = `pg_catalog.concat_ws(' ', (pg_catalog.pg_control_system()).system_identifier,
  pg_catalog.current_database(), CASE WHEN pg_catalog.pg_is_in_recovery()
    THEN greatest((pg_catalog.pg_control_checkpoint()).timeline_id,
      (pg_catalog.pg_control_recovery()).min_recovery_end_timeline)
    ELSE pg_catalog.concat('x', pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()))::bit(32)::int END)`;

const HOME_QUESTION = `SELECT json_build_object('answer', json_build_object('server', ${SERVER},
  'role', current_user, 'search_path', (SELECT reset_val FROM pg_settings WHERE name = 'search_path')))`;
const HISTORY_QUESTION = `SELECT json_build_object('answer', ${HISTORY})`;

type SessionNeeds = Pick<Needs, 'settings'> &
  Partial<Pick<Needs, 'sources' | 'ambiguous' | 'mayUseZone'>>;

/** What the connections of `postgres.url` have. */
type Home = Record<'server' | 'role' | 'search_path', string>;

/** These are not asked for with `current_setting`. The name with a space is no real setting's. */
const TEMPORARY = 'temporary tables';
const EXPRESSIONS = new Map([
  ['role', 'current_user'],
  [
    TEMPORARY,
    `CASE WHEN pg_catalog.pg_my_temp_schema() <> 0 THEN pg_catalog.to_json(ARRAY(SELECT relname
      FROM pg_catalog.pg_class WHERE relnamespace = pg_catalog.pg_my_temp_schema()))::text END`,
  ],
]);
const OF_PATH = ['role', 'search_path', TEMPORARY];

/** Finds out where a load's query is about to run, and as whom. Each method throws `Unfollowable`. */
export class SessionCheck {
  constructor(
    private readonly session: Session,
    private readonly subject: Subject,
    private readonly catalog: Catalog,
    private readonly outbox: Outbox,
  ) {}

  /** Checks the server. This comes before a transaction, whose snapshot may be taken at once. */
  async checkServer(): Promise<void> {
    const { session, catalog } = this;
    const home = await catalog.answer<Home>(HOME_QUESTION);
    const isKnown = session.place?.home === home.server;
    if (!session.transaction && (!isKnown || this.mayHaveReplayedMore())) await this.locate(home);
    const isFollowed = session.place?.home === home.server && session.place.kind === 'followed';
    if (!isFollowed) throw new Unfollowable(CAUSES.server());
  }

  async path(): Promise<Path> {
    const { settings } = this.session;
    if (settings.hasCalled(await this.catalog.answer<string[]>(SETTERS_QUESTION)))
      settings.forget();
    const [role = '', text = '', temporary] = await this.valuesOf(OF_PATH);
    const schemas = schemasOf(text, role);
    return { role, text, schemas, temporary: JSON.parse(temporary || '[]') as string[] };
  }

  /**
   * Callers with one `session` share an entry, so the query must run with just those values. What
   * `session` leaves out must be as it is for `postgres.url`: for a custom setting, empty.
   */
  async checkSettings(needs: SessionNeeds): Promise<void> {
    const { policy, session: declared = {} } = this.subject;
    const isScoped = this.subject.scope !== null;
    const { sources, ambiguous, mayUseZone } = needs;
    const settings = new Map(needs.settings);
    const hasZones = 'timezone' in declared || (this.session.listener.zones.size > 1 && !isScoped);
    if (mayUseZone && hasZones)
      settings.set('timezone', 'computes with times, and connections differ in their zone');
    const names = [...settings.keys()];
    if (!policy.session) {
      const [name = '', why] = [...settings].at(-1) ?? [];
      if (why) throw new Unfollowable(CAUSES.noSession(why, name));
      if (ambiguous && !isScoped) throw new Unfollowable(CAUSES.ambiguous(ambiguous));
      return;
    }
    // A query that sets a new connection up reads no table, and comes before any SET.
    const ofPath = ['role', 'search_path'];
    if (ambiguous && !isScoped) names.push(...ofPath);
    else if (sources?.size) names.push(...ofPath.filter((name) => name in declared));

    const home = await this.catalog.answer<Home>(HOME_QUESTION);
    const values = await this.valuesOf(names);
    const spelt = (name: string, value: string): string =>
      name === 'search_path' ? schemasOf(value, '$user').join('\0') : value;
    for (const [at, name] of names.entries()) {
      const usual = name === 'role' || name === 'search_path' ? home[name] : '';
      const expected = (Object.hasOwn(declared, name) && declared[name]) || usual;
      if (spelt(name, values[at]!) !== spelt(name, expected)) {
        throw new Unfollowable(CAUSES.otherSession(name));
      }
    }
  }

  /** A replica's earlier position is always safe to use, but fewer loads are stored with it. */
  private mayHaveReplayedMore(): boolean {
    const { replayed } = this.session.place!;
    // It leaves most of the free questions to those without which a load is refused.
    if (replayed === undefined || !this.mayAsk(FREE_QUESTIONS / 4)) return false;
    return this.outbox.primaryWasAt(replayed) !== this.outbox.primaryWasAt(1n << 64n);
  }

  private async locate(home: Home): Promise<void> {
    const { session, catalog } = this;
    const position = `CASE WHEN pg_catalog.pg_is_in_recovery()
      THEN pg_catalog.pg_wal_lsn_diff(pg_catalog.pg_last_wal_replay_lsn(), '0/0') END`;
    const [server, lsn] = await this.ask(OF_PATH, [SERVER, position]);
    const before = session.place;
    const isSame = before?.server === server && before?.home === home.server;
    let kind = isSame ? before.kind : 'followed';
    if (!isSame && server !== home.server) {
      const [own] = await this.ask([], [HISTORY]);
      const ofHome = await catalog.answer<string>(HISTORY_QUESTION);
      const databaseOf = (history: string): string => history.replace(/\d+$/, '');
      if (databaseOf(own!) !== databaseOf(ofHome)) kind = 'another database';
      else if (own !== ofHome || !lsn) kind = 'another server';
    }
    const replayed = lsn ? BigInt(lsn) : undefined;
    session.place = { home: home.server, server: server!, kind, replayed };
  }

  private async valuesOf(names: readonly string[]): Promise<string[]> {
    const { settings } = this.session;
    if (names.some((name) => settings.get(name) === undefined)) await this.ask(names, []);
    return names.map((name) => settings.get(name)!);
  }

  /** Learns some settings and the declared ones, and gives the values of some more expressions. */
  private async ask(names: readonly string[], more: readonly string[]): Promise<(string | null)[]> {
    const { session, subject } = this;
    if (!this.mayAsk()) throw new Unfollowable(CAUSES.costly());
    subject.meter.costs.added++;
    const all = [...names, ...Object.keys(subject.session ?? {}).filter((it) => it.includes('.'))];
    const expressions = all.map(
      (name) => EXPRESSIONS.get(name) ?? `pg_catalog.current_setting(${literal(name)}, true)`,
    );
    const row = await ask(session.client, `SELECT ${[...expressions, ...more].join()}`);
    if (!session.transaction) session.settings.end('commit');
    all.forEach((name, at) => session.settings.learn(name, row[at] ?? ''));
    return row.slice(all.length);
  }

  private mayAsk(free = FREE_QUESTIONS): boolean {
    const { costs, counts } = this.subject.meter;
    return costs.added < free + counts.hits + costs.statements / 20;
  }
}
