import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';

// Nest's own metadata, which it does not export.
const HTTP_METHOD = 'method';
const INTERCEPTORS = '__interceptors__';
const VERSION = '__version__';
const SSE = '__sse__';
const HEADERS = '__headers__';
const PASSTHROUGH = '__responsePassthrough__';
const PARAMETERS = '__routeArguments__';

// The types of parameters. One that `createParamDecorator` made has `CUSTOM` in it.
const CUSTOM = '__customRouteArgs__';
const [RESPONSE, NEXT, HEADER] = ['1', '2', '6'];
const PERSONAL: Record<string, string | undefined> = {
  0: '@Req()',
  3: '@Body()',
  6: '@Headers()',
  7: '@Session()',
  8: '@UploadedFile()',
  9: '@UploadedFiles()',
  11: '@Ip()',
  12: '@RawBody()',
};

const READS: unknown[] = [RequestMethod.GET, RequestMethod.HEAD, RequestMethod.ALL];

/** A handler whose responses may be cached. */
export interface Route {
  /** `ProductController.list` */
  readonly label: string;
  readonly version: unknown;
  /** What `@UseInterceptors` has bound to it and to its controller. */
  readonly interceptors: readonly unknown[];
  /** The request headers that it takes by name, in lower case. */
  readonly takenHeaders: readonly string[];
  /** A decorator whose value may differ between requests with one URL and the same headers. */
  readonly personal: string | undefined;
  /** The names of the response headers that its `@Header()` decorators set, in lower case. */
  readonly declaredHeaders: readonly string[];
}

interface Parameter {
  readonly type: string;
  /** In lower case, if it takes one request header. */
  readonly header?: string;
}

function parametersOf(controller: object, method: string | symbol): Parameter[] {
  const all = (Reflect.getMetadata(PARAMETERS, controller, method) ?? {}) as object;
  // Each is under `type:index`.
  return Object.entries(all).map(([key, { data }]: [string, { data?: unknown }]) => {
    const type = key.slice(0, key.lastIndexOf(':'));
    const isNamed = type === HEADER && data && typeof data === 'string';
    return isNamed ? { type: 'header', header: data.toLowerCase() } : { type };
  });
}

const takesResponse = ({ type }: Parameter): boolean => type === RESPONSE || type === NEXT;

/** A controller's GET and HEAD routes, by handler and by name, but for those that write the response. */
export function routesOf(controller: Type, skipped: readonly unknown[]): Map<unknown, Route> {
  const prototype = controller.prototype as Record<string, object>;
  const routes = new Map<unknown, Route>();
  for (const name of new MetadataScanner().getAllMethodNames(prototype)) {
    const own = (key: string): unknown => Reflect.getMetadata(key, prototype[name]!);
    const shared = (key: string): unknown => Reflect.getMetadata(key, controller);
    const parameters = parametersOf(controller, name);
    if (!READS.includes(own(HTTP_METHOD)) || skipped.includes(name)) continue;
    if (own(SSE) || parameters.some(takesResponse)) continue;
    const headers = (own(HEADERS) ?? []) as { name: string }[];
    const route = {
      label: `${controller.name}.${name}`,
      version: own(VERSION) ?? shared(VERSION),
      interceptors: [shared(INTERCEPTORS) ?? [], own(INTERCEPTORS) ?? []].flat(),
      takenHeaders: parameters.flatMap(({ header }) => header ?? []),
      personal: parameters
        .map(({ type }) =>
          type.includes(CUSTOM) ? 'a custom parameter decorator' : PERSONAL[type],
        )
        .find(Boolean),
      declaredHeaders: headers.map((header) => header.name.toLowerCase()),
    };
    routes.set(prototype[name], route).set(name, route);
  }
  return routes;
}

/** Why a cached result cannot stand in for a run of this method, and the fix; if it cannot. */
export function whyUncacheable(prototype: object, name: string | symbol): string | undefined {
  const handler = Reflect.get(prototype, name) as object;
  // GraphQL gives the same parameter types to `@Context()` and `@Info()`.
  if (!Reflect.hasMetadata(HTTP_METHOD, handler)) return undefined;
  if (Reflect.getMetadata(SSE, handler)) {
    return 'an @Sse() handler sends many events, and a cache keeps one. Cache a method that it calls.';
  }
  const passesThrough: unknown = Reflect.getMetadata(PASSTHROUGH, prototype.constructor, name);
  if (passesThrough || !parametersOf(prototype.constructor, name).some(takesResponse)) return;
  return (
    'with @Res() or @Next() the handler sends the response itself, so a hit would send none. ' +
    'Return the body and use @Res({ passthrough: true }), or cache a method that it calls.'
  );
}
