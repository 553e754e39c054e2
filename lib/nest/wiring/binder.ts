import { Injectable, type OnModuleInit } from '@nestjs/common';
import { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { isPromise } from 'node:util/types';
import { isObject, prototypeOf } from '../../runtime/objects.js';
import {
  type Bound,
  declarationsOf,
  INTERCEPTOR,
  type Invoker,
} from '../decorators/declaration.js';
import { Instances } from './instances.js';
import { Link } from './link.js';
import { type Provider, providersOf } from './providers.js';

type Factory = (...args: unknown[]) => unknown;

/**
 * Gives the link to what `useValue` and `useFactory` make, as Nest injects no properties into that.
 * A factory that is already running when it looks is missed, so it looks at each stage of the boot.
 */
@Injectable()
export class Binder implements OnModuleInit {
  private readonly watched = new WeakSet<Provider>();

  constructor(
    private readonly modules: ModulesContainer,
    private readonly link: Link,
    private readonly instances: Instances,
    lazyModules: LazyModuleLoader,
  ) {
    this.bindAll();
    this.watchLazyModules(lazyModules);
  }

  connect(interceptor: Invoker): void {
    this.link.connect(interceptor);
    this.bindAll();
  }

  onModuleInit(): void {
    this.bindAll();
  }

  private bindAll(): void {
    this.instances.forget();
    for (const provider of providersOf(this.modules)) {
      this.bind(provider.instance, provider);
      if (provider.isFactory && !this.watched.has(provider)) this.watchFactory(provider);
    }
  }

  private bind(instance: unknown, provider: Provider): unknown {
    if (isObject(instance) && declarationsOf(prototypeOf(instance)).length > 0) {
      (instance as Bound)[INTERCEPTOR] = this.link;
      if (provider.isFactory) this.instances.made(instance, provider);
    }
    return instance;
  }

  /** What it makes from now on, such as one instance for each request, is bound as it returns. */
  private watchFactory(provider: Provider): void {
    this.watched.add(provider);
    provider.metatype = new Proxy(provider.metatype as Factory, {
      apply: (factory, self, args: unknown[]) => {
        const product = factory.apply(self, args);
        const bind = (made: unknown): unknown => this.bind(made, provider);
        return isPromise(product) ? product.then(bind) : bind(product);
      },
    });
  }

  /** Nest calls no hook for a lazy module. */
  private watchLazyModules(loader: LazyModuleLoader): void {
    const load = loader.load.bind(loader);
    loader.load = async (...args) => {
      const known = this.modules.size;
      const loaded = await load(...args);
      if (this.modules.size !== known) this.bindAll();
      return loaded;
    };
  }
}
