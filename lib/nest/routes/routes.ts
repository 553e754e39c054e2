import { type CallHandler, type ExecutionContext, Injectable, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { defer, lastValueFrom, type Observable } from 'rxjs';
import { Core } from '../../core/core.js';
import type { Policy } from '../../options/policy.js';
import { Settings } from '../../options/settings.js';
import type { Call, Target } from '../../read/call.js';
import { Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { isStream } from '../../values/refusal.js';
import { declarationsOf } from '../decorators/decorators.js';
import { Instances } from '../wiring/instances.js';
import {
  ChangingHeaders,
  isPersonal,
  keyOf,
  NEUTRAL_HEADERS,
  type Request,
  type Variant,
  variantKeys,
  variantOf,
} from './request.js';
import {
  age,
  cacheStatus,
  forbidsStale,
  namesInVary,
  type Response,
  ResponseWatch,
  sharedLifetime,
} from './response.js';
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
  private readonly changing = new WeakMap<Route, ChangingHeaders>();
  private readonly keyOfVariant = variantKeys();
  private readonly ignored: ReadonlySet<string>;

  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly core: Core,
    private readonly telemetry: Telemetry,
    private readonly host: HttpAdapterHost,
    private readonly instances: Instances,
  ) {
    this.ignored = new Set([...NEUTRAL_HEADERS, ...(settings.routes?.ignoreHeaders ?? [])]);
  }

  /** The module's `defaults`. Throws if they have no `ttl`. */
  policyFor({ label }: Route): Policy {
    return (this.resolved ??= this.settings.policyOf({}, `HotCacheInterceptor on ${label}`));
  }

  handle(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http' || !this.settings.enabled) return next.handle();
    const [request, response] = context.getArgs<[Request, Response]>();
    const route = (request.method === 'GET' || request.method === 'HEAD') && this.routeOf(context);
    if (!route || this.guarding.has(request)) return next.handle();
    this.guarding.add(request);
    const lifetime = this.lifetimeOf(context, route);
    if (lifetime > 0) return defer(() => this.guard(request, response, route, lifetime, next));
    this.report(response, undefined);
    return next.handle();
  }

  /** The routes of a controller that have no decorator of their own. */
  of(controller: Type): Map<unknown, Route> {
    let routes = this.routes.get(controller);
    if (!routes) {
      const decorated = declarationsOf(controller.prototype as object).map(({ name }) => name);
      this.routes.set(controller, (routes = routesOf(controller, decorated)));
    }
    return routes;
  }

  private routeOf(context: ExecutionContext): Route | undefined {
    const routes = this.of(context.getClass());
    // A decorator may have changed the handler's name; a tracer may have wrapped it under that name.
    const handler = context.getHandler();
    return routes.get(handler) ?? routes.get(handler.name);
  }

  /** How long the response may be shared, as far as is known before the handler runs. */
  private lifetimeOf(context: ExecutionContext, route: Route): number {
    const [request, response] = context.getArgs<[Request, Response]>();
    if (isPersonal(request)) return 0;
    // Nest has set the route's `@Header()`s by now.
    const lifetime = sharedLifetime(route.declaredHeaders, (name) => response.getHeader(name));
    if (lifetime === 0) return 0;

    const { personal } = route;
    const { requestScoped } = this.instances.of(context.getClass().prototype as object);
    if (!personal && !requestScoped) return lifetime;
    const why = personal
      ? `it takes ${personal}. Take only @Param(), @Query() and @Headers('name').`
      : `its controller injects ${requestScoped}, which is request-scoped.`;
    this.telemetry.meter(route.label).bypassed++;
    this.notStored(route, 'inputs', `is not cached, as ${why}`);
    return 0;
  }

  private async guard(
    request: Request,
    response: Response,
    route: Route,
    lifetime: number,
    next: CallHandler,
  ): Promise<unknown> {
    const key = keyOf(route, request, String(this.host.httpAdapter.getRequestUrl(request)));
    // Middleware that reads a neutral header, as device detection does, says so in `Vary`.
    const used = [...route.takenHeaders, ...namesInVary(response.getHeader('vary'))];
    const variant = variantOf(request, used, this.ignored);
    const run = (): Promise<unknown> => lastValueFrom(next.handle(), { defaultValue: undefined });

    let call: Call | undefined;
    let hasReturned = false;
    let own: Promise<unknown> | undefined;
    // An entry becomes the call's source before its refresh starts, and so before `guard` returns.
    const isAnswered = (): boolean => hasReturned || typeof call?.source === 'object';
    const watch = new ResponseWatch(response, isAnswered);
    const load: Target['load'] = async (_self, _args, signal) => {
      if (!call) return run();
      await watch.start();
      const result = run();
      const body = await result.catch(() => undefined);
      const unshared = watch.stop(body);
      // Past `loadTimeout` nobody takes the result, and the status is that of the error.
      if (signal().aborted) return UNSHARED;
      if (this.mayShare(route, request, unshared) && !isStream(body)) return result;
      own = result;
      return UNSHARED;
    };

    const meter = this.telemetry.meter(route.label);
    const policy = limited(this.policyFor(route), lifetime, response);
    const target: Target = {
      policy,
      meter,
      key: this.keyOfVariant(key, variant),
      variantOf: variant.length > 0 ? key : undefined,
      load,
      unshared: UNSHARED,
    };
    try {
      const onCall = (made: Call): void => void (call = made);
      const body = await this.core.reads.call(target, undefined, [key], undefined, onCall);
      if (body !== UNSHARED) return body;
      call = undefined;
      return await (own ?? run());
    } finally {
      hasReturned = true;
      this.report(response, call);
      if (call) this.watchHeaders(route, variant, call);
    }
  }

  /** Whether other requests may get what the handler returned or threw for this one. */
  private mayShare(route: Route, request: Request, unshared: string | undefined): boolean {
    // An interceptor or a pipe that runs inside the load may have signed the request in.
    if (isPersonal(request)) return false;
    if (!unshared) return true;
    const fix = 'Use @Header() or @HttpCode(), or an interceptor bound before HotCacheInterceptor.';
    this.notStored(route, 'unshared', `is not cached when it ${unshared}. ${fix}`);
    return false;
  }

  private watchHeaders(route: Route, variant: Variant, { source }: Call): void {
    let headers = this.changing.get(route);
    if (!headers) this.changing.set(route, (headers = new ChangingHeaders()));
    if (source !== 'own-load') return headers.repeated(variant);
    const names = headers.loaded(variant);
    if (names.length === 0) return;
    const text =
      `gets no hits, as each request has another ${names.join(' and ')}, and headers are part ` +
      "of the key. If no response depends on one, add it to the module's `routes.ignoreHeaders`.";
    this.telemetry.logger.warnOnce(`${route.label} headers`, `${route.label} ${text}`);
  }

  private report(response: Response, call: Call | undefined): void {
    const { httpAdapter } = this.host;
    if (httpAdapter.isHeadersSent(response)) return;
    const now = this.store.now();
    const status = cacheStatus(response.getHeader('cache-status'), call, now);
    httpAdapter.setHeader(response, 'Cache-Status', status);
    const seconds = call && age(call, now);
    if (seconds !== undefined) httpAdapter.setHeader(response, 'Age', seconds);
  }

  private notStored(route: Route, about: 'inputs' | 'unshared', why: string): void {
    const text = `${why} ${CACHE_THE_SERVICE}`;
    this.telemetry.notStored(this.telemetry.meter(route.label), `It ${text}`);
    this.telemetry.logger.warnOnce(`${route.label} ${about}`, `${route.label} ${text}`);
  }
}

/** A response is not served as fresh for longer than its own `Cache-Control` allows. */
function limited(policy: Policy, lifetime: number, response: Response): Policy {
  if (lifetime === Infinity) return policy;
  const given = policy.ttl;
  const ttl: Policy['ttl'] =
    typeof given === 'number'
      ? Math.min(given, lifetime)
      : (self, args) => Math.min(given(self, args), lifetime);
  const emptyTtl = Math.min(policy.emptyTtl, lifetime);
  const staleTtl = forbidsStale(response.getHeader('cache-control')) ? 0 : policy.staleTtl;
  return { ...policy, ttl, emptyTtl, staleTtl, renew: undefined };
}
