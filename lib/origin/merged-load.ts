import { CacheConfigError } from '../errors.js';
import { isBadInput, isOutage } from '../options/answers.js';
import type { Call } from '../read/call.js';
import { groupBy } from '../runtime/objects.js';
import type { Applicant, LoadResult, Run } from './run.js';

/** When this many calls fail on their own and none works, the fault is taken for the origin's. */
const PROBES = 3;

const UNCHECKED =
  'It may have been cut short by a limit on rows, and the run that was to check this has failed.';

/** The ids that one call of a batch method has in a run. */
type Caller = readonly Applicant[];

/**
 * Loads the ids of many calls at once, and gives each call what it would have got on its own. A
 * result that may come from the merging is thrown away, and each half of the calls runs again.
 */
export class MergedLoad {
  private readonly results = new Map<Applicant, LoadResult>();
  /** Whether the origin has shown that it works. */
  private works = false;
  /** Once the origin cannot be reached, the method is not run again. */
  private outage: LoadResult | undefined;
  /** The most rows that the origin gives at once, if it has been seen to leave some out. */
  private rowLimit = Infinity;

  constructor(private readonly method: Run) {}

  async run(applicants: readonly Applicant[]): Promise<LoadResult[]> {
    await this.load([...groupBy(applicants, ({ call }) => call.siblings).values()]);
    return applicants.map((applicant) => this.results.get(applicant)!);
  }

  private async load(callers: Caller[]): Promise<void> {
    const all = callers.flat();
    const [result] = (await this.try(all)) as [LoadResult];
    if (this.outage) return;
    if (callers.length === 1) {
      if (await this.isComplete(all, false)) return this.keepErrorFromOthers(all, result);
      for (const half of halvesOf(all)) await this.load([half]);
      return;
    }
    if (!this.works) return this.probe(callers);
    // A private result was read in the first call's transaction.
    const isUsable = result.status === 'value' && !result.sources.isPrivate;
    if (isUsable && (await this.isComplete(all, true))) return;
    for (const half of halvesOf(callers)) await this.load(half);
  }

  /** One malformed id and a broken origin can throw alike. Only the first is worth more runs. */
  private async probe(callers: Caller[]): Promise<void> {
    const rest = [...callers];
    for (let probe = 0; probe < PROBES && rest.length > 0 && !this.works; probe++) {
      // The first, one in the middle and the last: calls next to each other often have one sender.
      await this.load(rest.splice(Math.floor(((rest.length - 1) * probe) / (PROBES - 1)), 1));
    }
    if (this.works && rest.length > 0) await this.load(rest);
  }

  /**
   * An origin may give only so many rows, so ids that it left out are missing only if it says so
   * again. Most lists of one call are complete: of those, only a round number of rows is doubted.
   */
  private async isComplete(all: readonly Applicant[], isMerged: boolean): Promise<boolean> {
    const counts = all.map((applicant) => rowsIn(this.results.get(applicant)!));
    const leftOut = all.filter((_, index) => counts[index] === 0);
    const rows = counts.reduce((sum, count) => sum + count, 0);
    if (rows >= this.rowLimit) return all.length === 1;
    if (leftOut.length === 0 || rows === 0 || !(isMerged || isRound(rows))) return true;

    const check = await (isMerged ? this.try(leftOut) : this.method.attempt(leftOut));
    const { status, sources } = check[0]!;
    if (isMerged && (status !== 'value' || sources.isPrivate)) return this.outage !== undefined;
    if (status === 'failure') this.results.get(all[0]!)!.sources.refuse(new Error(UNCHECKED));
    if (!check.some(rowsIn)) return true;
    this.rowLimit = rows;
    return false;
  }

  /** A call that waits for some of these ids may have none that caused the error. */
  private keepErrorFromOthers(caller: Caller, result: LoadResult): void {
    if (result.status === 'value' || caller.length === 1) return;
    const verdicts = new Map<unknown, boolean>();
    const concerns = ({ siblings }: Call): boolean => {
      const hasAll = verdicts.get(siblings) ?? caller.every(({ call }) => siblings?.has(call.key));
      verdicts.set(siblings, hasAll);
      return hasAll;
    };
    for (const id of caller) this.results.set(id, { ...this.results.get(id)!, concerns });
  }

  /** Notes each id's result in place of an earlier one. */
  private async try(applicants: readonly Applicant[]): Promise<LoadResult[]> {
    const { outage } = this;
    const results = outage ? applicants.map(() => outage) : await this.method.attempt(applicants);
    const first = results[0]!;
    applicants.forEach((applicant, index) => this.results.set(applicant, results[index]!));
    if (first.status !== 'failure' || isOfInput(first.error)) this.works = true;
    else if (isOutage(first.error)) this.outage = first;
    return results;
  }
}

function halvesOf<T>(items: readonly T[]): T[][] {
  const half = Math.ceil(items.length / 2);
  return [items.slice(0, half), items.slice(half)];
}

/** As the size of a page is: 10, 25, 64, 100. */
function isRound(rows: number): boolean {
  return rows >= 10 && (rows % 5 === 0 || rows % 16 === 0);
}

function isOfInput(error: unknown): boolean {
  return error instanceof CacheConfigError || isBadInput(error);
}

/** A method for one-to-many gives a list for each id. */
function rowsIn(result: LoadResult): number {
  if (result.status !== 'value' || result.value === null) return 0;
  return Array.isArray(result.value) ? result.value.length : 1;
}
