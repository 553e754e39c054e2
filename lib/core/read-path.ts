import { type HttpExceptionOptions, NotFoundException } from '@nestjs/common';
import { CacheWaitTimeoutError } from '../errors.js';
import type { Verifier } from '../extras/verifier.js';
import type { Flights } from '../flight/flight.js';
import type { FlightParts } from '../flight/load.js';
import type { Refresher } from '../flight/refresher.js';
import type { Outcome, Purpose, Waiter } from '../flight/waiters.js';
import { findScope, type Scope } from '../options/scopes.js';
import { Call, type Target } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import { expiryOf, type Freshness, isServed } from '../read/freshness.js';
import type { Reading } from '../read/reader.js';
import { onAbort } from '../runtime/runtime.js';
import { NO_SPAN } from '../telemetry/open-telemetry.js';
import type { Follower } from '../validity/validity.js';
import { answerEach, callsOf, resultOf } from './calls.js';
import { runUncached } from './uncached.js';

export interface CoreParts extends FlightParts {
  readonly flights: Flights;
  readonly refresher: Refresher;
  readonly verifier: Verifier;
}

/** Answers a call: uncached, from memory, from the store, or by a flight. */
export class ReadPath {
  constructor(private readonly parts: CoreParts) {}

  /** Where every call enters. May throw at once, in place of rejecting. */
  call(
    target: Target,
    self: unknown,
    args: readonly unknown[],
    givenScope?: Scope,
    onCall?: (call: Call) => void,
  ): Promise<unknown> {
    const { parts } = this;
    const { runtime, settings, telemetry, validity } = parts;
    const reason = this.reasonToBypass(target, self, args);
    // With no scope the call runs uncached: it has a reason to, or its tenant was lost.
    const scope = reason ? undefined : findScope(settings, givenScope);
    if (scope === undefined) {
      if (reason !== 'disabled') telemetry.bypassed(target.meter, reason ?? 'lost-scope');
      return runUncached({ target, self, args }, givenScope, parts);
    }
    if (target.batch)
      return this.answerBatch(target, callsOf({ target, self, args }, scope, parts));
    const call = new Call(target, self, args, scope, runtime.moment(), validity);
    onCall?.(call);
    // The cache's own trips to Redis are no reads of the outer load.
    return call.outer ? validity.aside(() => this.answer(call)) : this.answer(call);
  }

  reasonToBypass(
    { policy }: Target,
    self: unknown,
    args: readonly unknown[],
  ): 'disabled' | 'bypass' | ReturnType<Follower['reasonToBypass']> {
    const { settings, validity } = this.parts;
    if (!settings.enabled) return 'disabled';
    if (validity.transaction) return 'bypass';
    if (policy.bypass && Reflect.apply(policy.bypass, self, args)) return 'bypass';
    return validity.follower?.reasonToBypass(policy, args);
  }

  /** A `reload` runs the method even if a fresh entry is stored. */
  answer(call: Call, purpose: 'miss' | 'reload' = 'miss'): Promise<unknown> {
    const { local, reader, origin, telemetry } = this.parts;
    if (call.outer) {
      origin.refuseReentry(call);
      call.tellOuter();
    }
    const kept = call.policy.memoryTtl > 0 && purpose === 'miss' && local.fresh(call);
    if (kept && reader.fits(call, kept)) {
      telemetry.hit(call, 'memory');
      return Promise.resolve(this.serve(call, kept, 'fresh'));
    }
    call.keepArguments();
    if (purpose === 'miss') return this.read(call);
    return reader.read(call).then((reading) => this.load(call, purpose, reading, undefined));
  }

  private async answerBatch(target: Target, calls: Call[]): Promise<unknown> {
    target.meter.batches++;
    const answerAll = (): Promise<unknown[]> => answerEach(calls, (call) => this.answer(call));
    return resultOf(target, calls, await this.parts.validity.aside(answerAll));
  }

  private read(call: Call): Promise<unknown> {
    const { reader, local, telemetry, validity } = this.parts;
    return reader.read(call).then((read) => {
      const kept = read.found === 'unknown' && local.inOutage(call);
      const reading = kept ? { ...read, entry: kept } : read;
      const freshness = reader.judge(call, reading);
      if (!isServed(freshness)) {
        // A follower that lags objects to entries. Once it has caught up, this one may be served.
        const catchingUp = (call.policy.postgres || read.entry) && validity.follower?.catchUp();
        if (catchingUp) return catchingUp.then(() => this.read(call));
        const evictedBy = read.evictedBy ?? validity.fences.recent.causeOfMiss(call.id);
        if (evictedBy !== undefined) telemetry.reporter.evictedBy(call, evictedBy);
        telemetry.record('miss', call);
        const stale = freshness === 'stale-if-error' ? reading.entry : undefined;
        return this.load(call, 'miss', reading, stale);
      }
      if (kept) {
        telemetry.record('outage-hit', call);
        call.outer?.degrade();
      }
      if (freshness === 'stale') telemetry.record('stale', call);
      else telemetry.hit(call, kept ? 'memory' : 'store');
      return this.serve(call, reading.entry!, freshness);
    });
  }

