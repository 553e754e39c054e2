import { type CallHandler, type ExecutionContext, Injectable } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { defer, lastValueFrom, type Observable } from 'rxjs';
import type { Call, Target } from '../../read/call.js';
import { isStream } from '../../values/read-once.js';
import { Core } from '../../core/core.js';
import { evaluate } from '../../options/parsers.js';
import { type Policy } from '../../options/policy.js';
import { Settings } from '../../options/settings.js';
import { Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { age, cacheStatus } from './cache-status.js';
import { isPersonal, keyOf, type Request } from './request.js';
import { type Changes, isPrivateHeader, type Response, ResponseWatch } from './response-watch.js';
import { type Route, routesOf } from './route.js';

/**
 * Stands for a result that belongs to one request, so that each request runs the handler itself:
 * a private response, or a body that can be read only once.
 */
const UNSHARED = '\0unshared';

const CACHE_THE_SERVICE = 'To protect the database, put @HotCache on the service that it calls.';

/** Guards the routes that `@UseInterceptors(HotCacheInterceptor)` covers. */
@Injectable()
export class Routes {
  private resolved: Policy | undefined;
  private readonly routes = new WeakMap<object, Map<unknown, Route>>();
  /** Bound both globally and on a controller, the inner interceptor would wait for the outer. */
  private readonly guarding = new WeakSet<Request>();
  private readonly warned = new Set<string>();

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly core: Core,
    private readonly telemetry: Telemetry,
    private readonly host: HttpAdapterHost,
  ) {}

  /** The module's `defaults`. Throws if they have no `ttl`. */
  policyFor({ label }: Route): Policy {
    if (this.resolved) return this.resolved;
    const policy = this.settings.policyOf({}, `HotCacheInterceptor on ${label}`);
    const ttl: Policy['ttl'] = (self, args) =>
      args[0] === UNSHARED ? 0 : evaluate(policy.ttl, self, args);
    const { resultTags: tagsOf } = policy;
    const resultTags: Policy['resultTags'] =
      tagsOf && ((self, args) => (args[0] === UNSHARED ? [] : tagsOf(self, args)));
    return (this.resolved = { ...policy, ttl, resultTags });
  }

  handle(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http' || !this.settings.enabled) return next.handle();
    const request = context.switchToHttp().getRequest<Request>();
    const route = request.method === 'GET' && this.routeOf(context);
    if (!route || this.guarding.has(request)) return next.handle();
    this.guarding.add(request);
    if (!this.isPrivate(context, route)) return defer(() => this.guard(context, route, next));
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

  /** Whether that is known before the handler runs. Nest has set its `@Header()`s by now. */
  private isPrivate(context: ExecutionContext, route: Route): boolean {
    const http = context.switchToHttp();
    const response = http.getResponse<Response>();
    const { inputs, declaredHeaders } = route;
    if (isPersonal(http.getRequest<Request>())) return true;
    if (declaredHeaders.some((name) => isPrivateHeader(name, response.getHeader(name))))
      return true;

    if (inputs.personal) {
      this.warnOnce(
        route,
        'inputs',
        `is not cached, as it takes ${inputs.personal}. ${CACHE_THE_SERVICE}`,
      );
      return true;
    }
    // With a `scope`, the application has said what else its responses depend on.
    if (inputs.opaque && !this.settings.scope) {
      this.warnOnce(
        route,
        'inputs',
        `takes ${inputs.opaque}, but all clients of a URL share its response. If that depends on ` +
          "more than the URL, take the header with @Headers('name'), set the module's `scope`, " +
          "or add @Header('Cache-Control', 'private').",
      );
    }
    return false;
  }

  private async guard(
    context: ExecutionContext,
    route: Route,
    next: CallHandler,
  ): Promise<unknown> {
    const http = context.switchToHttp();
    const request = http.getRequest<Request>();
    const key = keyOf(route, request, String(this.host.httpAdapter.getRequestUrl(request)));
    const run = (): Promise<unknown> => lastValueFrom(next.handle(), { defaultValue: undefined });

    let call: Call | undefined;
    let hasReturned = false;
    let own: Promise<unknown> | undefined;
    // An entry becomes the call's source before its refresh starts, and so before `guard` returns.
    const isAnswered = (): boolean => hasReturned || typeof call?.source === 'object';
    const watch = new ResponseWatch(http.getResponse<Response>(), isAnswered);
    const load: Target['load'] = async (_self, _args, signal) => {
      if (!call) return run();
      await watch.start();
      const result = run();
      const body = await result.catch(() => undefined);
      const changes = watch.stop(body);
      // Past `loadTimeout` nobody takes the result, and the status is that of the error.
      if (signal().aborted) return UNSHARED;
      if (this.mayShare(route, request, changes) && !isStream(body)) return result;
      own = result;
      return UNSHARED;
    };

    const meter = this.telemetry.meter(route.label);
    const target: Target = { policy: this.policyFor(route), meter, key, load, unshared: UNSHARED };
    try {
      const onCall = (made: Call): void => void (call = made);
      const body = await this.core.guard.call(target, undefined, [key], undefined, onCall);
      if (body !== UNSHARED) return body;
      call = undefined;
      return await (own ?? run());
    } finally {
      hasReturned = true;
      this.report(context, call);
    }
  }

  /** Whether other requests may get what the handler returned or threw for this one. */
  private mayShare(route: Route, request: Request, { unshared, headers }: Changes): boolean {
    // An interceptor or a pipe that runs inside the load may have signed the request in.
    if (isPersonal(request)) return false;
    if (unshared) {
      this.warnOnce(route, 'unshared', `is not cached when it ${unshared}. ${CACHE_THE_SERVICE}`);
      return false;
    }
    if (headers.length > 0) {
      const fix = 'Use @Header(), or an interceptor that is bound before HotCacheInterceptor.';
      this.warnOnce(
        route,
        'headers',
        `sets ${headers.join(', ')} as it runs, which a hit will lack. ${fix}`,
      );
    }
    return true;
  }

  private report(context: ExecutionContext, call: Call | undefined): void {
    const { httpAdapter } = this.host;
    const response = context.switchToHttp().getResponse<Response>();
    if (httpAdapter.isHeadersSent(response)) return;
    const now = this.store.now();
    const status = cacheStatus(response.getHeader('cache-status'), call, now);
    httpAdapter.setHeader(response, 'Cache-Status', status);
    const seconds = call && age(call, now);
    if (seconds !== undefined) httpAdapter.setHeader(response, 'Age', seconds);
  }

  /** These describe how a route is written, so to repeat them would add nothing. */
  private warnOnce({ label }: Route, about: 'inputs' | 'unshared' | 'headers', text: string): void {
    const topic = `${label} ${about}`;
    if (this.warned.has(topic)) return;
    this.warned.add(topic);
    this.telemetry.warn(topic, () => `${label} ${text}`);
  }
}
