import type { Moment, Runtime } from '../runtime/runtime.js';
import type { Sources } from '../validity/sources.js';
import { type Catalog, SERVER } from './catalog.js';
import type { Catalogs } from './catalogs.js';
import { dependenciesOf } from './dependencies.js';
import { ask, type Client, type Result } from './driver.js';
import { ROOT } from './names.js';
import { loadParser } from './parser.js';
import { type PlanNode, readPlan } from './plan.js';
import { CAUSES, queryRefusal, REASONS, refusal, Unfollowable } from './refusals.js';
import type { Session } from './session.js';
import { statementOf } from './statement.js';

/** A query of the application that has ended. */
export interface EndedQuery {
  readonly client: Client;
  readonly session: Session;
  readonly text: string;
  readonly values: unknown[] | undefined;
  /** Nothing if it failed. */
  readonly result: Result | Result[] | undefined;
  readonly wasInTransaction: boolean;
}

/** Each name costs a hit one more stamp to read. Past these limits, the table is followed. */
const MAX_ROWS = 200;
const MAX_ROWS_OF_BATCH = 50;
const READ = /^(?:\s|\(|--.*[\n\r]|\/\*(?:[^*]|\*(?!\/))*\*\/)*(?:select|with|values|table)\b/i;

/** Whether a text begins as a read does. Its plan tells the rest. */
export function looksLikeRead(text: string): boolean {
  return READ.test(text);
}

interface Load {
  readonly firstQueryAt: Moment;
  readonly catalog: Promise<Catalog>;
}

/** Adds what a load's queries read to its sources. */
export class Reads {
  private readonly loads = new WeakMap<Sources, Load>();

  constructor(
    private readonly catalogs: Catalogs,
    private readonly runtime: Runtime,
  ) {}

  /** Called before a load's query is sent. */
  begin(sources: Sources): Load {
    let load = this.loads.get(sources);
    if (!load) {
      const catalog = this.catalogs.forLoad(sources);
      catalog.catch(() => {});
      this.loads.set(sources, (load = { firstQueryAt: this.runtime.moment(), catalog }));
    }
    return load;
  }

  /** Refuses a result that was built from a row which no query of the load has read. */
  async checkForHiddenRows(sources: Sources, result: unknown, awaited: object[]): Promise<void> {
    const { args, hasDefaultKey } = sources.subject;
    const { hiddenRows } = await this.begin(sources).catalog;
    const given = hiddenRows.inArguments(args);
    // A default key holds all of a row that was given, so the method may use it.
    if (given[0] && !hasDefaultKey)
      return sources.refuse(refusal(REASONS.rowAsArgument(given[0].source)));
    const unread = hiddenRows.unread(result, awaited, sources.names, given);
    if (unread) sources.refuse(refusal(REASONS.unreadRow(unread.source)));
  }

  /** A query of one load has answered another, whose result may rest on all that the first read. */
  share(from: Sources, to: Sources): void {
    to.inherit(from);
    // An eviction between that query and the start of this load would go unnoticed.
    if (this.begin(from).firstQueryAt < to.began) to.degrade();
  }

  /** The query's connection must stay with its caller until this resolves. Never rejects. */
  async note(query: EndedQuery, sources: Sources): Promise<void> {
    try {
      await loadParser();
      sources.add(await this.namesOf(query, sources));
    } catch (error) {
      const cause = error instanceof Unfollowable ? error.message : CAUSES.unexplained(error);
      sources.refuse(queryRefusal(query.text, cause), query.wasInTransaction);
    }
  }

  private async namesOf(query: EndedQuery, sources: Sources): Promise<string[]> {
    const { client, session, text, values, result } = query;
    if (query.wasInTransaction) throw new Unfollowable(CAUSES.transaction());
    if (!result) throw new Unfollowable(CAUSES.failed());
    const isRead = looksLikeRead(text);
    if (!isRead && text && statementOf(text).isSetUp) return [];
    if (Array.isArray(result)) throw new Unfollowable(CAUSES.several());
    if (!isRead || result.command !== 'SELECT') throw new Unfollowable(CAUSES.write());
    if (sources.refusal) return [];

    const lookUp = (sql: string, given?: unknown[]): Promise<(string | null)[]> =>
      // It would run after that statement: perhaps in a transaction, or under other settings.
      session.otherStatements > 0 || session.transaction
        ? Promise.reject(new Unfollowable(CAUSES.crowded()))
        : ask(client, sql, given);
    const [[json], catalog] = await Promise.all([
      lookUp(`EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) ${text}`, values),
      this.begin(sources).catalog,
    ]);
    if (session.server !== catalog.server)
      session.server = String(await lookUp(`SELECT ${SERVER}`));
    if (session.server !== catalog.server) throw new Unfollowable(CAUSES.server());

    const [{ Plan: plan }] = JSON.parse(String(json)) as [{ Plan: PlanNode }];
    const reading = readPlan(query, plan, catalog);
    // A query of no table, such as an ORM's `SELECT version()`, does not show that reads are seen.
    if (!reading || (reading.scans.length === 0 && !/\bfrom\b/i.test(text))) return [];
    // Each entry of a batch depends on the rows of all.
    const room = sources.subject.size > 1 ? MAX_ROWS_OF_BATCH : MAX_ROWS - sources.names.size;
    for (const { table } of reading.scans) this.catalogs.outbox.noteReader(table.source);
    return [ROOT, ...(await dependenciesOf(reading, lookUp, room))];
  }
}
