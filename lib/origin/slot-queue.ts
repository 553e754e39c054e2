import type { Runtime } from '../runtime/runtime.js';

export interface Queued {
  readonly scope: string | null;
  /** The queue is full. */
  dropped(): void;
}

/** Requests that wait for a slot. Scopes take turns: each has a line, and the lines form a line. */
export class SlotQueue<Request extends Queued> {
  size = 0;
  private readonly lines = new Map<string | null, Line<Request>>();
  private readonly turns: Line<Line<Request>>;
  /** The longest of the lines that have grown lately. */
  private longest: Line<Request> | undefined;

  constructor(
    private readonly limit: number,
    private readonly runtime: Runtime,
  ) {
    this.turns = new Line(runtime);
  }

  has(request: Request): boolean {
    return this.lines.get(request.scope)?.has(request) === true;
  }

  /** Under overload, a request that is wanted again counts as new. */
  renew(request: Request): void {
    const line = this.lines.get(request.scope);
    if (line?.isOverloaded && line.delete(request)) line.add(request);
  }

  /** Whether it was taken. When the queue is full, this request or another is dropped. */
  add(request: Request): boolean {
    if (this.size >= this.limit) {
      const dropped = this.toDrop(request);
      this.delete(dropped);
      dropped.dropped();
      if (dropped === request) return false;
    }
    this.size++;
    let line = this.lines.get(request.scope);
    if (!line) {
      this.lines.set(request.scope, (line = new Line(this.runtime)));
      this.turns.add(line);
    }
    line.add(request);
    if (line.size > (this.longest?.size ?? 0)) this.longest = line;
    return true;
  }

  delete(request: Request): boolean {
    const line = this.lines.get(request.scope);
    if (!line?.delete(request)) return false;
    this.size--;
    if (line.size === 0) {
      this.lines.delete(request.scope);
      this.turns.delete(line);
    }
    return true;
  }

  takeNext(): Request | undefined {
    if (this.size === 0) return undefined;
    const request = this.turns.rotate().next!;
    this.delete(request);
    return request;
  }

  /** The scope that has filled the queue loses the request that it would be served last. */
  private toDrop(request: Request): Request {
    const { longest } = this;
    const own = this.lines.get(request.scope);
    if (longest && longest.size > (own?.size ?? 0) + 1) return longest.last!;
    if (own?.isOverloaded) return own.last!;
    return this.turns.isOverloaded ? this.turns.last!.last! : request;
  }
}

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
class Line<T> {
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
