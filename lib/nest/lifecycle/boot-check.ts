import { Injectable, Logger, type Type } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { CacheConfigError } from '../../errors.js';
import { Settings } from '../../options/settings.js';
import { LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { type Declaration, declarationsOf, labelOf } from '../decorators/declaration.js';
import { Evictions } from '../decorators/evictions.js';
import { whyUncacheable } from '../decorators/handlers.js';
import { GIVE_A_KEY, Methods } from '../decorators/methods.js';
import { HotCacheInterceptor } from '../hot-cache.interceptor.js';
import { routesOf } from '../routes/route.js';
import { Routes } from '../routes/routes.js';
import { Instances } from '../wiring/instances.js';
import { prototypeIn, providersOf } from '../wiring/providers.js';
import { rivalRegistrations } from '../wiring/registrations.js';

/** Finds the mistakes in an application's use of the cache when it starts. */
@Injectable()
export class BootCheck {
  private readonly logger = new Logger(LOG_CONTEXT);

  constructor(
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly settings: Settings,
    private readonly methods: Methods,
    private readonly evictions: Evictions,
    private readonly routes: Routes,
    private readonly instances: Instances,
  ) {}

  /** Throws for the first bad option, so that it fails the boot and not a request. Logs the rest. */
  run(): void {
    for (const warning of this.settings.warnings) this.logger.warn(warning);
    const rivals = rivalRegistrations(this.modules, this.settings);
    if (rivals) throw new CacheConfigError(rivals);

    this.instances.forget();
    for (const prototype of providersOf(this.modules).map(prototypeIn)) {
      for (const declaration of declarationsOf(prototype)) {
        if (declaration.decorator !== 'HotCacheEvict') this.checkMethod(declaration, prototype!);
        else this.evictions.check(declaration, prototype!);
      }
    }
    this.checkRoutes();
  }

  private checkMethod(declaration: Declaration, prototype: object): void {
    const { keyPrefix } = this.methods.targetOf(declaration, prototype);
    const why = whyUncacheable(declaration.prototype, declaration.name);
    const label = labelOf(prototype, declaration.name);
    if (why) this.logger.error(`@HotCache on ${label} does nothing: ${why}`);
    const { rivals } = this.instances.of(prototype);
    if (keyPrefix === undefined || !rivals) return;
    throw new CacheConfigError(`@HotCache on ${label}: its class ${rivals}. ${GIVE_A_KEY}`);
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
}

function isOurs(interceptor: unknown): boolean {
  return interceptor === HotCacheInterceptor || interceptor instanceof HotCacheInterceptor;
}
