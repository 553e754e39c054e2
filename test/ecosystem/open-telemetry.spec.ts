import { beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { type CacheGuardOptions, HotCache } from 'nestjs-cache-guard';
import { readFileSync } from 'node:fs';
import { OpenTelemetry } from '../../lib/telemetry/open-telemetry.js';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';

const EMAIL = 'someone@example.test';
const FIND = '{cache_guard_method="Users.find"}';

@Injectable()
class Users {
  query = async (): Promise<unknown> => 'row';

  @HotCache({ ttl: '1h', key: (email) => `user:${email}` })
  find(_email: string): Promise<unknown> {
    return this.query();
  }

  @HotCache({ ttl: '1h', strategy: 'logical-expire', key: 'top' })
  top(): Promise<unknown> {
    return this.query();
  }
}

const exported = new InMemorySpanExporter();
const tracer = trace.getTracer('test');
let redis: RedisServer;
let prometheus: PrometheusExporter;

beforeAll(async () => {
  redis = await RedisServer.start();
  const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exported)] });
  provider.register();
  onCleanUp(() => provider.shutdown());
});

beforeEach(() => {
  exported.reset();
  prometheus = new PrometheusExporter({ preventServerStart: true });
  metrics.disable();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [prometheus] }));
});

async function start(options: Partial<CacheGuardOptions> = {}) {
  const app = await startApp({ redis: redis.url, ...options }, { providers: [Users] });
  return { ...app, users: app.module.get(Users) };
}

function inSpan<T>(name: string, work: () => Promise<T>) {
  return tracer.startActiveSpan(name, (span) => work().finally(() => span.end()));
}

/** `parent > child`, for each span that has ended. */
function family() {
  const spans = exported.getFinishedSpans();
  const nameOf = (id?: string) => spans.find((span) => span.spanContext().spanId === id)?.name;
  return spans.map((span) => `${nameOf(span.parentSpanContext?.spanId) ?? ''} > ${span.name}`);
}

/** The text that Prometheus would get, and its samples without the labels of the SDK's own. */
async function scrape() {
  const text = new PrometheusSerializer().serialize((await prometheus.collect()).resourceMetrics);
  const lines = text.replace(/,?otel_scope_\w+="[^"]*"/g, '').replaceAll('{}', '');
  const rows = [...lines.matchAll(/^(cache_guard\S+) (\S+)$/gm)];
  return {
    text,
    samples: Object.fromEntries(rows.map(([, name, value]) => [name, Number(value)])),
  };
}

describe('Spans', () => {
  it("nest a miss, its load and the load's own work under the caller's span", async () => {
    const { users } = await start();
    users.query = () => inSpan('SELECT', async () => 'row');
    await inSpan('request', () => users.find(EMAIL));
    expect(family()).toEqual([
      'cache_guard.load Users.find > SELECT',
      'cache_guard.miss Users.find > cache_guard.load Users.find',
      'request > cache_guard.miss Users.find',
      ' > request',
    ]);
  });

  it('are not made for a hit', async () => {
    const { users } = await start();
    await users.find(EMAIL);
    exported.reset();
    await inSpan('request', () => users.find(EMAIL));
    expect(family()).toEqual([' > request']);
  });

  it('show each waiting call in its own trace, and the load in one', async () => {
    const { users, cache } = await start();
    const load = gate();
    users.query = load.pass;
    const pending = times(2, (index) => inSpan(`request ${index}`, () => users.find(EMAIL)));
    await until(() => cache.stats().misses === 2);
    load.open();
    await pending;
    expect(family().sort()).toEqual([
      ' > request 0',
      ' > request 1',
      'cache_guard.miss Users.find > cache_guard.load Users.find',
      'request 0 > cache_guard.miss Users.find',
      'request 1 > cache_guard.miss Users.find',
    ]);
  });

  it('put a background load in the trace of the call that started it', async () => {
    const { users, cache } = await start();
    await users.top();
    await cache.expire('top');
    exported.reset();
    await inSpan('request', () => users.top());
    await until(() => family().length === 2);
    expect(family()).toContain('request > cache_guard.load Users.top');
  });

  it("mark a failure as an error, but not the origin's answer", async () => {
    const { users } = await start();
    const statusesAfter = async (error: Error) => {
      exported.reset();
      users.query = () => Promise.reject(error);
      await rejection(users.find(EMAIL));
      return exported.getFinishedSpans().map(({ status }) => status.code);
    };
    const { ERROR, UNSET } = SpanStatusCode;
    expect(await statusesAfter(new Error('Down'))).toEqual([ERROR, ERROR]);
    expect(await statusesAfter(new NotFoundException())).toEqual([UNSET, UNSET]);
  });

  it('name the method, and never the key, the scope or the error', async () => {
    const { users } = await start({ scope: () => EMAIL });
    users.query = () => Promise.reject(new Error(`No answer for ${EMAIL}`));
    await rejection(users.find(EMAIL));
    const spans = exported.getFinishedSpans();
    const attributes = {
      'cache_guard.method': 'Users.find',
      'error.type': expect.stringMatching(/^\w+$/),
    };
    expect(spans.map((span) => span.attributes)).toEqual([attributes, attributes]);
    const rest = spans.map(({ name, status, events }) => ({ name, status, events }));
    expect(JSON.stringify(rest)).not.toContain(EMAIL);
  });
});

