import { detach } from '../runtime/objects.js';
import type { Meter, MethodReport, ReportCount } from './meter.js';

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
  readonly sums: ReturnType<typeof sumsOf>;
  readonly evictedBy: readonly ReportCount[];
  readonly notStored: readonly ReportCount[];
  readonly wholeTables: MethodReport['wholeTables'];
}

const KEPT = 20;
const SHOWN = 5;

/** Counts a text. When too many differ, the rarest makes room, so the frequent ones stay. */
export function countText(counts: Map<string, number>, text: string): void {
  const count = counts.get(text) ?? 0;
  if (count === 0 && counts.size === KEPT) counts.delete(ranked(counts).at(-1)!.text);
  counts.set(count === 0 ? detach(text) : text, count + 1);
}

export function tallyOf(meter: Meter): Tally {
  return {
    method: meter.method,
    sums: sumsOf(meter),
    evictedBy: ranked(meter.evictedBy).slice(0, SHOWN),
    notStored: ranked(meter.notStored).slice(0, SHOWN),
    wholeTables: [...meter.costs.wholeTables].map(([table, advice]) => ({ table, advice })),
  };
}

function sumsOf({ counts, costs, batches, bypassed, staleAfterMiss }: Meter) {
  const served = counts.hits + counts.staleHits - staleAfterMiss;
  return {
    served,
    calls: served + counts.misses + bypassed,
    runsWithoutCache: (batches || served + counts.misses) + bypassed,
    runs: counts.loads + bypassed,
    followedLoads: costs.followedLoads,
    statements: costs.statements + costs.nested,
    added: costs.added,
  };
}

/** A row for each method that was called. The one that saves the least of its work comes first. */
export function reportOf(tallies: readonly Tally[]): MethodReport[] {
  const byMethod = new Map<string, Tally[]>();
  for (const tally of tallies) {
    if (!byMethod.get(tally.method)?.push(tally)) byMethod.set(tally.method, [tally]);
  }
  return [...byMethod.values()]
    .map(assess)
    .filter(({ row }) => row.calls > 0)
    .sort((a, b) => a.saved - b.saved || b.row.calls - a.row.calls)
    .map(({ row }) => row);
}

/** One method's row, and the share of its uncached work that was saved. */
export function assess(tallies: readonly Tally[]): { row: MethodReport; saved: number } {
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
    hitRate: sum('served') / sum('calls'),
    loadsSpared,
    // `|| 0` turns -0 into 0.
    ...(isFollowed && { statementsSpared: Math.round(statementsSpared) || 0 }),
    evictedBy: mostFrequent('evictedBy'),
    wholeTables: [...tables.values()],
    notStored: mostFrequent('notStored'),
  };
  const spared = perLoad > 0 ? statementsSpared / perLoad : loadsSpared;
  return { row, saved: spared / sum('runsWithoutCache') };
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
