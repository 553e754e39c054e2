import { Subject } from 'rxjs';
import { Fleet } from './harness/fleet.js';
import type { Process } from './harness/process.js';
import { endOf, History, NEVER, type RunRecord, type Stamp } from './history.js';
import type { Scenario } from './scenario.js';

/** After its trouble, a process may still act on what it learnt during it, for this long. */
const AFTERMATH = 600;

export interface Violation {
  readonly rule: string;
  readonly detail: string;
}

/** One scenario while it runs: the fleet, what has happened, and the first rule that was broken. */
export class World {
  readonly fleet: Fleet;
  readonly history = new History();
  readonly deaths$ = new Subject<Process>();
  /** Gives how long the shard will be away. */
  readonly rollbacks$ = new Subject<number>();
  violation: Violation | undefined;
  /** The rules whose conditions were met at least once, before `isHealed`. */
  readonly applied = new Set<string>();
  /** The scenario is over. From now on every load is quick and gives a row. */
  isHealed = false;
  faults = 0;
  /** When the last fault of any kind ended, or will. */
  faultsEndAt = -Infinity;
  /** When a server last lost a stamp or its ledger. */
  forgotAt = -Infinity;
  /** When the last server that was replaced came back, or will. */
  replacedAt = -Infinity;
  /** Whether a server may have lost an eviction, or no process could know. */
  mayNeedSweep = false;
  /** The time of the last step that is the scenario's own, and no work of the cache. */
  lastPlanned = 0;
  private readonly troubleEndsAt = new Map<Process, number>();
  private order = 0;

  constructor(
    readonly scenario: Scenario,
    readonly trace?: string[],
  ) {
    this.fleet = new Fleet(scenario);
    if (trace) this.fleet.network.log = this.log = (line) => trace.push(`${this.now} ${line}`);
    for (const process of this.fleet.processes) this.watch(process);
  }

  /** Set only while a trace is kept, so call it with `?.`. */
  readonly log: ((line: string) => void) | undefined = undefined;

  get now() {
    return this.fleet.now;
  }

  get random() {
    return this.fleet.random;
  }

  /** When a server last lost its data, to a fault or to the sweep after one. */
  get restartedAt() {
    return Math.max(this.replacedAt, this.fleet.network.sweptAt);
  }

  get isFaulty() {
    return this.scenario.kind === 'faulty';
  }

  /** The longest that `count` round trips take on a healthy network. */
  trips(count: number) {
    const { latency, shardLag } = this.scenario.network;
    return count * (2 * latency + shardLag);
  }

  stamp(): Stamp {
    return { order: ++this.order, time: this.now };
  }

  /** Call it only where the rule is promised. */
  check(rule: string, holds: boolean, detail: () => string) {
    if (!this.isHealed) this.applied.add(rule);
    if (holds || this.violation) return;
    this.violation = { rule, detail: detail() };
    this.log?.(`BROKEN ${rule}: ${this.violation.detail}`);
  }

  isRunning(run: RunRecord) {
    return endOf(run) > this.now;
  }

  /** The fleet cannot count on this process until then: it is away, or stalled for too long. */
  troubleUntil(process: Process, time: number) {
    this.troubleEndsAt.set(process, Math.max(time, this.troubleEndsAt.get(process) ?? -Infinity));
  }

  /** Whether the process has run, and has reached a server with its data, all the while since then. */
  isSoundSince(process: Process, time: number) {
    const troubleEnd = this.troubleEndsAt.get(process) ?? -Infinity;
    return !process.store.isDegraded && Math.max(troubleEnd, this.restartedAt) + AFTERMATH < time;
  }

  private watch(process: Process) {
    process.telemetry.events$.subscribe((event) => {
      const at = this.stamp();
      this.history.events.push({ process, event, at });
      this.log?.(`  ${process.name} event ${event.type} ${'key' in event ? event.key : ''}`);
      if (event.type !== 'recovered') return;
      this.troubleUntil(process, this.now);
      this.faultsEndAt = Math.max(this.faultsEndAt, this.now);
      for (const write of this.history.writes) {
        if (write.process !== process || !write.isOwed) continue;
        write.isOwed = false;
        if (write.ended !== NEVER) write.delivered = at;
      }
    });
  }
}
