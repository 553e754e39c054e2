import { Injectable } from '@nestjs/common';
import { Subject as Emitter } from 'rxjs';
import { CacheConfigError } from '../errors.js';
import type { StoreObserver } from '../store/store.interface.js';
import { COUNTER_NAMES, Meter, zeroCounts } from './meter.js';
import type { CacheStats, MethodStats, PostgresStats, Subject } from './meter.js';
import { describe, QuietLogger } from './quiet-logger.js';
import { countText, Reporter } from './report.js';
import { refusalText } from './without-values.js';

/** Says which call an event is about. */
interface OfCall {
  readonly key: string;
  /** `null` is the shared scope. */
  readonly scope: string | null;
  /** `'ProductService.findOne'`, or `'getOrLoad'`. */
  readonly method: string;
}

/** What the library was doing when an error came. More may be added. */
export type ErrorPhase =
  'load' | 'refresh' | 'verify' | 'wait' | 'encode' | 'decode' | 'evict' | 'lock' | 'redis';

/** What `CacheGuardService.events$` emits. More types may be added, so ignore those you do not know. */
export type CacheEvent =
  /** A call got a fresh value. */
  | (OfCall & { readonly type: 'hit'; readonly source: 'store' | 'memory' })
  /** A call got an expired value. */
  | (OfCall & { readonly type: 'stale' })
  /** Redis was away, and `outageTtl` served a call. A `hit` or `stale` event follows. */
  | (OfCall & { readonly type: 'outage-hit' })
  /** A call found no value that it may be given. */
  | (OfCall & { readonly type: 'miss' })
  /** A call began to wait for another call's load, or for a load slot. */
  | (OfCall & { readonly type: 'wait' })
  /** A load ended, after `duration` milliseconds. */
  | (OfCall & {
      readonly type: 'load';
      readonly duration: number;
      readonly background: boolean;
      readonly outcome: 'value' | 'answer' | 'failure';
      /** For a batch, how many ids the run had. `key` is that of the first. */
      readonly batchSize?: number;
    })
  /** A load's result was not stored, as an eviction or another write overtook it. */
  | (OfCall & { readonly type: 'fenced' })
  /** An entry was extended with no load. */
  | (OfCall & { readonly type: 'renew' })
  /** A call's load was not started, to protect the database. */
  | (OfCall & { readonly type: 'refused'; readonly reason: 'breaker' | 'unknown-id' })
  /** `verify` found a fresh entry that differs from the method's result. */
  | (OfCall & {
      readonly type: 'mismatch';
      /** At most ten, such as `result.items[].price`. `*` stands for a key that may be data. */
      readonly paths: readonly string[];
    })
  /** A `breaker` opened, or closed again. Each method, scope and source has its own. */
  | {
      readonly type: 'breaker';
      readonly method: string;
      /** Left out for the shared scope. */
      readonly scope?: string;
      /** For `getOrLoad` and `getOrLoadMany`, the key's text before the first `:`. */
      readonly source?: string;
      readonly state: 'open' | 'closed';
    }
  /** A call was answered by its `fallback`. */
  | (OfCall & { readonly type: 'fallback'; readonly error: unknown })
  /** A method ran uncached. */
  | {
      readonly type: 'bypass';
      readonly method: string;
      /**
       * - `bypass`: that option or `aroundTransaction` said so.
       * - `transaction`: it was called inside a transaction on `postgres.driver`.
       * - `session`: the method reads several databases, and its key does not say which.
       * - `argument`: it was given a row, of which its `key` has only a part.
       * - `lost-scope`: `scope` gave `undefined`.
       * - `starving`: no other load reached its callers.
       */
      readonly reason:
        'bypass' | 'transaction' | 'session' | 'argument' | 'lost-scope' | 'starving';
    }
  /** An invalidation by this process reached Redis. */
  | {
      readonly type: 'evict';
      readonly operation: 'evict' | 'expire' | 'evictTags' | 'clear' | 'postgres';
      readonly keys: readonly string[];
      readonly tags: readonly string[];
      /** With the operation `postgres`: the tables that were written. */
      readonly tables?: readonly string[];
    }
  /** Following PostgreSQL changed its state. */
  | {
      readonly type: 'postgres';
      /**
       * - `behind`: `maxLag` has passed, so entries that depend on the database are not served.
       * - `following`: it has caught up again.
       * - `reset`: every entry that depends on the database was evicted.
       */
      readonly state: 'behind' | 'following' | 'reset';
      readonly reason?: string;
    }
  /** A server stopped answering or taking writes. `server` is `'redis'` or `'lock.quorum[0]'`. */
  | { readonly type: 'degraded'; readonly server: string; readonly error: Error }
  /** That server is back, and has been sent the evictions that it missed. */
  | { readonly type: 'recovered'; readonly server: string }
  /** Something failed, whether or not a caller saw it. */
  | (Partial<OfCall> & {
      readonly type: 'error';
      readonly phase: ErrorPhase;
      readonly error: unknown;
    });

