import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import type { Fields } from '../../runtime/objects.js';
import { declarationsOf } from '../declaration.js';

// Nest's own metadata, which it does not export.
const HTTP_METHOD = 'method';
const INTERCEPTORS = '__interceptors__';
const VERSION = '__version__';
const SSE = '__sse__';
const PARAMETERS = '__routeArguments__';
/** The parameter types of `@Res()` and `@Next()`. */
const WRITES_RESPONSE = /^[12]:/;

/** A handler whose responses may be cached. */
export interface Route {
  /** `ProductController.list` */
  readonly label: string;
  readonly version: unknown;
  /** What `@UseInterceptors` has bound to it and to its controller. */
  readonly interceptors: readonly unknown[];
}

/**
 * A controller's GET routes, by handler and by name. It leaves out those that write the response themselves,
 * and those that have a decorator of their own.
 */
export function routesOf(controller: Type): Map<unknown, Route> {
  const prototype = controller.prototype as Fields;
  const routes = new Map<unknown, Route>();
  for (const name of new MetadataScanner().getAllMethodNames(prototype)) {
    const handler = prototype[name] as object;
    const own = (key: string): unknown => Reflect.getMetadata(key, handler);
    const shared = (key: string): unknown => Reflect.getMetadata(key, controller);
    const parameters = (Reflect.getMetadata(PARAMETERS, controller, name) ?? {}) as object;

    if (own(HTTP_METHOD) !== RequestMethod.GET && own(HTTP_METHOD) !== RequestMethod.ALL) continue;
    if (own(SSE) || Object.keys(parameters).some((type) => WRITES_RESPONSE.test(type))) continue;
    if (declarationsOf(prototype).some((declared) => declared.name === name)) continue;
    const route = {
      label: `${controller.name}.${name}`,
      version: own(VERSION) ?? shared(VERSION),
      interceptors: [shared(INTERCEPTORS) ?? [], own(INTERCEPTORS) ?? []].flat(),
    };
    routes.set(handler, route).set(name, route);
  }
  return routes;
}
