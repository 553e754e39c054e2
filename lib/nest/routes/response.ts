import type { ServerResponse } from 'node:http';
import { finished } from 'node:stream/promises';
import type { Call } from '../../read/call.js';

/** Express's response, which is Node's own, or Fastify's reply, which has Node's as `raw`. */
export interface Response {
  readonly raw?: ServerResponse;
  getHeader(name: string): unknown;
}

/** A hit that lacks one of these means the same. */
const DIAGNOSTIC = /^(?:server-timing|x-response-time|x-request-id|x-correlation-id)$/;
/** Methods that set a header in a way that `setHeader` does not show, or not until it is sent. */
const SHORTHANDS = {
  type: 'content-type',
  cookie: 'set-cookie',
  setCookie: 'set-cookie',
  clearCookie: 'set-cookie',
};
const NOT_MODIFIED = 304;

/**
 * Sees what a handler does to its response during a load. It wraps the methods that set headers.
 * To compare headers before and after would miss a value that middleware had already set, and all
 * that a background refresh sets, as its response has gone.
 */
export class ResponseWatch {
  private readonly raw: ServerResponse;
  /** The route's own status, which a hit has too. */
  private readonly routeStatus: number;
  private statusAtStart = 0;
  private isWrapped = false;
  /** Set while the handler runs. */
  private changes: { unshared?: string } | undefined;

  /** `isAnswered` tells whether the request has its answer, and so no longer waits for the load. */
  constructor(
    private readonly response: Response,
    private readonly isAnswered: () => boolean,
  ) {
    this.raw = response.raw ?? (response as ServerResponse);
    this.routeStatus = this.raw.statusCode;
  }

  /** A refresh waits until the stale response has gone: the handler must not change that one. */
  async start(): Promise<void> {
    if (this.isBeingSent()) await finished(this.raw).catch(() => {});
    if (!this.isWrapped) this.wrap();
    this.statusAtStart = this.raw.statusCode;
    this.changes = {};
  }

  /** Why `body`, which the handler returned, would be wrong for another request; if it would. */
  stop(body: unknown): string | undefined {
    const changes = this.changes ?? { unshared: 'runs twice for one request' };
    this.changes = undefined;
    if (this.raw.headersSent && !this.isAnswered()) changes.unshared ??= 'sends its own response';
    if (this.hasOwnStatus(body)) changes.unshared ??= `sets the status ${this.raw.statusCode}`;
    return changes.unshared;
  }

  private hasOwnStatus(body: unknown): boolean {
    const status = this.raw.statusCode;
    // Express turns an answer into a 304 by itself. A handler that does so returns no body.
    if (status === NOT_MODIFIED && this.isAnswered()) return !body;
    return status !== this.routeStatus && status !== this.statusAtStart;
  }

  private isBeingSent(): boolean {
    return this.isAnswered() && !this.raw.headersSent && !this.raw.destroyed;
  }

  private wrap(): void {
    this.isWrapped = true;
    const onHeader = (name: unknown, value: unknown): boolean =>
      this.noteHeader(String(name), value);
    listen(this.raw, 'setHeader', onHeader);
    listen(this.raw, 'appendHeader', onHeader);
    for (const method of ['status', 'code']) {
      listen(this.response, method, (status) => this.noteStatus(Number(status)));
    }
    if (!this.response.raw) return;
    listen(this.response, 'header', onHeader);
    for (const [method, name] of Object.entries(SHORTHANDS)) {
      listen(this.response, method, (value) => this.noteHeader(name, value));
    }
  }

  /** A refresh may set the status that its response already has, such as that of a cached 404. */
  private noteStatus(status: number): boolean {
    if (this.changes && status !== this.routeStatus && !this.isBeingSent()) {
      this.changes.unshared ??= `sets the status ${status}`;
    }
    return true;
  }

  /** Returns whether to go on and set the header. */
  private noteHeader(given: string, value: unknown): boolean {
    const { changes } = this;
    const name = given.toLowerCase();
    if (!changes) return true;
    // The request stopped waiting for its load. Nest and middleware now set headers as well, and
    // `Vary` and `Content-Type` are nearly always theirs.
    if (this.isBeingSent() && (name === 'vary' || sharedLifetime([name], () => value) > 0)) {
      return true;
    }
    // Only the body is stored, so a hit would lack the header.
    if (!DIAGNOSTIC.test(name)) changes.unshared ??= `sets ${name}`;
    // Node throws once the headers have gone, which would fail every refresh of this route.
    return !this.raw.headersSent;
  }
}