type EventOf<Type> = Extract<CacheEvent, { type: Type }>;

export const MAIN_SERVER = 'redis';
const RUNS_PER_CHECK = 1_000;

const COUNTER_OF: Partial<Record<CacheEvent['type'], keyof MethodStats>> = {
  stale: 'staleHits',
  miss: 'misses',
  wait: 'waits',
  fenced: 'fenced',
  'outage-hit': 'outageHits',
  refused: 'refusals',
  mismatch: 'mismatches',
  fallback: 'fallbacks',
};

/** What each error means for callers. A failed load is not logged: its callers get the error. */
const CONSEQUENCE: Record<ErrorPhase, string | undefined> = {
  load: undefined,
  refresh: 'A background refresh failed, so the entry stays as it is.',
  verify: 'A hit could not be checked against the method.',
  wait: 'A call gave up waiting.',
  encode: 'A result was not stored.',
  decode: 'An entry could not be read, so it counts as missing.',
  evict: 'An eviction failed.',
  lock: 'A lock is in trouble.',
  redis: 'Trouble with Redis.',
};

const BYPASS = {
  bypass: '`bypass` or `aroundTransaction` said so.',
  transaction: 'it was called in a transaction. Call it outside, if a cached value will do.',
  session:
    'it has read another database than `postgres.url`. Give the module a `scope` for each ' +
    'database, or the method `postgres: false`.',
  argument:
    'an argument is a row that is not wholly in its `key`. Pass the id, or do not cache it.',
  'lost-scope': '`scope` gave undefined. Return null from it where entries are shared.',
  starving:
    'two loads in other processes left it nothing, or Redis is away and the quorum lock is busy.',
};

const THREW = 'The method threw, and no error is stored but a NotFoundException.';

/** Turns what happens into counts, events and log lines. No event is built unless someone listens. */
@Injectable()
export class Telemetry {
  private readonly emitter = new Emitter<CacheEvent>();
  private readonly meters = new Map<string, Meter>();
  private readonly outsideCalls = { errors: 0, evictions: 0 };
  private degraded = false;

  /** Set by what follows PostgreSQL. */
  postgres: (() => PostgresStats) | undefined;
  readonly events$ = this.emitter.asObservable();
  readonly logger = new QuietLogger();
  readonly reporter = new Reporter(this.meters, this.logger, () => this.postgres?.().statements);

  meter(method: string): Meter {
    let meter = this.meters.get(method);
    if (!meter) this.meters.set(method, (meter = new Meter(method)));
    return meter;
  }

  stats(): CacheStats {
    const stats: CacheStats = {
      ...zeroCounts(),
      ...this.outsideCalls,
      degraded: this.degraded,
      ...(this.postgres && { postgres: this.postgres() }),
      methods: {},
      report: this.reporter.rows(),
    };
    for (const { method, counts } of this.meters.values()) {
      stats.methods[method] = { ...counts };
      for (const name of COUNTER_NAMES) stats[name] += counts[name];
    }
    return stats;
  }

  hit(call: Subject, source: EventOf<'hit'>['source']): void {
    call.meter.counts.hits++;
    if (source === 'memory') call.meter.counts.memoryHits++;
    if (this.emitter.observed) this.emitter.next({ type: 'hit', ...about(call), source });
  }

