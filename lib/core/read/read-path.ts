import { type HttpExceptionOptions, Injectable, NotFoundException } from '@nestjs/common';
import type { SharedValue } from '../../envelope/shared-value.js';
import { OpenTelemetry } from '../../telemetry/open-telemetry.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { Entry } from '../entry.js';
import { Rebuilder } from '../rebuild/rebuilder.js';
import { Upkeep } from '../rebuild/upkeep.js';
import { isFresh, isServed, judge, type Verdict } from '../strategy.js';
import { MemoryTier } from './memory-tier.js';
import { Reader, type Reading } from './reader.js';

/** Answers a call: from memory, from the store, or by the rebuild path. */
@Injectable()
export class ReadPath {
  constructor(
    private readonly memory: MemoryTier,
    private readonly reader: Reader,
    private readonly rebuilder: Rebuilder,
    private readonly upkeep: Upkeep,
    private readonly telemetry: Telemetry,
    private readonly otel: OpenTelemetry,
  ) {}

  /** May throw at once, in place of rejecting. */
  answer(call: Call): Promise<unknown> {
    this.rebuilder.refuseReentry(call);
    const kept = this.memory.get(call);
    if (kept && this.open(call, kept)) {
      this.telemetry.hit(call, 'memory');
      return Promise.resolve(this.serve(call, kept, 'fresh'));
    }

    return this.reader.read(call).then((reading) => {
      const verdict = this.consider(call, reading);
      if (verdict === 'fresh') this.telemetry.hit(call, 'store');
      else this.telemetry.record(verdict === 'stale' ? 'stale' : 'miss', call);
      return isServed(verdict)
        ? this.serve(call, reading.entry!, verdict)
        : this.miss(call, reading, verdict);
    });
  }

  async peek(call: Call): Promise<{ value: unknown; stale: boolean } | undefined> {
    const { entry, at } = await this.reader.read(call);
    const value = entry && entry.envelope.kind !== 'not-found' && this.open(call, entry);
    if (!value) return undefined;
    const stale = !isFresh(entry.envelope, at);
    return { value: value.take(call.policy.immutable), stale };
  }

  /** Joins a load, and reads again whenever that ends with nothing that this call may take. */
  private async miss(call: Call, reading: Reading, verdict: Verdict): Promise<unknown> {
    const span = this.otel.begin('miss', call.meter.method);
    try {
      while (!isServed(verdict)) {
        const outcome = await span.within(() => this.rebuilder.join(call, reading));
        if (outcome.status === 'value') return outcome.take(call.policy.immutable);
        if (outcome.status === 'answer') throw outcome.error;
        if (outcome.status === 'failure') {
          span.fail();
          return await this.recover(call, outcome.error, verdict === 'spare' ? reading : undefined);
        }
        reading = await this.reader.read(call);
        verdict = this.consider(call, reading);
      }
      return this.serve(call, reading.entry!, verdict);
    } finally {
      span.end();
    }
  }

  private async recover(call: Call, error: unknown, spare: Reading | undefined): Promise<unknown> {
    if (spare) {
      // It may have been evicted while the call waited.
      const latest = await this.reader.read(call);
      const reading = latest.seen === undefined ? { ...spare, at: latest.at } : latest;
      const verdict = this.consider(call, reading);
      if (verdict !== 'missing') {
        if (verdict !== 'fresh') this.telemetry.masked(call, 'stale', error);
        return this.serve(call, reading.entry!, verdict);
      }
    }
    const { fallback } = call.policy;
    if (!fallback) throw error;
    call.source = 'fallback';
    this.telemetry.masked(call, 'fallback', error);
    return fallback.call(call.self, error, ...call.args);
  }

  private consider(call: Call, { entry, asked, at }: Reading): Verdict {
    if (!entry) return 'missing';
    const verdict = judge(entry.envelope, call.policy, at);
    if (verdict === 'missing' || !this.open(call, entry)) return 'missing';
    if (verdict === 'fresh') this.memory.fill(call, entry, asked);
    return verdict;
  }

  private open(call: Call, entry: Entry): SharedValue | undefined {
    try {
      const value = entry.open(call.policy.types);
      value.prepare(call.policy.immutable);
      return value;
    } catch (error) {
      this.telemetry.error('decode', error, call);
      return undefined;
    }
  }

  private serve(call: Call, entry: Entry, verdict: Verdict): unknown {
    call.source = entry;
    if (verdict === 'fresh') this.upkeep.keepFresh(call, entry);
    else if (verdict === 'stale') this.upkeep.refresh(call, entry);

    const value = entry.open(call.policy.types);
    if (entry.envelope.kind === 'not-found') throw notFound(value.take(false));
    return value.take(call.policy.immutable);
  }
}

/** Nest 12 keeps an `errorCode` on the exception as well as in its response. */
function notFound(response: unknown): NotFoundException {
  const errorCode = (response as HttpExceptionOptions | undefined)?.errorCode;
  return new NotFoundException(response, errorCode === undefined ? undefined : { errorCode });
}
