import {
  Inject,
  Injectable,
  Logger,
  Module,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Type,
} from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { Core } from '../../core/core.js';
import { CacheConfigError } from '../../errors.js';
import { Settings } from '../../options/settings.js';
import { PostgresFollower } from '../../postgres/postgres-follower.js';
import { NodeRuntime } from '../../runtime/runtime.js';
import { LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { type Declaration, declarationsOf, labelOf } from '../decorators/decorators.js';
import { Evictions } from '../decorators/evictions.js';
import { GIVE_A_KEY, Methods } from '../decorators/methods.js';
import { HotCacheInterceptor } from '../hot-cache.interceptor.js';
import { whyUncacheable } from '../routes/route.js';
import { Routes } from '../routes/routes.js';
import { Instances, prototypeIn, providersOf } from './instances.js';
import { Link } from './link.js';
import { refuseRivals } from './registrations.js';

/**
 * Runs its tasks after every other module's `onApplicationShutdown`, so that those can still evict.
 *
 * Nest calls hooks in the order of each module's distance from the root, and its versions differ on
 * the direction. So one module stands at each end, and the second to be called runs the tasks.
 * `CacheGuardModule` itself keeps its place, which also decides when it starts.
 */
@Injectable()
class Shutdown implements OnApplicationShutdown {
  readonly tasks: (() => Promise<void>)[] = [];
  private endsReached = 0;

  constructor(modules: ModulesContainer) {
    for (const module of modules.values()) {
      if (module.metatype === CacheGuardShutdown) module.distance = -Infinity;
      if (module.metatype === CacheGuardFarEnd) module.distance = Infinity;
    }
  }

  async onApplicationShutdown(): Promise<void> {
    if (++this.endsReached % 2 === 0) await Promise.all(this.tasks.map((task) => task()));
  }
}

@Module({ providers: [Shutdown], exports: [Shutdown] })
class CacheGuardFarEnd {}

/** Provides `Shutdown`, and is its near end. */
@Module({ imports: [CacheGuardFarEnd], exports: [CacheGuardFarEnd] })
export class CacheGuardShutdown implements OnApplicationShutdown {
  constructor(private readonly shutdown: Shutdown) {}

  onApplicationShutdown(): Promise<void> {
    return this.shutdown.onApplicationShutdown();
  }
}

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
    refuseRivals(this.modules, this.settings);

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
        for (const route of this.routes.of(metatype as Type).values()) {
          if ([...global, ...route.interceptors].some(isOurs)) this.routes.policyFor(route);
        }
      }
    }
  }
}

function isOurs(interceptor: unknown): boolean {
  return interceptor === HotCacheInterceptor || interceptor instanceof HotCacheInterceptor;
}

/** The order in which the parts start and stop. */
@Injectable()
export class Lifecycle implements OnModuleInit {
  constructor(
    private readonly bootCheck: BootCheck,
    private readonly core: Core,
    private readonly runtime: NodeRuntime,
    @Inject(PostgresFollower) private readonly postgres: PostgresFollower | null,
    shutdown: Shutdown,
    link: Link,
    interceptor: HotCacheInterceptor,
  ) {
    link.connect(interceptor);
    shutdown.tasks.push(() => this.close());
  }

  async onModuleInit(): Promise<void> {
    const { settings, store, locks, otel } = this.core.environment;
    try {
      this.bootCheck.run();
      await otel.open();
      if (settings.enabled) await Promise.all([store.open(), locks.open()]);
      await this.postgres?.open();
    } catch (error) {
      // Nest does not shut down an application that failed to start.
      await this.close();
      throw error;
    }
  }

  private async close(): Promise<void> {
    await this.core.close();
    // Only now: while a load can be stored, its queries must be seen.
    await this.postgres?.close();
    this.runtime.close();
    this.core.environment.otel.close();
    this.core.environment.telemetry.close();
  }
}
