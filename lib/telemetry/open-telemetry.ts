import { Injectable } from '@nestjs/common';
import type * as Api from '@opentelemetry/api';
import { performance } from 'node:perf_hooks';
import { classNameOf, isObject } from '../runtime/objects.js';
import { COUNTERS } from './meter.js';
import { Telemetry } from './telemetry.js';

const SCOPE = 'nestjs-cache-guard';
const METHOD = 'cache_guard.method';
const ERROR_TYPE = 'error.type';
const SUPPRESS_TRACING = 'OpenTelemetry SDK Context Key SUPPRESS_TRACING';
const SECONDS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];

type Operation = 'load' | 'miss';

export interface Span {
  /** Runs `work` with this as the active span. */
  within<T>(work: () => T): T;
  /** Marks it as failed. Only the class of `error` is recorded, as its text may be personal. */
  fail(error: unknown): void;
  end(): void;
}

export const NO_SPAN: Span = { within: (work) => work(), fail: () => {}, end: () => {} };

/**
 * Spans and metrics, where `@opentelemetry/api` is installed. A hit pays nothing for them: it has
 * no span, and the counters are read from the stats when they are collected. Nothing is labelled
 * by key, as keys are unbounded and may be personal.
 */
@Injectable()
export class OpenTelemetry {
  private installed?: {
    api: typeof Api;
    tracer: Api.Tracer;
    durations: Record<Operation, Api.Histogram>;
  };
  private stopObserving: (() => void) | undefined;

  constructor(private readonly telemetry: Telemetry) {}

  async open(): Promise<void> {
    const api = await importApi();
    if (!api) return;
    const meter = api.metrics.getMeter(SCOPE);
    const histogram = (operation: Operation, description: string): Api.Histogram =>
      meter.createHistogram(`cache_guard.${operation}.duration`, {
        description,
        unit: 's',
        advice: { explicitBucketBoundaries: SECONDS },
      });
    const durations = {
      load: histogram('load', 'How long a guarded method ran'),
      miss: histogram('miss', 'How long a call that missed waited for its answer'),
    };
    this.installed = { api, tracer: api.trace.getTracer(SCOPE), durations };
    this.observe(meter);
  }

  close(): void {
    this.stopObserving?.();
  }

  /** Starts a span under the active one, and times it. */
  begin(operation: Operation, method: string): Span {
    const { installed } = this;
    if (!installed) return NO_SPAN;
    const { api, tracer, durations } = installed;
    const attributes = { [METHOD]: method };
    const span = tracer.startSpan(`cache_guard.${operation} ${method}`, { attributes });
    // With no SDK there is no trace to carry on.
    const context =
      api.trace.isSpanContextValid(span.spanContext()) &&
      api.trace.setSpan(api.context.active(), span);
    const began = performance.now();
    let failure: Api.Attributes = {};
    return {
      within: (work) => (context ? api.context.with(context, work) : work()),
      fail: (error) => {
        failure = { [ERROR_TYPE]: errorType(error) };
        span.setAttributes(failure).setStatus({ code: api.SpanStatusCode.ERROR });
      },
      end: () => {
        const seconds = (performance.now() - began) / 1_000;
        durations[operation].record(seconds, { ...attributes, ...failure });
        span.end();
      },
    };
  }

  /** Runs the library's own background work, which would start a trace with each statement. */
  untraced<T>(work: () => T): T {
    if (!this.installed) return work();
    const { context, createContextKey, ROOT_CONTEXT } = this.installed.api;
    return context.with(ROOT_CONTEXT.setValue(createContextKey(SUPPRESS_TRACING), true), work);
  }

  private observe(meter: Api.Meter): void {
    const described = {
      ...COUNTERS,
      evictions: ['eviction', 'Invalidations by this process that reached Redis'],
    };
    const counters = Object.entries(described).map(([field, [unit, description]]) => {
      const name = `cache_guard.${field.replace(/[A-Z]/g, '_$&').toLowerCase()}`;
      // A unit in braces names what is counted. Prometheus would add any other to the metric's name.
      const counter = meter.createObservableCounter(name, { unit: `{${unit}}`, description });
      return { field: field as keyof typeof described, counter };
    });
    const degraded = meter.createObservableGauge('cache_guard.degraded', {
      description: '1 while Redis is unreachable or refusing writes',
    });
    const lag = meter.createObservableGauge('cache_guard.postgres.lag', {
      unit: 's',
      description: 'The age of the oldest write to PostgreSQL that may not be evicted yet',
    });
    const collect: Api.BatchObservableCallback = (result) => {
      const stats = this.telemetry.stats();
      result.observe(degraded, Number(stats.degraded));
      if (stats.postgres) result.observe(lag, stats.postgres.lag / 1_000);
      for (const { field, counter } of counters) {
        let rest = stats[field];
        for (const [method, counts] of Object.entries(stats.methods)) {
          if (field === 'evictions') break;
          result.observe(counter, counts[field], { [METHOD]: method });
          rest -= counts[field];
        }
        // Evictions and some errors, such as a lost lock, belong to no method.
        if (field === 'evictions' || field === 'errors') result.observe(counter, rest);
      }
    };
    const all = [degraded, lag, ...counters.map(({ counter }) => counter)];
    meter.addBatchObservableCallback(collect, all);
    this.stopObserving = () => meter.removeBatchObservableCallback(collect, all);
  }
}

/** `_OTHER` is OpenTelemetry's word for an error of no known type. */
function errorType(error: unknown): string {
  const name = isObject(error) ? classNameOf(error) : 'Object';
  return name === 'Object' || name === '(anonymous)' ? '_OTHER' : name;
}

/** OpenTelemetry's API, if it is installed. */
async function importApi(): Promise<typeof Api | undefined> {
  // Bundlers take an import for optional only directly inside `try`: see also scripts/build.js.
  try {
    return await import('@opentelemetry/api');
  } catch {
    return undefined;
  }
}
