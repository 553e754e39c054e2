import { type HttpExceptionOptions, NotFoundException } from '@nestjs/common';
import { CacheWaitTimeoutError } from '../errors.js';
import type { Cancel } from '../runtime/runtime.js';
import { NO_SPAN, type OpenTelemetry } from '../telemetry/open-telemetry.js';
import { AbortListeners } from '../runtime/abort-listeners.js';
import type { Call, Target } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import type { Flights } from '../flight/flights.js';
import type { FlightParts } from '../flight/parts.js';
import type { Outcome, Purpose, Waiter } from '../flight/waiter.js';
import { expiryOf, type Freshness, isFresh, isServed } from '../read/freshness.js';
import type { Reading } from '../read/reader.js';
import type { Refresher } from '../flight/refresher.js';
import type { Validity } from '../validity/validity.js';
import type { Verifier } from '../extras/verifier.js';

type Parts = Pick<FlightParts, 'local' | 'reader' | 'origin' | 'runtime' | 'telemetry'>;

/** Answers a call: from memory, from the store, or by a flight. */
export class ReadPath {
  private readonly aborts = new AbortListeners();

  constructor(
    private readonly parts: Parts,
    private readonly validity: Validity,
    private readonly flights: Flights,
    private readonly refresher: Refresher,
    private readonly verifier: Verifier,
    private readonly otel: OpenTelemetry,
  ) {}

  /** Repeats a hit in memory, unless a load around it or the follower would have a say. */
  repeat(target: Target, argument: unknown): Promise<unknown> | undefined {
    const hit = this.parts.local.lastHit(target, argument);
    if (!hit || this.validity.sources || this.validity.follower) return undefined;
    if (!hit.frozen && !hit.value.isReady(false)) return undefined;
    this.parts.telemetry.hit(hit, 'memory');
    return hit.frozen ?? Promise.resolve(hit.value.take(false));
  }

  /** May throw at once, in place of rejecting. */
  answer(call: Call): Promise<unknown> {
    const { local, reader, origin, telemetry } = this.parts;
    origin.refuseReentry(call);
    call.tellOuter();
    const kept = local.fresh(call);
    if (kept && reader.fits(call, kept)) {
      local.noteHit(call, kept);
      telemetry.hit(call, 'memory');
      return Promise.resolve(this.serve(call, kept, 'fresh'));
    }

    call.keepArguments();
    return this.read(call);
  }

  private read(call: Call): Promise<unknown> {
    const { reader, telemetry } = this.parts;
    return reader.read(call).then((read) => {
      const reading = this.orKeptForOutage(call, read);
      const freshness = reader.judge(call, reading);
      if (!isServed(freshness)) {
        const catchingUp = (call.policy.postgres || read.entry) && this.validity.catchUp();
        if (catchingUp) return catchingUp.then(() => this.read(call));
        if (read.evictedBy !== undefined) telemetry.evictedBy(call, read.evictedBy);
        telemetry.record('miss', call);
        return this.load(call, 'miss', reading, freshness === 'stale-if-error');
      }
      if (reading !== read) {
        telemetry.record('outage-hit', call);
        call.outer?.degrade();
      }
      if (freshness === 'stale') telemetry.record('stale', call);
      else telemetry.hit(call, reading === read ? 'store' : 'memory');
      return this.serve(call, reading.entry!, freshness);
    });
  }

  /** Loads now, whatever is stored. Readers keep the old value meanwhile. */
  async reload(call: Call): Promise<unknown> {
    this.parts.origin.refuseReentry(call);
    call.tellOuter();
    call.keepArguments();
    return this.load(call, 'reload', await this.parts.reader.read(call), false);
  }

  async peek(call: Call): Promise<{ value: unknown; stale: boolean } | undefined> {
    call.tellOuter();
    const { entry, found, at } = await this.parts.reader.read(call);
    if (!entry || found !== 'entry') return undefined;
    const isNotFound = entry.envelope.kind === 'not-found';
    const stale = !isFresh(entry.envelope, at, call.policy);
    // A batch reads a 404 as a missing row.
    if (isNotFound && (stale || !call.target.batch)) return undefined;
    if (!this.parts.reader.fits(call, entry)) return undefined;
    if (call.outer) inherit(call, entry, stale ? 'stale' : 'fresh');
    const value = isNotFound ? null : entry.open(call.policy.types).take(call.policy.immutable);
    return { value, stale };
  }

  private orKeptForOutage(call: Call, reading: Reading): Reading {
    const entry = reading.found === 'unknown' && this.parts.local.inOutage(call);
    return entry ? { ...reading, entry } : reading;
  }

