import { type CallHandler, type ExecutionContext, Injectable } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { defer, lastValueFrom, type Observable } from 'rxjs';
import { CacheGuardService } from '../cache-guard.service.js';
import type { Call, Target } from '../../core/call.js';
import { evaluate } from '../../options/parsers.js';
import { completePolicy, type Policy } from '../../options/policy.js';
import { Settings } from '../../options/settings.js';
import { isObject } from '../../runtime/objects.js';
import { Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { cacheStatus } from './cache-status.js';
import { type Route, routesOf } from './route.js';

/** Stands for a body that can be read only once, so that each request runs the handler itself. */
const STREAM = '\0stream';

interface Request {
  readonly method: string;
  readonly headers: Record<string, unknown>;
  readonly hostname?: string;
  readonly user?: unknown;
  /** Under Fastify, the request that middleware sees. */
  readonly raw?: { readonly user?: unknown };
}

/** Guards the routes that `@UseInterceptors(HotCacheInterceptor)` covers. */
@Injectable()
export class Routes {
  private resolved: Policy | undefined;
  private readonly routes = new WeakMap<object, Map<unknown, Route>>();
  /** Bound both globally and on a controller, the inner interceptor would wait for the outer. */
  private readonly guarding = new WeakSet<Request>();

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly service: CacheGuardService,
    private readonly telemetry: Telemetry,
    private readonly host: HttpAdapterHost,
  ) {}

  /** The module's `defaults`. Throws if they have no `ttl`. */
  policyFor({ label }: Route): Policy {
    if (this.resolved) return this.resolved;
    const policy = completePolicy({}, this.settings, `HotCacheInterceptor on ${label}`);
    const ttl: Policy['ttl'] = (self, args) =>
      args[0] === STREAM ? 0 : evaluate(policy.ttl, self, args);
    return (this.resolved = { ...policy, ttl });
  }

  handle(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http' || !this.settings.enabled) return next.handle();
    const request = context.switchToHttp().getRequest<Request>();
    const route = request.method === 'GET' && this.routeOf(context);
    if (!route || this.guarding.has(request)) return next.handle();
    if (!isPersonal(request)) return defer(() => this.guard(context, route, next));
    this.report(context, undefined);
    return next.handle();
  }

  private routeOf(context: ExecutionContext): Route | undefined {
    const controller = context.getClass();
    let routes = this.routes.get(controller);
    if (!routes) this.routes.set(controller, (routes = routesOf(controller)));
    // A decorator may have changed the handler's name; a tracer may have wrapped it under that name.
    const handler = context.getHandler();
    return routes.get(handler) ?? routes.get(handler.name);
  }

  private async guard(
    context: ExecutionContext,
    route: Route,
    next: CallHandler,
  ): Promise<unknown> {
    const { label, version } = route;
    const policy = this.policyFor(route);
    const request = context.switchToHttp().getRequest<Request>();
    const url = String(this.host.httpAdapter.getRequestUrl(request));
    // The handler and its version are in the key because a header may choose them.
    const key = `${label} ${JSON.stringify([request.headers.host, request.hostname, url, version])}`;
    const run = (): Promise<unknown> => lastValueFrom(next.handle(), { defaultValue: undefined });

    let ownStream: unknown;
    let call: Call | undefined;
    const load = async (): Promise<unknown> => {
      const body = await run();
      if (!isStream(body)) return body;
      ownStream = body;
      return STREAM;
    };
    const target: Target = { policy, meter: this.telemetry.meter(label), key, load };
    this.guarding.add(request);
    try {
      const body = await this.service.guard(
        target,
        undefined,
        [key],
        undefined,
        (made) => (call = made),
      );
      if (body !== STREAM) return body;
      call = undefined;
      return ownStream ?? (await run());
    } finally {
      this.report(context, call);
    }
  }

  private report(context: ExecutionContext, call: Call | undefined): void {
    const { httpAdapter } = this.host;
    const response: unknown = context.switchToHttp().getResponse();
    if (httpAdapter.isHeadersSent(response)) return;
    httpAdapter.setHeader(response, 'Cache-Status', cacheStatus(call, this.store.now()));
  }
}

function isPersonal({ headers, user, raw }: Request): boolean {
  return [headers.authorization, headers.cookie, user, raw?.user].some(
    (sign) => sign !== undefined && sign !== null,
  );
}

function isStream(body: unknown): boolean {
  return (
    isObject(body) &&
    ['pipe', 'getStream', 'getReader'].some((name) => typeof body[name] === 'function')
  );
}
