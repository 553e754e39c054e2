import { AsyncResource } from 'node:async_hooks';
import type { Envelope, EnvelopeSerializer } from '../values/envelope.serializer.js';
import { Condition } from '../runtime/runtime.js';
import type { Meter } from '../telemetry/meter.js';
import type { Call } from '../read/call.js';
import { differences, WHOLE } from '../values/differences.js';
import { kindOf } from '../flight/entry-builder.js';
import type { Entry } from '../read/entry.js';
import type { FlightParts } from '../flight/load.js';
import { isFresh } from '../read/freshness.js';
import type { LoadResult } from '../origin/run.js';

/**
 * How long a write may take to evict after it has committed. It also spaces a method's checks.
 *
 *     a write:  commit ........................ evict
 *     a check:         hit, method gives the new row ....... the entry has gone: no report
 */
const GRACE = 1_000;

type Parts = Pick<FlightParts, 'origin' | 'reader' | 'store' | 'runtime' | 'telemetry'>;

/** One run of a method, and the hits that are checked against it. */
interface Round {
  readonly first: Call;
  /** How many more ids of the first's call may join. */
  room: number;
  pending: number;
}

/** Finds forgotten evictions, by checking a share of hits against the method. It never writes. */
export class Verifier {
  private readonly rounds = new Map<Meter, Round>();
  /** Those on which checks wait, so that a shutdown can end them. */
  private readonly waits = new Set<Condition>();
  private closed = false;

  constructor(
    private readonly parts: Parts,
    private readonly serializer: EnvelopeSerializer,
  ) {}

  /** May check a fresh hit in the background. Call it in the caller's async context. */
  sample(call: Call, entry: Entry): void {
    const { runtime, store, telemetry } = this.parts;
    const { meter } = call;
    const current = this.rounds.get(meter);
    if (current && (current.room === 0 || current.first.others !== call.others)) return;
    // In an outage the database has enough to do. And a call that waited got a load's own result.
    if (this.closed || store.isDegraded || call.hasWaited) return;
    if (runtime.random() >= call.policy.verify) return;

    const round = current ?? this.beginRound(call);
    round.room--;
    round.pending++;
    void this.check(call.forRefresh(), entry)
      .catch((error) => telemetry.error('verify', error, call))
      .finally(() => --round.pending === 0 && this.rounds.delete(meter));
  }

  close(): void {
    this.closed = true;
    for (const wait of this.waits) wait.check();
  }

  /** `Origin` gives the ids of one tick one run. */
  private beginRound(first: Call): Round {
    const round = { first, room: first.target.batch?.size ?? 1, pending: 0 };
    this.rounds.set(first.meter, round);
    if (round.room > 1) this.parts.runtime.soon(() => (round.room = 0));
    return round;
  }

  private async check(call: Call, { envelope }: Entry): Promise<void> {
    const wait = new Condition(this.parts.runtime);
    this.waits.add(wait);
    let paths: string[];
    try {
      const result = await this.load(call, wait);
      paths = result ? this.compare(call, envelope, result) : [];
    } finally {
      await wait.until(() => this.closed, GRACE);
      this.waits.delete(wait);
    }
    if (paths.length === 0 || this.closed) return;
    const { entry, found, at } = await this.parts.reader.read(call);
    const now = found === 'entry' ? entry?.envelope : undefined;
    if (now && isFresh(now, at) && isSameLoad(envelope, now)) {
      this.parts.telemetry.mismatch(call, paths);
    }
  }

  /** Nothing if the method may not run, as when its breaker is open. */
  private async load(call: Call, wait: Condition): Promise<LoadResult | undefined> {
    const context = new AsyncResource('CacheGuardVerify');
    const place = this.parts.origin.join(
      { call, context, parent: undefined, purpose: 'verify', isBackground: true },
      false,
      () => wait.check(),
    );
    await wait.until(() => !place.isQueued || this.closed);
    if (place.state === 'ready' && !this.closed && !call.abortedSignal) return place.load();
    place.leave();
    return undefined;
  }

  /** Compares what hits would return. Payloads may differ for equal values, as a cipher's do. */
  private compare({ policy, target }: Call, cached: Envelope, result: LoadResult): string[] {
    if (result.status === 'failure' || result.hasChangedKey) return [];
    // One that was built from a fallback, or from rows not yet committed, is rightly different.
    if (result.sources?.isDegraded || result.sources?.isPrivate) return [];
    const isCached = cached.kind === 'value';
    // What a run of many ids threw says nothing about one of them.
    if (result.status === 'answer') return isCached && !target.batch ? [WHOLE] : [];
    if (target.unshared !== undefined && result.value === target.unshared) return [];
    const isLoaded = kindOf(result.value) === 'value';
    if (!isCached || !isLoaded) return isCached === isLoaded ? [] : [WHOLE];

    const { serializer } = this;
    const { types } = policy;
    const payload = serializer.encode(result.value, types);
    if (payload === cached.payload) return [];
    const decode = (text: string): unknown => serializer.decode(text, types);
    return differences(decode(cached.payload), decode(payload), types);
  }
}

/** A renewal changes only the write id and the expiry. */
function isSameLoad(before: Envelope, now: Envelope): boolean {
  if (now.writeId === before.writeId) return true;
  const isExtended = now.loadedAt === before.loadedAt && now.expiresAt > before.expiresAt;
  return isExtended && now.payload === before.payload;
}
