import type { Run } from './run.js';

/**
 * The batch runs that wait for a slot. One that gets a slot takes ids from the others of its group
 * until it is full, so a queue of calls for one id each, from many requests, is few queries.
 */
export class QueuedRuns {
  private readonly groups = new Map<string, Set<Run>>();
  private readonly groupOf = new Map<Run, string>();

  add(run: Run, group: string): void {
    this.groups.set(group, (this.groups.get(group) ?? new Set()).add(run));
    this.groupOf.set(run, group);
    run.onDecided = () => this.delete(run);
  }

  /** Takes the run out of the queue, and fills it with ids in the order that the queue serves. */
  fill(run: Run, size: number, isNewestFirst: boolean): void {
    const others = this.delete(run);
    if (run.size >= size) return;
    for (const other of isNewestFirst ? [...others].reverse() : others) {
      if (run.size >= size) return;
      run.takeFrom(other, size);
    }
  }

  /** Returns the rest of its group. */
  private delete(run: Run): Iterable<Run> {
    const group = this.groupOf.get(run);
    if (group === undefined) return [];
    const runs = this.groups.get(group)!;
    this.groupOf.delete(run);
    runs.delete(run);
    if (runs.size === 0) this.groups.delete(group);
    return runs;
  }
}
