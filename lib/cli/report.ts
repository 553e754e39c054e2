import { randomUUID } from 'node:crypto';
import { EMPTY, filter, lastValueFrom, map, timeout, toArray } from 'rxjs';
import type { RedisStore } from '../store/redis/redis.store.js';
import type { MethodReport } from '../telemetry/meter.js';
import { type Answer, findingsOf, REPORT_TOPIC, reportOf } from '../telemetry/report.js';
import type { Invocation } from './arguments.js';
import { Failure, note, print, quoted } from './terminal.js';

const NO_PUB_SUB =
  "The report needs pub/sub, which this server or user does not allow. Check the user's ACL and " +
  '--namespace, or read `stats().report` in the application.';

/** Asks the running processes what each method has saved, and prints the sum. */
export async function report(store: RedisStore, given: Invocation): Promise<void> {
  const texts = await askFleet(store, given.wait);
  const answers = texts.flatMap(parseAnswer);
  if (texts.length === 0) {
    throw new Failure(
      `No process answered in the namespace ${quoted(given.namespace)}. The counts are kept in ` +
        'the running application. Check that it runs and has pub/sub, and --namespace and --key-prefix.',
    );
  }
  const rows = reportOf(answers.flatMap(({ methods }) => methods));
  await print(given.json ? rows.map((row) => JSON.stringify(row)) : table(rows));

  const processes = `${answers.length} ${answers.length === 1 ? 'process' : 'processes'}`;
  const own = answers.reduce((sum, { statements = 0 }) => sum + statements, 0);
  const remarks = [
    `${processes} answered, with counts since each started.`,
    rows.length === 0 && 'No cached method has been called.',
    own > 0 && `Following PostgreSQL took ${own} more statements, which belong to no method.`,
    texts.length > answers.length && `Unreadable answers: ${texts.length - answers.length}.`,
  ];
  await note(remarks.filter(Boolean).join(' '));
}

/** Nobody knows how many processes there are, so it ends when none has answered for a while. */
async function askFleet(store: RedisStore, wait: number): Promise<string[]> {
  // A read says why Redis is unavailable, where a subscription would only keep trying.
  await store.listing.has('entry', REPORT_TOPIC);
  await store.listen();
  if (!store.isListening) throw new Failure(NO_PUB_SUB);
  const id = randomUUID();
  const answers = lastValueFrom(
    store.notices$.pipe(
      filter(({ type, name }) => type === 'message' && name === `${REPORT_TOPIC} ${id}`),
      map(({ text }) => text ?? ''),
      timeout({ each: wait, with: () => EMPTY }),
      toArray(),
    ),
  );
  if (!(await store.announce(REPORT_TOPIC, id))) throw new Failure(NO_PUB_SUB);
  return answers;
}

/** An answer may come from another release of the library. */
function parseAnswer(text: string): Answer[] {
  try {
    const answer = JSON.parse(text) as Answer;
    return reportOf(answer.methods).every((row) => Number.isFinite(row.loadsSpared))
      ? [answer]
      : [];
  } catch {
    return [];
  }
}

const HEADINGS = ['METHOD', 'CALLS', 'HITS', 'SPARED', 'EVICTED MOST BY'];

function table(rows: readonly MethodReport[]): string[] {
  if (rows.length === 0) return [];
  const cells = [HEADINGS, ...rows.map(cellsOf)];
  const widths = HEADINGS.map((_, at) => Math.max(...cells.map((line) => line[at]!.length)));
  const pad = (cell: string, at: number): string =>
    at === 0 || at === HEADINGS.length - 1 ? cell.padEnd(widths[at]!) : cell.padStart(widths[at]!);
  const [head, ...lines] = cells.map((line) => line.map(pad).join('  ').trimEnd());
  const below = (row: MethodReport): string[] => findingsOf(row).map((finding) => `  ${finding}`);
  return [head!, ...rows.flatMap((row, at) => [lines[at]!, ...below(row)])];
}

function cellsOf(row: MethodReport): string[] {
  const [most] = row.evictedBy;
  return [
    row.method,
    String(row.calls),
    `${Math.round(row.hitRate * 100)}%`,
    row.statementsSpared === undefined
      ? `${row.loadsSpared} loads`
      : `${row.statementsSpared} statements`,
    most ? `${most.text} (${most.count}x)` : '',
  ];
}
