import { Injectable, type Type } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { isPromise } from 'node:util/types';
import { isObject, prototypeOf } from '../runtime/objects.js';
import { type Bound, declarationsOf, INTERCEPTOR } from './declaration.js';
import { Evictions } from './evictions.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { Methods } from './methods.js';
import { routesOf } from './routes/route.js';
import { Routes } from './routes/routes.js';

type Module = ReturnType<ModulesContainer['get']> & {};
type Provider = ReturnType<Module['providers']['get']> & {};
type Factory = (...args: unknown[]) => unknown;

/** Finds the application's decorated classes: to bind those that Nest does not inject, and to check them. */
@Injectable()
export class Binder {
  constructor(
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly interceptor: HotCacheInterceptor,
    private readonly methods: Methods,
    private readonly evictions: Evictions,
    private readonly routes: Routes,
  ) {
    // Nest injects no properties into what `useValue` and `useFactory` give. Some of those exist
    // by now; the rest, such as one for each request, are bound as their factory returns.
    for (const provider of this.providers()) {
      this.bind(provider.instance);
      if (provider.isFactory) this.bindProducts(provider);
    }
  }

  /** Throws for the first bad option, so that it fails the boot and not a request. */
  check(): void {
    for (const { instance, metatype, isFactory } of this.providers()) {
      // A factory that was already running when this class was made.
      this.bind(instance);
      const ofClass = isFactory ? null : (metatype?.prototype as object | undefined);
      const prototype = ofClass ?? (isObject(instance) ? prototypeOf(instance) : null);
      for (const declaration of declarationsOf(prototype)) {
        if (declaration.decorator === 'HotCache') this.methods.targetOf(declaration, prototype!);
        else this.evictions.ruleOf(declaration);
      }
    }
    this.checkRoutes();
  }

  /** Only a route that the interceptor would really guard needs a `ttl` in the defaults. */
  private checkRoutes(): void {
    const global = this.config.getGlobalInterceptors();
    for (const { controllers } of this.modules.values()) {
      for (const { metatype } of controllers.values()) {
        for (const route of routesOf(metatype as Type).values()) {
          if ([...global, ...route.interceptors].some(isOurs)) this.routes.policyFor(route);
        }
      }
    }
  }

  private providers(): Provider[] {
    return [...this.modules.values()].flatMap(({ providers, controllers, injectables }) => [
      ...providers.values(),
      ...controllers.values(),
      ...injectables.values(),
    ]);
  }

  private bind(instance: unknown): unknown {
    if (isObject(instance) && declarationsOf(prototypeOf(instance)).length > 0) {
      (instance as Bound)[INTERCEPTOR] = this.interceptor;
    }
    return instance;
  }

  private bindProducts(provider: Provider): void {
    provider.metatype = new Proxy(provider.metatype as Factory, {
      apply: (factory, self, args: unknown[]) => {
        const product = factory.apply(self, args);
        return isPromise(product) ? product.then((made) => this.bind(made)) : this.bind(product);
      },
    });
  }
}

function isOurs(interceptor: unknown): boolean {
  return interceptor === HotCacheInterceptor || interceptor instanceof HotCacheInterceptor;
}
