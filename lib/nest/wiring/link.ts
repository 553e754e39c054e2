import { type FactoryProvider, Injectable, Logger, type OnModuleInit } from '@nestjs/common';
import { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isPromise } from 'node:util/types';
import { isObject, prototypeOf } from '../../runtime/objects.js';
import { describe, LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { hearingEvictAfter } from '../../validity/write.js';
import type { Bound, Declaration, Invoker } from '../decorators/decorators.js';
import { declarationsOf, INTERCEPTOR, labelOf, runOriginal } from '../decorators/decorators.js';
import { type Names, runWrite } from '../decorators/evictions.js';
import { Instances, type Provider, providersOf } from './instances.js';
import { refuseOptionsCycle } from './registrations.js';

type Factory = (...args: unknown[]) => unknown;

/**
 * What a decorated instance holds to reach its application's interceptor.
 *
 * The interceptor needs the module's options, and `forRootAsync` may get those from a decorated
 * provider. If that provider waited for the interceptor, neither would ever be made.
 */
@Injectable()
export class Link implements OnModuleInit {
  readonly brand = INTERCEPTOR;
  invoker: Invoker = { invoke: (...call) => this.invokeEarly(...call) };
  private resolve!: (interceptor: Invoker) => void;
  private readonly interceptor = new Promise<Invoker>((resolve) => (this.resolve = resolve));
  private readonly watched = new WeakSet<Provider>();

  constructor(
    private readonly modules: ModulesContainer,
    private readonly instances: Instances,
    lazyModules: LazyModuleLoader,
  ) {
    this.bindAll();
    this.watchLazyModules(lazyModules);
  }

  connect(interceptor: Invoker): void {
    this.invoker = interceptor;
    this.resolve(interceptor);
    this.bindAll();
  }

  onModuleInit(): void {
    this.bindAll();
  }

  /** Gives Nest one turn of the event loop to make the interceptor: enough, unless options wait. */
  async waitForInterceptor(): Promise<this> {
    if (!(await Promise.race([this.interceptor, nextTurn()]))) refuseOptionsCycle(this.modules);
    return this;
  }

  /** There is no cache yet, so the method runs. What it evicts is evicted as soon as there is one. */
  private async invokeEarly(...call: Parameters<Invoker['invoke']>): Promise<unknown> {
    const [declaration, self] = call;
    if (declaration.decorator !== 'HotCacheEvict') return runOriginal(...call);
    const label = labelOf(self, declaration.name);
    const report = (error: unknown): void =>
      new Logger(LOG_CONTEXT).error(`${label} evicted nothing: ${describe(error)}`);
    // Each stands for a write that does nothing, and names a part of what this one did.
    const writes: Declaration[] = [];
    const hear = ({ methods = [], ...names }: Names, rule?: { of?: unknown }): void => {
      const fromResult = (): object => ({ ...names, methods: Object.fromEntries(methods) });
      writes.push({ ...declaration, options: { of: rule?.of, fromResult }, method: () => {} });
    };
    try {
      return await hearingEvictAfter(hear, () => runWrite(call, hear, report));
    } finally {
      for (const write of writes) {
        this.interceptor.then((interceptor) => interceptor.invoke(write, self, [])).catch(report);
      }
    }
  }

  /**
   * Nest injects no properties into what `useValue` and `useFactory` make. A factory that is already
   * running when this looks is missed, so it looks at each stage of the boot.
   */
  private bindAll(): void {
    this.instances.forget();
    for (const provider of providersOf(this.modules)) {
      this.bind(provider.instance, provider);
      if (provider.isFactory && !this.watched.has(provider)) this.watchFactory(provider);
    }
  }

  private bind(instance: unknown, provider: Provider): unknown {
    if (isObject(instance) && declarationsOf(prototypeOf(instance)).length > 0) {
      (instance as Bound)[INTERCEPTOR] = this;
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

/** What Nest injects into a decorated class. */
export const LINK_PROVIDER: FactoryProvider = {
  provide: INTERCEPTOR,
  inject: [Link],
  useFactory: (link: Link) => link.waitForInterceptor(),
};