  /** Waits for a load. `stale` is an expired value, to serve if the load fails or is slow. */
  private async load(
    call: Call,
    purpose: Purpose,
    reading: Reading,
    stale?: Entry,
  ): Promise<unknown> {
    const { flights, otel } = this.parts;
    // A batch has a span for each run, and its signal is known already.
    const span = call.target.batch ? NO_SPAN : otel.begin('miss', call.meter.method);
    try {
      call.askForSignal();
      const waiter = span.within(() => flights.join(call, purpose, reading));
      let outcome = await this.wait(waiter, stale);
      // `busy`: it is inside a load, and to wait could deadlock. `alone`: the result cannot be
      // shared. Either way it loads unguarded. Only `busy` calls of one outer load share that, so
      // there are two more rounds at most.
      while (outcome.status === 'busy' || outcome.status === 'alone') {
        const mayShare: boolean = outcome.status === 'busy';
        const next = span.within(() => flights.joinUnguarded(call, 'reload', reading, mayShare));
        outcome = await this.wait(next, stale);
      }
      if (call.outer) tellOuterOfLoad(call, outcome);

      if (outcome.status === 'failure' && purpose === 'miss') {
        const { error } = outcome;
        span.fail(error);
        const masked =
          stale && call.policy.staleIfError && (await this.staleFor(call, stale, error));
        if (!masked) return await this.fallBack(call, error);
        outcome = masked;
      }
      if ('error' in outcome) throw outcome.error;
      if (outcome.status === 'entry') return this.serve(call, outcome.entry, outcome.freshness);
      return (outcome as { value: unknown }).value;
    } finally {
      span.end();
    }
  }

  /** Lets a waiter leave its flight early: when its caller aborts, or with its stale value. */
  private wait(waiter: Waiter, stale: Entry | undefined): Promise<Outcome> {
    const { call } = waiter;
    const { signal, policy } = call;
    if (!signal && !stale) return waiter.outcome;
    // An `answer`, so that no stale value or fallback replaces it.
    const abort = (): void => waiter.settle({ status: 'answer', error: signal!.reason as unknown });
    const takeStale = async (error: Error): Promise<void> => {
      const outcome = await this.staleFor(call, stale!, error, waiter);
      if (outcome) waiter.settle(outcome);
    };
    const onTimeout = (): void => {
      // The load goes on, though no caller may be left to wait for it.
      this.parts.refresher.refresh(call, stale!);
      const message = `The load took longer than softTimeout (${policy.softTimeout} ms).`;
      void takeStale(new CacheWaitTimeoutError(call.key, message));
    };

    const stops = signal ? [onAbort(signal, abort)] : [];
    if (stale && policy.staleIfError) waiter.onFailureElsewhere = takeStale;
    if (stale && policy.softTimeout !== undefined) {
      stops.push(this.parts.runtime.after(policy.softTimeout, onTimeout));
    }
    return waiter.outcome.finally(() => stops.forEach((stop) => stop()));
  }

  /** The expired value in place of an error, unless it was evicted while the call waited. */
  private async staleFor(
    call: Call,
    stale: Entry,
    error: unknown,
    waiter?: Waiter,
  ): Promise<Outcome | undefined> {
    const { reader, telemetry } = this.parts;
    const latest = await reader.read(call);
    const reading = latest.found === 'unknown' ? { ...latest, entry: stale } : latest;
    const freshness = reader.judge(call, reading);
    if (freshness === 'missing' || waiter?.isSettled) return undefined;
    if (freshness !== 'fresh') {
      call.meter.staleAfterMiss++;
      telemetry.warnOf(call, 'failed and gave an expired value', error);
      telemetry.record('stale', call);
    }
    return { status: 'entry', entry: reading.entry!, freshness };
  }

  private fallBack(call: Call, error: unknown): unknown {
    const { fallback } = call.policy;
    if (!fallback) throw error;
    call.source = 'fallback';
    this.parts.telemetry.warnOf(call, 'failed and gave its fallback', error);
    this.parts.telemetry.record('fallback', call, { error });
    return fallback.call(call.self, error, ...call.args);
  }

  /** With no `freshness`, the entry is the result of a load. */
  private serve(call: Call, entry: Entry, freshness: Freshness | undefined): unknown {
    const { refresher, verifier } = this.parts;
    if (call.outer) tellOuterOfEntry(call, entry, freshness);
    if (freshness) call.source = entry;
    if (freshness === 'fresh') refresher.keepFresh(call, entry);
    else if (freshness === 'stale') refresher.refresh(call, entry);
    if (call.policy.verify > 0 && freshness === 'fresh') verifier.sample(call, entry);

    const value = freshness ? entry.open(call.policy.types) : entry.opened;
    if (entry.envelope.kind !== 'not-found') return value.take(call.policy.immutable);
    if (call.target.batch) return null;
    // Nest 12 keeps an `errorCode` on the exception as well as in its response.
    const response = value.take(false);
    const errorCode = (response as HttpExceptionOptions | undefined)?.errorCode;
    throw new NotFoundException(response, errorCode === undefined ? undefined : { errorCode });
  }
}

/** The load around the call may catch an error and go on, and its result is then never fresh. */
function tellOuterOfLoad({ outer }: Call, outcome: Outcome): void {
  if (outcome.sources) outer!.inherit(outcome.sources);
  // An error with no sources, such as the caller's abort, is no load's result.
  if (outcome.status === 'failure' || ('error' in outcome && !outcome.sources)) outer!.degrade();
}

/**
 * The outer load takes the names and not their stamps. The entry was valid at some time after that
 * load began, so the ledger will show any eviction that the entry does not reflect.
 */
export function tellOuterOfEntry(
  { outer, policy }: Call,
  entry: Entry,
  freshness?: Freshness,
): void {
  const { envelope } = entry;
  outer!.add(entry.names);
  if (envelope.expired || (freshness && freshness !== 'fresh')) outer!.degrade();
  else outer!.expireBy(freshness ? expiryOf(envelope, policy) : envelope.expiresAt);
}
