import type { Runtime } from '../runtime/runtime.js';

/** A line whose oldest member has waited this long is more than the database can serve. */
const OVERLOADED_AFTER = 2_000;

interface Link<T> {
  readonly member: T;
  readonly since: number;
  older?: Link<T>;
  newer?: Link<T>;
}

/**
 * Serves the oldest first, and the newest first while it is overloaded: the oldest callers have
 * then most likely gone, and to serve them in order would make every new caller as late.
 */
export class Line<T> {
  private readonly links = new Map<T, Link<T>>();
  private oldest: Link<T> | undefined;
  private newest: Link<T> | undefined;

  constructor(private readonly runtime: Runtime) {}

  get size(): number {
    return this.links.size;
  }

  get isOverloaded(): boolean {
    return this.oldest !== undefined && this.runtime.now() - this.oldest.since > OVERLOADED_AFTER;
  }

  get next(): T | undefined {
    return (this.isOverloaded ? this.newest : this.oldest)?.member;
  }

  /** The one that would be served last. */
  get last(): T | undefined {
    return (this.isOverloaded ? this.oldest : this.newest)?.member;
  }

  add(member: T): void {
    const link: Link<T> = { member, since: this.runtime.now(), older: this.newest };
    if (this.newest) this.newest.newer = link;
    this.oldest ??= link;
    this.links.set(member, (this.newest = link));
  }

  has(member: T): boolean {
    return this.links.has(member);
  }

  delete(member: T): boolean {
    const link = this.links.get(member);
    if (!link) return false;
    const { older, newer } = link;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    return this.links.delete(member);
  }

  renew(member: T): void {
    if (this.isOverloaded && this.delete(member)) this.add(member);
  }

  /** Gives the next of a line that has members, and moves it to where it is served last. */
  rotate(): T {
    const member = this.next!;
    this.delete(member);
    if (!this.isOverloaded) {
      this.add(member);
    } else {
      const newer = this.oldest!;
      this.links.set(member, (this.oldest = newer.older = { member, since: newer.since, newer }));
    }
    return member;
  }
}