  /** Counts and emits an event of a call. */
  record<Type extends Extract<CacheEvent, OfCall>['type']>(
    type: Type,
    call: Subject,
    fields?: Omit<EventOf<Type>, 'type' | keyof OfCall>,
  ): void {
    const counter = COUNTER_OF[type];
    if (counter) call.meter.counts[counter]++;
    if (this.emitter.observed) this.emit({ type, ...about(call), ...fields } as CacheEvent);
  }

  /** Counts a run of a method. */
  ran(meter: Meter, how: 'load' | 'uncached'): void {
    if (how === 'load') meter.counts.loads++;
    else meter.bypassed++;
    const runs = meter.counts.loads + meter.bypassed;
    if (runs % RUNS_PER_CHECK === 0) this.reporter.checkSavings(meter, runs);
  }

  bypassed(meter: Meter, reason: EventOf<'bypass'>['reason']): void {
    const { method } = meter;
    if (reason !== 'bypass' && reason !== 'transaction' && reason !== 'argument')
      this.warnOf({ meter }, `ran uncached: ${BYPASS[reason]}`);
    this.notStored(meter, `It ran uncached: ${BYPASS[reason]}`);
    // A call that starves has been counted as a miss, and its run as a load.
    if (reason !== 'starving') this.ran(meter, 'uncached');
    if (this.emitter.observed) this.emitter.next({ type: 'bypass', method, reason });
  }

  evicted(what: Omit<EventOf<'evict'>, 'type'>): void {
    this.outsideCalls.evictions++;
    this.emitter.next({ type: 'evict', ...what });
  }

  /** For the report: a reason and its remedy, which must hold no key or value. */
  notStored(meter: Meter, reason: string): void {
    countText(meter.notStored, reason);
  }

  emit(event: CacheEvent): void {
    this.emitter.next(event);
  }

  error(phase: ErrorPhase, error: unknown, source?: Subject | Meter): void {
    const call = source && 'meter' in source ? source : undefined;
    const meter = call?.meter ?? (source as Meter | undefined);
    (meter?.counts ?? this.outsideCalls).errors++;

    if (meter && phase === 'encode') this.notStored(meter, refusalText(error));
    if (meter && phase === 'load') this.notStored(meter, THREW);

    const consequence = CONSEQUENCE[phase];
    if (consequence) {
      // What has a fix of its own is a topic of its own, so that one cannot hide another.
      const mistake = error instanceof CacheConfigError ? error.message.split(' at ')[0] : '';
      const fault = phase === 'redis' ? describe(error).slice(0, 30) : '';
      const topic = `${phase} ${meter?.method} ${mistake} ${fault}`;
      const where = meter ? `${meter.method}: ` : '';
      const level = mistake || phase === 'encode' || phase === 'evict' ? 'error' : 'warn';
      this.logger.log(level, topic, () => `${where}${consequence} ${describe(error)}`);
    }
    const context = call ? about(call) : meter && { method: meter.method };
    this.emitter.next({ type: 'error', ...context, phase, error });
  }

  warn(topic: string, message: () => string): void {
    this.logger.log('warn', topic, message);
  }

  /** Logs what a method did, such as `failed`, and the error or the text that explains it. */
  warnOf({ meter }: Pick<Subject, 'meter'>, what: string, why?: unknown): void {
    const line = `${meter.method} ${what}`;
    const detail = (): string => (typeof why === 'string' ? why : describe(why));
    this.warn(line, () => (why === undefined ? line : `${line}: ${detail()}`));
  }

  observerOf(server: string): StoreObserver {
    const isMain = server === MAIN_SERVER;
    return {
      degraded: (error) => {
        this.degraded ||= isMain;
        const effect = isMain ? 'Calls go on without it.' : `It is ${server}.`;
        this.logger.always('warn', () => `${describe(error)} ${effect}`);
        this.emitter.next({ type: 'degraded', server, error });
      },
      recovered: () => {
        this.degraded &&= !isMain;
        this.logger.always('log', () =>
          isMain ? 'Redis is back.' : `Redis is back as ${server}.`,
        );
        this.emitter.next({ type: 'recovered', server });
      },
      fault: (error) => this.error('redis', error),
    };
  }

  close(): void {
    this.emitter.complete();
  }
}

function about({ key, scope, meter }: Subject): Omit<EventOf<'miss'>, 'type'> {
  return { key, scope, method: meter.method };
}
