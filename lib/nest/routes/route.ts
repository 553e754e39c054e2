import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import type { Fields } from '../../runtime/objects.js';
import { declarationsOf } from '../decorators/declaration.js';
import { type Inputs, inputsOf } from './inputs.js';

// Nest's own metadata, which it does not export.
const HTTP_METHOD = 'method';
const INTERCEPTORS = '__interceptors__';
const VERSION = '__version__';
const SSE = '__sse__';
const HEADERS = '__headers__';

const READS: unknown[] = [RequestMethod.GET, RequestMethod.HEAD, RequestMethod.ALL];

/** A handler whose responses may be cached. */
export interface Route {
  /** `ProductController.list` */
  readonly label: string;
  readonly version: unknown;
  /** What `@UseInterceptors` has bound to it and to its controller. */
  readonly interceptors: readonly unknown[];
  readonly inputs: Inputs;
  /** The names of the response headers that its `@Header()` decorators set, in lower case. */
  readonly declaredHeaders: readonly string[];
}

/**
 * A controller's GET and HEAD routes, by handler and by name. It leaves out those that write
 * the response themselves, and those that have a decorator of their own.
 */
export function routesOf(controller: Type): Map<unknown, Route> {
  const prototype = controller.prototype as Fields;
  const routes = new Map<unknown, Route>();
  for (const name of new MetadataScanner().getAllMethodNames(prototype)) {
    const handler = prototype[name] as object;
    const own = (key: string): unknown => Reflect.getMetadata(key, handler);
    const shared = (key: string): unknown => Reflect.getMetadata(key, controller);
    const inputs = inputsOf(controller, name);
    const headers = (own(HEADERS) ?? []) as { name: string }[];

    if (!READS.includes(own(HTTP_METHOD))) continue;
    if (own(SSE) || inputs.takesResponse) continue;
    if (declarationsOf(prototype).some((declared) => declared.name === name)) continue;
    const route = {
      label: `${controller.name}.${name}`,
      version: own(VERSION) ?? shared(VERSION),
      interceptors: [shared(INTERCEPTORS) ?? [], own(INTERCEPTORS) ?? []].flat(),
      inputs,
      declaredHeaders: headers.map((header) => header.name.toLowerCase()),
    };
    routes.set(handler, route).set(name, route);
  }
  return routes;
}