/** Tells `listener` of each call of one object's method, and skips the call if it returns false. */
function listen(target: object, name: string, listener: (...args: unknown[]) => boolean): void {
  const method: unknown = Reflect.get(target, name);
  if (typeof method !== 'function') return;
  Reflect.set(target, name, function (this: unknown, ...args: unknown[]): unknown {
    return listener(...args) ? (Reflect.apply(method, this, args) as unknown) : this;
  });
}

const FORBIDS_REUSE = /(?:^|,)\s*(?:private|no-store|no-cache)\s*(?:[,;=]|$)/i;
const FORBIDS_STALE = /(?:^|,)\s*(?:must|proxy)-revalidate\s*(?:,|$)/i;
const SHARED_MAX_AGE = /(?:^|,)\s*s-maxage\s*=\s*"?(-?\d+)/i;
const MAX_AGE = /(?:^|,)\s*max-age\s*=\s*"?(-?\d+)/i;

/**
 * For how many milliseconds a response with these headers, named in lower case, may be given to
 * other requests for its URL (RFC 9111). `Infinity` if they do not say.
 */
export function sharedLifetime(
  names: readonly string[],
  valueOf: (name: string) => unknown,
): number {
  if (names.length === 0) return Infinity;
  if (names.includes('set-cookie') || names.includes('vary')) return 0;
  const text = (name: string): string => (names.includes(name) ? String(valueOf(name)) : '');
  const control = text('cache-control');
  if (FORBIDS_REUSE.test(control)) return 0;
  const seconds = (SHARED_MAX_AGE.exec(control) ?? MAX_AGE.exec(control))?.[1];
  if (seconds !== undefined) return Math.max(0, Number(seconds) * 1_000);
  if (FORBIDS_REUSE.test(text('pragma'))) return 0;
  // An `Expires` that is no date has passed.
  return !names.includes('expires') || Date.parse(text('expires')) > Date.now() ? Infinity : 0;
}

/** Whether a response with this `Cache-Control` may not be served once it has expired. */
export function forbidsStale(control: unknown): boolean {
  return FORBIDS_STALE.test(String(control));
}

/** The request headers that a `Vary` names, in lower case. */
export function namesInVary(vary: unknown): string[] {
  const text = Array.isArray(vary) ? vary.join() : vary;
  return typeof text === 'string' ? (text.toLowerCase().match(/[^\s,]+/g) ?? []) : [];
}

const CACHE_NAME = 'CacheGuard';

/**
 * The `Cache-Status` header of RFC 9211, in which each cache adds itself after the `earlier` ones.
 * With no call, the request went past the cache.
 */
export function cacheStatus(earlier: unknown, call: Call | undefined, now: number): string {
  const own = `${CACHE_NAME}; ${call ? parameters(call, now) : 'fwd=bypass'}`;
  return [earlier, own].flat().filter(Boolean).join(', ');
}

/** The `Age` header of RFC 9111: seconds since the load, where a stored entry gave the answer. */
export function age({ source }: Call, now: number): string | undefined {
  if (typeof source !== 'object') return undefined;
  return String(Math.max(0, Math.floor((now - source.envelope.loadedAt) / 1_000)));
}

function parameters({ source, hasWaited, policy }: Call, now: number): string {
  if (source === 'fallback') return 'fwd=uri-miss; detail=fallback';
  if (source === 'own-load' || source === undefined) return 'fwd=uri-miss';
  if (source === 'shared-load') return 'fwd=uri-miss; collapsed';
  // A negative `ttl` marks a stale response.
  const seconds = Math.floor((source.envelope.expiresAt - now) / 1_000);
  const ttl = source.envelope.expired ? Math.min(seconds, -1) : seconds;
  // Under 'mutex', one is served only after the load or the wait for it has failed.
  if (ttl < 0 && policy.strategy === 'mutex' && policy.staleIfError) return `fwd=stale; ttl=${ttl}`;
  return !hasWaited ? `hit; ttl=${ttl}` : `fwd=uri-miss; collapsed; ttl=${ttl}`;
}
