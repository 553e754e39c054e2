import type { Runtime } from '../runtime/runtime.js';
import { Line } from './line.js';
import type { Slot } from './slots.js';

/** In the order in which they are served. */
const LIMITS = { caller: 50_000, refresh: 1_000, unknownId: 1_000 };

export type Priority = keyof typeof LIMITS;

export interface SlotRequest {
  readonly priority: Priority;
  readonly scope: string | null;
  /** It has had its wait, and goes before all others. */
  readonly isReturning: boolean;
  granted(slot: Slot): void;
  /** No slot was free. The request stays in the queue. */
  delayed(): void;
  /** The queue is full. */
  dropped(): void;
}

/** The requests that wait for a slot. Within a priority, scopes take turns. */
export class SlotQueue {
  private readonly levels: Record<Priority, Level>;

  constructor(runtime: Runtime) {
    const level = (priority: Priority): Level => new Level(LIMITS[priority], runtime);
    this.levels = {
      caller: level('caller'),
      refresh: level('refresh'),
      unknownId: level('unknownId'),
    };
  }

  get size(): number {
    return this.callers + this.levels.refresh.size + this.levels.unknownId.size;
  }

  get callers(): number {
    return this.levels.caller.size;
  }

  /** Whether the scope's callers are served newest first. */
  isOverloaded(scope: string | null): boolean {
    return this.levels.caller.lines.get(scope)?.isOverloaded ?? false;
  }

  /** Whether it was taken. When the queue is full, this request or another is dropped. */
  add(request: SlotRequest): boolean {
    return this.levels[request.priority].add(request);
  }

  has(request: SlotRequest): boolean {
    const { returning, lines } = this.levels[request.priority];
    return returning.has(request) || lines.get(request.scope)?.has(request) === true;
  }

  delete(request: SlotRequest): boolean {
    return this.levels[request.priority].delete(request);
  }

  /** Under overload, a request that is wanted again counts as new. */
  renew(request: SlotRequest): void {
    this.levels[request.priority].lines.get(request.scope)?.renew(request);
  }

  takeNext(): SlotRequest | undefined {
    const { caller, refresh, unknownId } = this.levels;
    return caller.takeNext() ?? refresh.takeNext() ?? unknownId.takeNext();
  }
}

/** The requests of one priority: a line for each scope, and a line of those lines. */
class Level {
  size = 0;
  readonly returning = new Set<SlotRequest>();
  readonly lines = new Map<string | null, Line<SlotRequest>>();
  private readonly turns: Line<Line<SlotRequest>>;
  /** The longest of the lines that have grown lately. */
  private longest: Line<SlotRequest> | undefined;

  constructor(
    private readonly limit: number,
    private readonly runtime: Runtime,
  ) {
    this.turns = new Line(runtime);
  }

  add(request: SlotRequest): boolean {
    if (this.size >= this.limit) {
      const dropped = this.toDrop(request);
      this.delete(dropped);
      dropped.dropped();
      if (dropped === request) return false;
    }
    this.size++;
    if (request.isReturning) return Boolean(this.returning.add(request));
    let line = this.lines.get(request.scope);
    if (!line) {
      this.lines.set(request.scope, (line = new Line(this.runtime)));
      this.turns.add(line);
    }
    line.add(request);
    if (line.size > (this.longest?.size ?? 0)) this.longest = line;
    return true;
  }

  delete(request: SlotRequest): boolean {
    const line = this.lines.get(request.scope);
    if (!this.returning.delete(request) && !line?.delete(request)) return false;
    this.size--;
    if (line?.size === 0) {
      this.lines.delete(request.scope);
      this.turns.delete(line);
    }
    return true;
  }

  takeNext(): SlotRequest | undefined {
    if (this.size === 0) return undefined;
    const [returning] = this.returning;
    const request = returning ?? this.turns.rotate().next!;
    this.delete(request);
    return request;
  }

  /** The scope that has filled the queue loses the request that it would be served last. */
  private toDrop(request: SlotRequest): SlotRequest {
    const { longest } = this;
    const own = this.lines.get(request.scope);
    if (longest && longest.size > (own?.size ?? 0) + 1) return longest.last!;
    if (own?.isOverloaded) return own.last!;
    return this.turns.isOverloaded ? this.turns.last!.last! : request;
  }
}