describe('A failure', () => {
  class QueryFailedError extends Error {}

  it.each([
    ['QueryFailedError', new QueryFailedError(EMAIL)],
    ['_OTHER', EMAIL],
    ['_OTHER', { message: EMAIL }],
  ])('has the error.type %s on its span and its duration', async (type, error) => {
    const { module, users } = await start();
    const span = module.get(OpenTelemetry).begin('load', 'Users.find');
    span.fail(error);
    span.end();
    await users.find(EMAIL);

    const types = exported.getFinishedSpans().map(({ attributes }) => attributes['error.type']);
    expect(types).toEqual([type, undefined, undefined]);
    expect((await scrape()).samples).toMatchObject({
      [`cache_guard_load_duration_count{cache_guard_method="Users.find",error_type="${type}"}`]: 1,
      [`cache_guard_load_duration_count${FIND}`]: 1,
    });
  });
});

describe('Metrics', () => {
  it('give each counter a unit in braces, which Prometheus leaves out of its name', async () => {
    await start();
    const { scopeMetrics } = (await prometheus.collect()).resourceMetrics;
    const units = scopeMetrics
      .flatMap((scope) => scope.metrics)
      .map(({ descriptor }) => [descriptor.name.replace('cache_guard.', ''), descriptor.unit]);
    expect(Object.fromEntries(units)).toEqual({
      hits: '{call}',
      memory_hits: '{call}',
      stale_hits: '{call}',
      outage_hits: '{call}',
      refusals: '{call}',
      mismatches: '{call}',
      misses: '{call}',
      waits: '{call}',
      fallbacks: '{call}',
      loads: '{load}',
      fenced: '{load}',
      errors: '{error}',
      evictions: '{eviction}',
      degraded: '',
    });
  });

  it('reach Prometheus by method', async () => {
    const { users, cache } = await start();
    await times(3, () => users.find(EMAIL));
    await times(2, () => users.find(EMAIL));
    await cache.evict(`user:${EMAIL}`);
    expect((await scrape()).samples).toMatchObject({
      [`cache_guard_hits_total${FIND}`]: 2,
      [`cache_guard_misses_total${FIND}`]: 3,
      [`cache_guard_waits_total${FIND}`]: 2,
      [`cache_guard_loads_total${FIND}`]: 1,
      [`cache_guard_errors_total${FIND}`]: 0,
      [`cache_guard_load_duration_count${FIND}`]: 1,
      [`cache_guard_miss_duration_count${FIND}`]: 3,
      'cache_guard_hits_total{cache_guard_method="Users.top"}': 0,
      cache_guard_evictions_total: 1,
      cache_guard_degraded: 0,
    });
  });

  it('have no more series for a hundred keys than for one', async () => {
    const { users } = await start();
    await users.find(EMAIL);
    const series = Object.keys((await scrape()).samples);
    await times(100, (index) => users.find(`${index}${EMAIL}`));
    const { text, samples } = await scrape();
    expect(Object.keys(samples)).toEqual(series);
    expect(samples[`cache_guard_loads_total${FIND}`]).toBe(101);
    expect(text).not.toContain(EMAIL);
  });

  it('count an error that belongs to no method', async () => {
    const { cache, locks } = await start();
    await locks.acquire('report', { lease: 300 });
    await redis.admin.flushall();
    await until(() => cache.stats().errors === 1);
    expect((await scrape()).samples.cache_guard_errors_total).toBe(1);
  });

  it('show an outage while it lasts', async () => {
    const server = await RedisServer.start();
    const { users, eventsOf } = await start({ redis: server.url, redisTimeout: '1s' });
    await server.kill();
    await users.find(EMAIL);
    expect((await scrape()).samples.cache_guard_degraded).toBe(1);
    await server.restart();
    await until(() => eventsOf('recovered').length > 0);
    expect((await scrape()).samples.cache_guard_degraded).toBe(0);
  });

  it('are each listed in the docs', async () => {
    const { users } = await start();
    await users.find(EMAIL);
    const { scopeMetrics } = (await prometheus.collect()).resourceMetrics;
    const names = scopeMetrics.flatMap((scope) => scope.metrics.map((m) => m.descriptor.name));
    const page = readFileSync(new URL('../../docs/observability.md', import.meta.url), 'utf8');
    const listed = [...page.matchAll(/^\| `(cache_guard\.[\w.]+)`/gm)].map(([, name]) => name);
    expect(listed.sort()).toEqual(names.sort());
  });
});
