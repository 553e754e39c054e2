import type { ServerResponse } from 'node:http';
import { finished } from 'node:stream/promises';
import { sharedLifetime } from './cache-control.js';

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
