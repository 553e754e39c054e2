import type { Flights } from '../flight/flight.js';
import type { FlightParts } from '../flight/load.js';
import type { Outcome } from '../flight/waiters.js';
import type { Call } from '../read/call.js';
import type { Entry } from '../read/entry.js';
import { isFresh } from '../read/freshness.js';
import { readingOf } from '../read/reader.js';
import type { Meter } from '../telemetry/meter.js';
import { differences, WHOLE } from '../values/differences.js';
import type { Envelope } from '../values/envelope.serializer.js';

/**
 * How long a write may take to evict after it has committed. It also spaces a method's checks.
 *
 *     a write:  commit ........................ evict
 *     a check:         hit, method gives the new row ....... the entry has gone: no report
 */
const GRACE = 1_000;
const CAUSES =
  'A write may have forgotten its eviction, or the result depends on more than its key.';

/** One run of a method, and the hits that are checked against it. */
interface Round {
  /** The ids of one call share these, and `Origin` gives them one run. */
  readonly others: Call['others'];
  /** How many more ids may join. */
  room: number;
  pending: number;
}

/** Finds forgotten evictions, by checking a share of hits against the method. It never writes. */
export class Verifier {
  private readonly rounds = new Map<Meter, Round>();
  private closed = false;

  constructor(
    private readonly parts: FlightParts,
    private readonly flights: Flights,
  ) {}

  /** May check a fresh hit in the background. Call it in the caller's async context. */
  sample(call: Call, entry: Entry): void {
    const { runtime, store, telemetry } = this.parts;
    const { meter } = call;
    const current = this.rounds.get(meter);
    if (current && (current.room === 0 || current.others !== call.others)) return;
    // In an outage the database has enough to do. And a call that waited got a load's own result.
    if (this.closed || store.isDegraded || call.hasWaited || call.abortedSignal) return;
    if (runtime.random() >= call.policy.verify) return;

    const round = current ?? {
      others: call.others,
      room: call.target.batch?.size ?? 1,
      pending: 0,
    };
    this.rounds.set(meter, round);
    round.room--;
    round.pending++;
    void this.check(call.forRefresh(), entry)
      .catch((error) => telemetry.error('verify', error, call))
      .finally(() => --round.pending === 0 && this.rounds.delete(meter));
  }

  close(): void {
    this.closed = true;
  }

  private async check(call: Call, entry: Entry): Promise<void> {
    const { reader, runtime, telemetry } = this.parts;
    const outcome = await this.flights.joinUnguarded(call, 'verify', readingOf(entry)).outcome;
    await new Promise<void>((resolve) => runtime.after(GRACE, resolve));
    const paths = this.closed ? [] : this.compare(call, entry.envelope, outcome);
    if (paths.length === 0) return;
    const { entry: latest, found, at } = await reader.read(call);
    const now = found === 'entry' ? latest?.envelope : undefined;
    if (!now || !isFresh(now, at) || !isSameLoad(entry.envelope, now)) return;
    const what = `${call.meter.method} now gives another result than the cached one`;
    telemetry.warn(what, () => `${what}, at ${paths.join(', ')}. ${CAUSES}`);
    telemetry.record('mismatch', call, { paths });
  }

  /** Compares what hits would return. Payloads may differ for equal values, as a cipher's do. */
  private compare({ policy, target }: Call, cached: Envelope, outcome: Outcome): string[] {
    // One that was built from a fallback, or from rows not yet committed, is rightly different.
    if (outcome.sources?.isDegraded || outcome.sources?.isPrivate) return [];
    const isCached = cached.kind === 'value';
    // What a run of many ids threw says nothing about one of them.
    if (outcome.status === 'answer') return isCached && !target.batch ? [WHOLE] : [];
    if (outcome.status !== 'entry') return [];
    const { kind, payload } = outcome.entry.envelope;
    if (payload === cached.payload) return [];
    const decode = (text: string): unknown => this.parts.serializer.decode(text, policy.types);
    const value = decode(payload);
    if (kind !== 'value') return isCached ? [WHOLE] : [];
    if (value === target.unshared) return [];
    return isCached ? differences(decode(cached.payload), value, policy.types) : [WHOLE];
  }
}

/** A renewal changes only the write id and the expiry. */
function isSameLoad(before: Envelope, now: Envelope): boolean {
  if (now.writeId === before.writeId) return true;
  const isExtended = now.loadedAt === before.loadedAt && now.expiresAt > before.expiresAt;
  return isExtended && now.payload === before.payload;
}
