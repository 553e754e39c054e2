import type { Policy } from '../options/policy.js';
import type { Result } from './driver.js';
import type { Session } from './session.js';
import { type Effect, valueOf } from './statement.js';
import type { Waiter } from './turns.js';

const MAX_KEPT_ROWS = 2_000;

/** A row of a result, as the server sent it. */
export type RawRow = readonly (string | null)[];

/** A text that the application has sent. */
export interface Query {
  readonly session: Session;
  readonly text: string;
  readonly effects: readonly Effect[];
  readonly values: readonly unknown[];
  /** The followed load that sent it. */
  readonly load: LoadOfQueries | undefined;
}

/** A followed load, as the driver's hooks know it. */
export interface LoadOfQueries extends Waiter {
  /** The query is held back until this resolves, and its connection is idle. Never rejects. */
  prepare(query: Query): Promise<void>;
  /** `rows` is left out if there were very many, or if they were not text. */
  succeeded(query: Query, rows: readonly RawRow[] | undefined): void;
  failed(query: Query): void;
  streaming(text: string): void;
  /** It has ended, and sends another query. That counts only for the loads that it answers. */
  goOn(): this;
  /** It makes a cached call. */
  calls(policy: Policy): void;
}

function setsZone(effect: Effect): boolean {
  return effect.type === 'set' && String(valueOf(effect.name)).toLowerCase() === 'timezone';
}

/** Called as a query is sent. Its result tells the session and the load how it has ended. */
export function observe(query: Query): (error: unknown, result?: Result | Result[]) => void {
  const { session, text, effects, values, load } = query;
  const { settings, client, transaction: before } = session;
  // The application's parsers may round a key, or turn it into something else.
  const rows: RawRow[] = [];
  const keep = ({ fields }: { fields: RawRow }): void => {
    if (rows.length <= MAX_KEPT_ROWS) rows.push(fields);
  };
  if (load) client.connection!.on('dataRow', keep);
  session.countRunning(1);

  return (error, result) => {
    const { transaction } = session;
    const { command, fields = [] } = [result].flat()[0] ?? {};
    if (error) settings.failed(effects);
    else settings.ran(effects, values);
    const { zones } = session.listener;
    if (!load && zones.size < 2 && effects.some(setsZone)) zones.add(settings.get('timezone'));
    // SELECT INTO may have made a temporary table.
    if (command === 'SELECT' && fields.length === 0) settings.forget();
    if (effects.some(({ type }) => type === 'read' || type === 'write')) settings.noteCalls(text);
    if (!transaction) settings.end('commit');
    else if (!before && effects[0]?.type === 'begin') transaction.owner = load;
    else if (transaction.owner !== load) transaction.owner = undefined;
    session.countRunning(-1);

    if (!load) return;
    client.connection!.off('dataRow', keep);
    const isKept = rows.length <= MAX_KEPT_ROWS && fields.every((it) => it.format === 'text');
    if (error) load.failed(query);
    else load.succeeded(query, isKept ? rows : undefined);
  };
}
