import type { Catalog } from './catalog.js';
import { CAUSES, Unfollowable } from './refusals.js';
import type { Statement } from './statement.js';

/** Such as `today`, `[now,)` or `10:00 tomorrow UTC`. */
const RELATIVE_TIME = /^[^a-z]*(now|today|tomorrow|yesterday)\b[^a-z]*([a-z][\w/]*[^a-z]*)?$/i;
/** A plan's expressions are not SQL. The last two choices skip values and names. */
const PLANNED_CALL =
  /\b(\w+)\(|((?:"[^"]*")+)\(|\b(CURRENT_\w+|LOCALTIME\w*|(?:SESSION_)?USER)\b|'[^']*'|"[^"]*"/g;

interface Evidence {
  /** The query, and the views that it may use. */
  readonly written: readonly Statement[];
  readonly values: readonly unknown[];
  /** The plan's expressions. */
  readonly planned: string;
  /** The names of the plan's tables. */
  readonly scanned: readonly string[];
}

/** Throws `Unfollowable` if the result may depend on more than the rows that the plan scans. */
export function check({ written, values, planned, scanned }: Evidence, catalog: Catalog): void {
  checkTimes([values, written.map(({ strings }) => strings)].flat(8), planned);
  for (const statement of written) {
    checkCalls(statement, planned, catalog);
    checkUnscanned(statement, scanned, catalog);
  }
  checkPlannedCalls(planned, catalog);
}

/** The plan shows `'today'` as a date like any other, or only what was computed from it. */
function checkTimes(values: readonly unknown[], planned: string): void {
  for (const value of values) {
    const time = typeof value === 'string' && value.length < 100 && RELATIVE_TIME.exec(value);
    if (time && (!planned.includes(value) || /::(date|time|ts\w*range)/.test(planned))) {
      throw new Unfollowable(CAUSES.call(`'${time[1]}'`));
    }
  }
}

/** Only the plan shows a default argument, or that `p.score` means `score(p)`. */
function checkPlannedCalls(planned: string, { functions }: Catalog): void {
  for (const [, word, quoted, keyword] of planned.matchAll(PLANNED_CALL)) {
    const name = word ?? quoted?.slice(1, -1).replaceAll('""', '"');
    if (keyword) throw new Unfollowable(CAUSES.call(keyword.toLowerCase()));
    if (name && functions.has(name)) throw new Unfollowable(CAUSES.call(`${name}()`));
  }
}

function checkCalls(statement: Statement, planned: string, catalog: Catalog): void {
  const { names, calls, sessionValue } = statement;
  if (sessionValue) throw new Unfollowable(CAUSES.call(sessionValue));
  for (const name of calls) {
    if (catalog.functions.has(name)) throw new Unfollowable(CAUSES.call(`${name}()`));
  }
  for (const name of catalog.operators) {
    const isUsed =
      names.has(name) || planned.includes(` ${name} `) || planned.includes(`::${name}`);
    if (isUsed) throw new Unfollowable(CAUSES.call(name));
  }
}

/** A plan shows neither the parent of partitions, nor a table that can give no row for now. */
function checkUnscanned(statement: Statement, scanned: readonly string[], catalog: Catalog): void {
  for (const name of statement.relations) {
    if (scanned.includes(name)) continue;
    if (catalog.secured.has(name)) throw new Unfollowable(CAUSES.rowSecurity(name));
    if (!catalog.relations.has(name) && !statement.subqueries.has(name)) {
      throw new Unfollowable(CAUSES.unwatched(name));
    }
  }
}
