import { detach, groupBy } from '../runtime/objects.js';
import type { Store } from '../store/store.interface.js';
import type { Meter, MethodReport, ReportCount } from './meter.js';
import type { QuietLogger } from './quiet-logger.js';
import { evictionText, type Miss } from './without-values.js';

/** One process's answer to `cache-guard report`. */
export interface Answer {
  readonly methods: readonly Tally[];
  /** The statements that belong to no method, if it follows PostgreSQL. */
  readonly statements?: number;
}

/** The command announces an id on this topic. Each process answers on the topic `report <id>`. */
export const REPORT_TOPIC = 'report';

/**
 * A method's counts in one process. The fleet's are added up before any is divided: a process that
 * only hits does not know what a load costs.
 */
export interface Tally {
  readonly method: string;
  readonly sums: Record<
    'served' | 'calls' | 'runsWithoutCache' | 'runs' | 'followedLoads' | 'statements' | 'added',
    number
  >;
  readonly evictedBy: readonly ReportCount[];
  readonly notStored: readonly ReportCount[];
  readonly wholeTables: MethodReport['wholeTables'];
}

const KEPT = 20;
const SHOWN = 5;
const FILLED_AFTER = 20_000;
const NEXT_TO_NOTHING = 0.01;

/** This process's part of the report. A hit never reaches it. */
export class Reporter {
  private causeOf: ((name: string) => string | undefined) | undefined;

  constructor(
    private readonly meters: ReadonlyMap<string, Meter>,
    private readonly logger: QuietLogger,
    private readonly ownStatements: () => number | undefined,
  ) {}

  /** Answers `cache-guard report` from now on. `causeOf` describes the names of PostgreSQL. */
  listen(store: Store, causeOf: (name: string) => string | undefined): void {
    this.causeOf = causeOf;
    store.notices$.subscribe(({ type, name, text }) => {
      if (type !== 'message' || name !== REPORT_TOPIC) return;
      const answer: Answer = { methods: this.tallies(), statements: this.ownStatements() };
      void store.announce(`${REPORT_TOPIC} ${text}`, JSON.stringify(answer));
    });
  }

  rows(): MethodReport[] {
    return reportOf(this.tallies());
  }

  /** A miss came of the eviction of `name`. */
  evictedBy(call: Miss, name: string): void {
    countText(call.meter.evictedBy, this.causeOf?.(name) ?? evictionText(call, name));
  }

  /** Warns of a method that has run many times, and saves nothing. */
  checkSavings(meter: Meter, runs: number): void {
    if (!isOfMethod(meter)) return;
    const { row, saved } = assess([tallyOf(meter)]);
    // A cache that is filling saves nothing either, but then nothing is evicted or refused.
    const lost = [...row.evictedBy, ...row.notStored].reduce((sum, { count }) => sum + count, 0);
    if (saved >= NEXT_TO_NOTHING || (lost < runs / 2 && runs < FILLED_AFTER)) return;
    const sentences = [
      `${row.method} has saved next to nothing in ${row.calls} calls.`,
      ...row.evictedBy.slice(0, 1).map(({ text }) => `It is evicted most by: ${text}.`),
      ...findingsOf(row),
      'See `npx cache-guard report`, or stop caching it.',
    ];
    this.logger.warnOnce(`savings ${row.method}`, sentences.join(' '));
  }

  private tallies(): Tally[] {
    return [...this.meters.values()].filter(isOfMethod).map(tallyOf);
  }
}

/** The builds of `knownIds` have a meter too, and are not meant to be hit. */
function isOfMethod({ method }: Meter): boolean {
  return !method.endsWith('.knownIds');
}

/** Counts a text. When too many differ, the rarest makes room, so the frequent ones stay. */
export function countText(counts: Map<string, number>, text: string): void {
  const count = counts.get(text) ?? 0;
  if (count === 0 && counts.size === KEPT) counts.delete(ranked(counts).at(-1)!.text);
  counts.set(count === 0 ? detach(text) : text, count + 1);
}

export function tallyOf(meter: Meter): Tally {
  const { counts, costs, batches, bypassed } = meter;
  const served = counts.hits + counts.staleHits - meter.staleAfterMiss;
  return {
    method: meter.method,
    sums: {
      served,
      calls: served + counts.misses + bypassed,
      runsWithoutCache: (batches || served + counts.misses) + bypassed,
      runs: counts.loads + bypassed,
      followedLoads: costs.followedLoads,
      statements: costs.statements + costs.nested,
      added: costs.added,
    },
    evictedBy: ranked(meter.evictedBy).slice(0, SHOWN),
    notStored: ranked(meter.notStored).slice(0, SHOWN),
    wholeTables: [...costs.wholeTables].map(([table, advice]) => ({ table, advice })),
  };
}

/** A row for each method that was called. The one that saves the least of its work comes first. */
export function reportOf(tallies: readonly Tally[]): MethodReport[] {
  return [...groupBy(tallies, ({ method }) => method).values()]
    .map(assess)
    .filter(({ row }) => row.calls > 0 || row.notStored.length > 0)
    .sort((a, b) => a.saved - b.saved || b.row.calls - a.row.calls)
    .map(({ row }) => row);
}

/** One method's row, and the share of its uncached work that was saved. */
function assess(tallies: readonly Tally[]): { row: MethodReport; saved: number } {
  const sum = (name: keyof Tally['sums']): number =>
    tallies.reduce((total, { sums }) => total + sums[name], 0);
  const mostFrequent = (list: 'evictedBy' | 'notStored'): ReportCount[] => {
    const counts = new Map<string, number>();
    for (const { text, count } of tallies.flatMap((tally) => tally[list])) {
      counts.set(text, (counts.get(text) ?? 0) + count);
    }
    return ranked(counts).slice(0, SHOWN);
  };
  const tables = new Map<string, MethodReport['wholeTables'][number]>();
  for (const whole of tallies.flatMap(({ wholeTables }) => wholeTables)) {
    if (!tables.get(whole.table)?.advice) tables.set(whole.table, whole);
  }

  const loadsSpared = sum('runsWithoutCache') - sum('runs');
  const isFollowed = sum('followedLoads') > 0;
  const perLoad = isFollowed ? sum('statements') / sum('followedLoads') : 0;
  const statementsSpared = loadsSpared * perLoad - sum('added');
  const row = {
    method: tallies[0]!.method,
    calls: sum('calls'),
    hitRate: sum('served') / (sum('calls') || 1),
    loadsSpared,
    // `|| 0` turns -0 into 0.
    ...(isFollowed && { statementsSpared: Math.round(statementsSpared) || 0 }),
    evictedBy: mostFrequent('evictedBy'),
    wholeTables: [...tables.values()],
    notStored: mostFrequent('notStored'),
  };
  const spared = perLoad > 0 ? statementsSpared / perLoad : loadsSpared;
  return { row, saved: spared / (sum('runsWithoutCache') || 1) };
}

/** What a row says beside its figures, a sentence or two for each finding. */
export function findingsOf({ wholeTables, notStored }: MethodReport): string[] {
  return [
    ...wholeTables.map(({ table, advice = '' }) =>
      `Follows the whole table ${table}. ${advice}`.trim(),
    ),
    ...notStored.map(({ text, count }) => `Not stored (${count}x): ${text}`),
  ];
}

function ranked(counts: Map<string, number>): ReportCount[] {
  return [...counts].map(([text, count]) => ({ text, count })).sort((a, b) => b.count - a.count);
}
