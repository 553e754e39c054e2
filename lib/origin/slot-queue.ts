import type { Runtime } from '../runtime/runtime.js';

/** A queue whose oldest request has waited this long is more than the database can serve. */
const OVERLOADED_AFTER = 2_000;

interface Link<T> {
  readonly request: T;
  readonly since: number;
  older?: Link<T>;
  newer?: Link<T>;
}

/**
 * Serves the oldest first, and the newest first while it is overloaded: the oldest callers have
 * then most likely gone, and to serve them in order would make every new caller as late.
 */
export class SlotQueue<T> {
  private readonly links = new Map<T, Link<T>>();
  private oldest: Link<T> | undefined;
  private newest: Link<T> | undefined;
  /** Requests that have had their wait, and go before all others. */
  private readonly returning = new Set<T>();

  constructor(private readonly runtime: Runtime) {}

  get size(): number {
    return this.links.size + this.returning.size;
  }

  get isOverloaded(): boolean {
    return this.oldest !== undefined && this.runtime.now() - this.oldest.since > OVERLOADED_AFTER;
  }

  add(request: T, isReturning = false): void {
    if (isReturning) return void this.returning.add(request);
    const link: Link<T> = { request, since: this.runtime.now(), older: this.newest };
    if (this.newest) this.newest.newer = link;
    this.oldest ??= link;
    this.links.set(request, (this.newest = link));
  }

  has(request: T): boolean {
    return this.links.has(request) || this.returning.has(request);
  }

  delete(request: T): boolean {
    const link = this.links.get(request);
    if (!link) return this.returning.delete(request);
    const { older, newer } = link;
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    return this.links.delete(request);
  }

  /** Under overload, a request that is wanted again counts as new. */
  renew(request: T): void {
    if (this.isOverloaded && this.links.has(request) && this.delete(request)) this.add(request);
  }

  takeNext(): T | undefined {
    const [returning] = this.returning;
    return this.take(returning ?? (this.isOverloaded ? this.newest : this.oldest)?.request);
  }

  takeOldest(): T | undefined {
    return this.take(this.oldest?.request);
  }

  private take(request: T | undefined): T | undefined {
    if (request !== undefined) this.delete(request);
    return request;
  }
}
