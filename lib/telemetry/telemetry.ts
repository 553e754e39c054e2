import { Injectable } from '@nestjs/common';
import { Subject as Emitter } from 'rxjs';
import { CacheConfigError } from '../errors.js';
import type { StoreObserver } from '../store/store.interface.js';
import { COUNTER_NAMES, Meter, zeroCounts } from './meter.js';
import type { CacheStats, PostgresStats, Subject } from './meter.js';
import { describe, QuietLogger } from './quiet-logger.js';
import { countText, Reporter } from './report.js';
import { type Miss, refusalText } from './without-values.js';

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

const COUNTER_OF = {
  stale: 'staleHits',
  miss: 'misses',
  wait: 'waits',
  fenced: 'fenced',
  'outage-hit': 'outageHits',
} as const;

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

const RATIONED =
  'refuses ids that are not in `knownIds`, as `unknownPerSecond` is used up. If they exist, check ' +
  'that `all` gives them, and that what creates a row evicts its key.';

const MISMATCH =
  'A write may have forgotten its eviction, or the result depends on more than its key.';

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

const OVERTAKEN =
  'An eviction came while the load ran, or the load read a replica that lags behind it. Evict ' +
  'less broadly, load faster, or check the replica.';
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

  record(type: keyof typeof COUNTER_OF | 'renew', call: Subject & { readonly id: string }): void {
    if (type !== 'renew') call.meter.counts[COUNTER_OF[type]]++;
    if (type === 'fenced') this.notStored(call.meter, OVERTAKEN);
    if (type === 'miss') this.reporter.missed(call.meter, call.id);
    if (this.emitter.observed) this.emitter.next({ type, ...about(call) });
  }

  loadBegan(call: Subject): void {
    call.meter.counts.loads++;
    this.reporter.checkSavings(call.meter);
  }

  loadEnded(
    call: Subject,
    how: Pick<EventOf<'load'>, 'duration' | 'background' | 'outcome' | 'batchSize'>,
  ): void {
    if (this.emitter.observed) this.emitter.next({ type: 'load', ...about(call), ...how });
  }

  refused(call: Subject, reason: EventOf<'refused'>['reason']): void {
    const { method, counts } = call.meter;
    counts.refusals++;
    if (reason === 'unknown-id') this.warn(`unknown-id ${method}`, () => `${method} ${RATIONED}`);
    if (this.emitter.observed) this.emitter.next({ type: 'refused', ...about(call), reason });
  }

  mismatch(call: Subject, paths: readonly string[]): void {
    const { method, counts } = call.meter;
    counts.mismatches++;
    const what = `${method} now gives another result than the cached one`;
    this.warn(`mismatch ${method}`, () => `${what}, at ${paths.join(', ')}. ${MISMATCH}`);
    this.emitter.next({ type: 'mismatch', ...about(call), paths });
  }

  noFilter({ method }: Meter, reason: string): void {
    this.warn(`filter ${method}`, () => `${method} takes every id for known: ${reason}`);
  }

  /** The log names neither the scope nor the source, which may be personal. The event does. */
  breakerChanged({ meter, scope }: Subject, source: string | undefined, isOpen: boolean): void {
    const { method } = meter;
    const change = isOpen
      ? 'keeps failing, so its breaker is open'
      : 'works, so its breaker is closed';
    const where = source !== undefined ? ' for some keys' : scope !== null ? ' in one scope' : '';
    this.warn(`breaker ${isOpen} ${method}`, () => `${method} ${change}${where}.`);
    const which = { ...(scope !== null && { scope }), ...(source !== undefined && { source }) };
    this.emitter.next({ type: 'breaker', method, ...which, state: isOpen ? 'open' : 'closed' });
  }

  /** A failure that the caller will not see. */
  masked(call: Miss, by: 'stale' | 'fallback', error: unknown): void {
    const { method, counts } = call.meter;
    const answer = by === 'stale' ? 'an expired value' : 'its fallback';
    this.warn(`${by} ${method}`, () => `${method} failed and gave ${answer}: ${describe(error)}`);
    if (by === 'stale') {
      call.meter.staleAfterMiss++;
      return this.record('stale', call);
    }
    counts.fallbacks++;
    if (this.emitter.observed) this.emitter.next({ type: 'fallback', ...about(call), error });
  }

  failedUnheard({ method }: Meter, error: unknown): void {
    const message = `${method} failed after its callers had stopped waiting`;
    this.warn(`unheard ${method}`, () => `${message}: ${describe(error)}`);
  }

  bypassed(meter: Meter, reason: EventOf<'bypass'>['reason']): void {
    const { method } = meter;
    if (reason !== 'bypass' && reason !== 'transaction' && reason !== 'argument')
      this.warn(`${reason} ${method}`, () => `${method} ran uncached: ${BYPASS[reason]}`);
    this.notStored(meter, `It ran uncached: ${BYPASS[reason]}`);
    // A call that starves has been counted as a miss, and its run as a load.
    if (reason !== 'starving') {
      meter.bypassed++;
      this.reporter.checkSavings(meter);
    }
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