  private async load(
    call: Call,
    purpose: Purpose,
    reading: Reading,
    hasStale: boolean,
  ): Promise<unknown> {
    const { flights } = this;
    // A batch has a span for each run, not one for each id.
    const span = call.target.batch ? NO_SPAN : this.otel.begin('miss', call.meter.method);
    const stale = hasStale ? reading : undefined;
    try {
      call.askForSignal();
      let outcome = await this.wait(
        span.within(() => flights.join(call, purpose, reading)),
        stale,
      );
      while (outcome.status === 'busy' || outcome.status === 'alone') {
        const isShared: boolean = outcome.status === 'busy';
        outcome = await this.wait(
          span.within(() => flights.joinUnguarded(call, reading, isShared)),
          stale,
        );
      }
      // The outer load may catch an error and go on.
      if (outcome.sources) call.outer?.inherit(outcome.sources);
      if (outcome.status === 'failure' || ('error' in outcome && !outcome.sources))
        call.outer?.degrade();
      if (outcome.status === 'failure' && purpose === 'miss') {
        span.fail(outcome.error);
        const masked =
          call.policy.staleIfError && (await this.staleFor(call, stale, outcome.error));
        if (!masked) return await this.fallBack(call, outcome.error);
        outcome = masked;
      }
      if ('error' in outcome) throw outcome.error;
      if (outcome.status === 'entry') return this.serve(call, outcome.entry, outcome.freshness);
      return 'value' in outcome ? outcome.value : undefined;
    } finally {
      span.end();
    }
  }

  /** Lets a waiter leave its flight early: when its caller aborts, or with its stale value. */
  private wait(waiter: Waiter, stale: Reading | undefined): Promise<Outcome> {
    const { call } = waiter;
    const { signal, policy } = call;
    if (!signal && !stale) return waiter.outcome;
    const stops: Cancel[] = [];
    const takeStale = async (error: Error): Promise<void> => {
      const outcome = await this.staleFor(call, stale, error, waiter);
      if (outcome) waiter.settle(outcome);
    };

    if (signal) {
      const abort = (): void =>
        waiter.settle({ status: 'answer', error: signal.reason as unknown });
      stops.push(this.aborts.add(signal, abort));
    }
    if (stale && policy.staleIfError) waiter.onFailureElsewhere = takeStale;
    if (stale && policy.softTimeout !== undefined) {
      const onTimeout = (): void => {
        // The load goes on, though no caller may be left to wait for it.
        this.refresher.refresh(call, stale.entry!);
        const message = `The load took longer than softTimeout (${policy.softTimeout} ms).`;
        void takeStale(new CacheWaitTimeoutError(call.key, message));
      };
      stops.push(this.parts.runtime.after(policy.softTimeout, onTimeout));
    }
    return waiter.outcome.finally(() => stops.forEach((stop) => stop()));
  }

  /** The expired value in place of an error, unless it was evicted while the call waited. */
  private async staleFor(
    call: Call,
    stale: Reading | undefined,
    error: unknown,
    waiter?: Waiter,
  ): Promise<Outcome | undefined> {
    if (!stale) return undefined;
    const { reader, telemetry } = this.parts;
    const latest = await reader.read(call);
    const reading = latest.found === 'unknown' ? { ...latest, entry: stale.entry } : latest;
    const freshness = reader.judge(call, reading);
    if (freshness === 'missing' || waiter?.isSettled) return undefined;
    if (freshness !== 'fresh') telemetry.masked(call, 'stale', error);
    return { status: 'entry', entry: reading.entry!, freshness };
  }

  private fallBack(call: Call, error: unknown): unknown {
    const { fallback } = call.policy;
    if (!fallback) throw error;
    call.source = 'fallback';
    this.parts.telemetry.masked(call, 'fallback', error);
    return fallback.call(call.self, error, ...call.args);
  }

  /** With no `freshness`, the entry is the result of a load. */
  private serve(call: Call, entry: Entry, freshness: Freshness | undefined): unknown {
    if (call.outer) inherit(call, entry, freshness);
    if (freshness) call.source = entry;
    if (freshness === 'fresh') this.refresher.keepFresh(call, entry);
    else if (freshness === 'stale') this.refresher.refresh(call, entry);
    if (call.policy.verify > 0 && freshness === 'fresh') this.verifier.sample(call, entry);

    const value = freshness ? entry.open(call.policy.types) : entry.opened;
    if (entry.envelope.kind !== 'not-found') return value.take(call.policy.immutable);
    if (call.target.batch) return null;
    throw notFound(value.take(false));
  }
}

/**
 * The outer load takes the names and not their stamps. The entry was valid at some time after that
 * load began, so the ledger will show any eviction that the entry does not reflect.
 */
function inherit({ outer, policy }: Call, entry: Entry, freshness: Freshness | undefined): void {
  const { envelope } = entry;
  outer!.add(entry.names);
  if (envelope.expired || (freshness && freshness !== 'fresh')) outer!.degrade();
  else outer!.expireBy(freshness ? expiryOf(envelope, policy) : envelope.expiresAt);
}

/** Nest 12 keeps an `errorCode` on the exception as well as in its response. */
function notFound(response: unknown): NotFoundException {
  const errorCode = (response as HttpExceptionOptions | undefined)?.errorCode;
  return new NotFoundException(response, errorCode === undefined ? undefined : { errorCode });
}
